#include <algorithm>
#include <cmath>

#include "tests/cpp/reference_rotation.hpp"

namespace stepform::test {
namespace {

class ConvertRotation : public SameBitsTest {
 protected:
  Values convert(const Values& x, Rotation source, Rotation target, DType dtype,
                 bool degrees = false) {
    const int64_t rows = std::ssize(x) / rotation_width(source);
    return same_as_cpu([&] {
      const View y = output(result_dtype(dtype), {rows, rotation_width(target)}, 1);
      convert_rotation(input(x, dtype, {rows, rotation_width(source)}), source, target, degrees, y,
                       context);
      return result(y);
    });
  }

  /// Returns the converted values, which must be the same rotations.
  Values expect_kept(Values x, Rotation source, Rotation target, DType dtype,
                     bool degrees = false) {
    for (double& value : x) value = rounded(value, dtype);
    const Values y = convert(x, source, target, dtype, degrees);
    for (int64_t row = 0; row < std::ssize(x) / rotation_width(source); ++row) {
      const auto given = ReferenceRotation::read(&x[row * rotation_width(source)], source, degrees);
      const auto found = ReferenceRotation::read(&y[row * rotation_width(target)], target, degrees);
      EXPECT_LE(found.distance(given), rotation_bound(dtype))
          << to_string(source) << " to " << to_string(target) << ", " << to_string(dtype)
          << ", row " << row;
    }
    return y;
  }
};

STEPFORM_BACKEND_SUITE(ConvertRotation);

void expect_written_range(const Values& y, Rotation form, bool degrees) {
  const double half_turn = degrees ? 180 : kPi;
  for (const double* x = y.data(); x < y.data() + y.size(); x += rotation_width(form)) {
    if (form <= Rotation::kQuatWxyz) {
      EXPECT_GE(x[form == Rotation::kQuatWxyz ? 0 : 3], 0);
      EXPECT_NEAR(std::hypot(length({x[0], x[1], x[2]}), x[3]), 1, 3e-7);
    } else if (form == Rotation::kRotvec) {
      EXPECT_LE(length({x[0], x[1], x[2]}), half_turn * (1 + 3e-7));
    } else if (form >= Rotation::kExtrinsicXyz) {
      EXPECT_LE(std::max({std::abs(x[0]), 2 * std::abs(x[1]), std::abs(x[2])}), half_turn);
    } else if (form == Rotation::kMatrix) {
      const auto rows = ReferenceRotation::read(x, form, false).rows;
      for (int i = 0; i < 9; ++i) EXPECT_NEAR(x[i], rows[i / 3][i % 3], 1e-6);
    }
  }
}

TEST_P(ConvertRotation, EveryFormIsReadAndWritten) {
  for (int form = 0; form < kForms; ++form) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const auto source = static_cast<Rotation>(form);
      const auto target = static_cast<Rotation>((form + 5) % kForms);
      const bool degrees = (form % 2 == 0) == (dtype == DType::kFloat32);
      const double reach = degrees ? 400 : 7;
      const Values x =
          random_values((form + 60) * rotation_width(source), dtype, -reach, reach, form);
      expect_written_range(expect_kept(x, source, target, dtype, degrees), target, degrees);
    }
  }
}

TEST_P(ConvertRotation, GimbalLockHalfTurnsAndNoRotation) {
  Values angles;
  for (const double nudge : {0.0, 1e-15, -1e-7, 4e-7, -8e-7, 1e-5}) {
    for (const double middle : {0.0, kPi / 2, -kPi / 2, kPi}) {
      for (const double outer : {0.0, 0.7, kPi})
        angles.insert(angles.end(), {outer + nudge, middle + nudge, -3 * outer});
    }
  }
  for (int form = 0; form < kForms; ++form) {
    const auto target = static_cast<Rotation>(form);
    const Rotation source = std::max(target, Rotation::kExtrinsicXyz);
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const Values y = expect_kept(angles, source, target, dtype);
      expect_written_range(y, target, false);
      if (source != target) expect_kept(y, target, source, dtype);
    }
  }
}

TEST_P(ConvertRotation, AtGimbalLockTheLastAngleIsZero) {
  for (const Rotation form :
       {Rotation::kExtrinsicXyz, Rotation::kIntrinsicZyx, Rotation::kIntrinsicXyz}) {
    const Values y = convert({20, 90, 30, 20, -90, 30}, form, form, DType::kFloat32, true);
    EXPECT_EQ((Values{y[1], y[2], y[4], y[5]}), (Values{90, 0, -90, 0}));
  }
}

TEST_P(ConvertRotation, LargeAnglesAndAnyLength) {
  for (const double reach : {1e-30, 1e2, 1e5, 9e6}) {
    for (const Rotation form : {Rotation::kRotvec, Rotation::kIntrinsicYzx}) {
      const Values x = random_values(300, DType::kFloat32, -reach, reach);
      for (const bool degrees : {false, true})
        expect_kept(x, form, Rotation::kQuatXyzw, DType::kFloat32, degrees);
    }
  }
  expect_kept(random_values(300, DType::kFloat64, -1e15, 1e15), Rotation::kExtrinsicZxy,
              Rotation::kMatrix, DType::kFloat64);
  for (const Rotation form : {Rotation::kQuatWxyz, Rotation::kRot6dCols}) {
    for (const double reach : {1e-42, 1e-25, 1e25, 3e38}) {
      expect_kept(random_values(120, DType::kFloat32, -reach, reach), form, Rotation::kRotvec,
                  DType::kFloat32);
    }
    for (const double reach : {1e-300, 1e300}) {
      expect_kept(random_values(120, DType::kFloat64, -reach, reach), form, Rotation::kRotvec,
                  DType::kFloat64);
    }
  }
  expect_kept({0.3, 0.5, 0.7, 0.30001, 0.5, 0.7}, Rotation::kRot6dRows, Rotation::kMatrix,
              DType::kFloat32);
}

TEST_P(ConvertRotation, WhatCannotBeReadGivesNan) {
  const std::vector<std::pair<Rotation, Values>> cases{
      {Rotation::kQuatXyzw, {0, 0, 0, 0, NAN, 0, 0, 1, 0, INFINITY, 0, 1}},
      {Rotation::kRotvec, {NAN, 0, 0, 0, INFINITY, 0, 0, 0, 1e30, 2e7, 0, 0}},
      {Rotation::kExtrinsicXyz, {NAN, 0, 0, 0, INFINITY, 0, 0, 0, 2e7}},
      {Rotation::kRot6dRows,
       {0, 0, 0, 0, 1, 0, 0.1, 0.2, 0.7, -0.3, -0.6, -2.1, 1, 0, 0, 0, 1, NAN}}};
  for (const auto& [source, x] : cases) {
    for (const Rotation target :
         {Rotation::kQuatXyzw, Rotation::kRotvec, Rotation::kIntrinsicZyx, Rotation::kMatrix}) {
      for (const double value : convert(x, source, target, DType::kFloat32)) {
        EXPECT_TRUE(std::isnan(value)) << to_string(source) << " to " << to_string(target);
      }
    }
  }
}

TEST_P(ConvertRotation, AnyDTypeAndStrides) {
  const Values x = random_values(int64_t{300} * 4, DType::kInt8, 1, 9);
  const Values expected = convert(x, Rotation::kQuatXyzw, Rotation::kMatrix, DType::kFloat32);
  for (const DType dtype : {DType::kInt8, DType::kFloat16, DType::kBFloat16}) {
    Values narrowed = expected;
    for (double& value : narrowed) value = rounded(value, result_dtype(dtype));
    EXPECT_EQ(convert(x, Rotation::kQuatXyzw, Rotation::kMatrix, dtype), narrowed);
  }
  const Dims shape{3, 5, 4};
  const Dims strides{-1, 3, 100};
  const View y = output(DType::kFloat32, {3, 5, 3});
  convert_rotation(strided_view(input(x, DType::kFloat32, {1200}), 2, shape, strides),
                   Rotation::kQuatXyzw, Rotation::kRotvec, false, y, context);
  EXPECT_EQ(result(y), convert(strided_values(x, 2, shape, strides), Rotation::kQuatXyzw,
                               Rotation::kRotvec, DType::kFloat32));
  EXPECT_EQ(convert({}, Rotation::kRotvec, Rotation::kMatrix, DType::kFloat32), Values{});
}

TEST_P(ConvertRotation, RefusesOtherShapesAndForms) {
  const View x = input({1, 2, 3}, DType::kFloat32, {3});
  const View y = output(DType::kFloat32, {4});
  EXPECT_ERROR(ArgumentError, "quat_wxyz needs x of shape [..., 4], not [3]",
               convert_rotation(x, Rotation::kQuatWxyz, Rotation::kQuatXyzw, false, y, context));
  EXPECT_ERROR(ArgumentError, "out must have shape [9]",
               convert_rotation(x, Rotation::kRotvec, Rotation::kMatrix, false, y, context));
  EXPECT_ERROR(ArgumentError, "out overlaps x",
               convert_rotation(x, Rotation::kRotvec, Rotation::kRotvec, false, x, context));
  EXPECT_ERROR(ArgumentError, "the forms are quat_xyzw, quat_wxyz", parse_rotation("euler_xyx"));
  EXPECT_EQ(parse_rotation("euler_ZXY"), Rotation::kIntrinsicZxy);
  EXPECT_EQ(parse_rotation("euler_yzx"), Rotation::kExtrinsicYzx);
}

}  // namespace
}  // namespace stepform::test
