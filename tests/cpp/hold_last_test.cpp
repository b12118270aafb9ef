#include <algorithm>
#include <cstring>

#include "golden_cases.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

Values reference(const Values& x, const Dims& shape, int axis, int64_t window) {
  const int64_t row = count_of(Dims(shape.begin() + axis + 1, shape.end()));
  Values y(x.size());
  for (int64_t i = 0; i < std::ssize(x); ++i) y[i] = x[i - i / row % shape[axis] % window * row];
  return y;
}

using HoldLast = BackendTest;
STEPFORM_BACKEND_SUITE(HoldLast);

TEST_P(HoldLast, MatchesTheGoldenCases) {
  for (const GoldenHoldLast& golden : golden_hold_last()) {
    const View y = output(DType::kFloat32, golden.x.shape);
    hold_last(input(golden.x.values, DType::kFloat32, golden.x.shape), golden.window, -2, y,
              context);
    EXPECT_EQ(result(y), golden.expected.values) << "window " << golden.window;
  }
}

TEST_P(HoldLast, SweepsWidthsSizesAndMisalignment) {
  int turn = 0;
  for (const DType dtype : {DType::kUInt8, DType::kBFloat16, DType::kFloat32, DType::kInt64}) {
    for (const int64_t width : {1, 2, 3, 4, 7, 10, 16, 23, 32, 70, 300}) {
      for (const auto& [steps, window] : {std::pair{1, 10}, {7, 10}, {23, 4}, {50, 1}, {41, 10}}) {
        const Dims shape{3, steps, width};
        const int64_t x_shift = ++turn % 3 == 0 ? turn % 7 : 0;
        const int64_t y_shift = turn % 4 == 0 ? turn % 5 : 0;
        const Values x = random_values(count_of(shape), dtype, 0, 200);
        const View y = output(dtype, shape, y_shift);
        hold_last(input(x, dtype, shape, x_shift), window, 1, y, context);
        ASSERT_EQ(result(y), reference(x, shape, 1, window))
            << to_string(dtype) << to_string(shape) << " window " << window << " turn " << turn;
        forget();
      }
    }
  }
}

TEST_P(HoldLast, TakesAnyAxisAndStrides) {
  const Values base = random_values(2000, DType::kFloat32);
  const View whole = input(base, DType::kFloat32, {2000});
  const Dims shape{3, 4, 11, 8};
  for (const auto& [first, strides] : {std::pair{0, dense_strides(shape)},
                                       {0, Dims{1, 3, 12, 132}},
                                       {4, Dims{600, 140, 12, 1}},
                                       {1999, Dims{-352, -88, -8, -1}},
                                       {0, Dims{0, 88, 0, 2}}}) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const View y = output(DType::kFloat32, shape);
      hold_last(strided_view(whole, first, shape, strides), 3, axis - 4, y, context);
      EXPECT_EQ(result(y), reference(strided_values(base, first, shape, strides), shape, axis, 3))
          << to_string(strides) << " axis " << axis;
    }
  }
}

TEST_P(HoldLast, SplitsALargeInput) {
  // In the harness the first takes several launches, and the second is too long for the dense
  // kernel.
  for (const Dims& shape : {Dims{7, 1003, 23}, Dims{1, 3003, 23}}) {
    const Values x = random_values(count_of(shape), DType::kFloat64);
    const View y = output(DType::kFloat64, shape);
    context.threads = 3;
    hold_last(input(x, DType::kFloat64, shape), 10, 1, y, context);
    EXPECT_EQ(result(y), reference(x, shape, 1, 10));
  }
}

TEST_P(HoldLast, TakesManyAxesThatDoNotFold) {
  // Those before the time axis and those after it, for units of each size.
  for (const int64_t bytes : {1, 2, 4, 8, 16}) {
    const Dims shape{2, 2, 2, 2, 2, 3, 2, 2, 2, 2, 2, bytes};
    Dims strides = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] = bytes * (2 + axis);
    strides[-1] = 1;
    const Values base = random_values(100 * bytes, DType::kUInt8, 0, 200);
    const View y = output(DType::kUInt8, shape);
    hold_last(strided_view(input(base, DType::kUInt8, {100 * bytes}), 0, shape, strides), 2, 5, y,
              context);
    EXPECT_EQ(result(y), reference(strided_values(base, 0, shape, strides), shape, 5, 2)) << bytes;
  }
}

TEST(HoldLastOnTheCpu, StreamsAnOutputThatOutgrowsTheCache) {
  for (const int64_t width : {28, 200, 5003}) {
    const Dims shape{3, (int64_t{6} << 20) / width, width};
    const int64_t size = count_of(shape);
    std::vector<std::uint8_t> x(size);
    for (int64_t i = 0; i < size; ++i) x[i] = static_cast<std::uint8_t>(i % 251);
    std::vector<std::uint8_t> y(size + 2, 255);
    hold_last({x.data(), shape}, 10, 1, {y.data() + 1, shape}, {.device = {}, .threads = 2});
    for (int64_t row = 0; row < size / width; ++row) {
      ASSERT_EQ(std::memcmp(&y[1 + row * width], &x[(row - row % shape[1] % 10) * width], width), 0)
          << "width " << width << ", row " << row;
    }
    EXPECT_EQ(std::count(y.begin(), y.end(), 255), 2) << "only the sentinels are left";
  }
}

TEST_P(HoldLast, ReadsOnlyTheFirstRowOfABlock) {
  // A read of the last row, which the allocation does not have, would trip a sanitizer.
  const Values x = random_values(133, DType::kFloat32);
  const View y = output(DType::kFloat32, {20, 7});
  hold_last(input(x, DType::kFloat32, {20, 7}), 10, 0, y, context);
  EXPECT_EQ(result(y).back(), x[76]);
}

TEST_P(HoldLast, AcceptsEmptyInput) {
  for (const Dims& shape : {Dims{0, 3}, Dims{5, 0}, Dims{0, 5, 3}}) {
    const View y = output(DType::kInt32, shape);
    hold_last(input({}, DType::kInt32, shape), 10, -2, y, context);
    EXPECT_TRUE(result(y).empty());
  }
}

TEST_P(HoldLast, TakesAbsurdStridesOnlyWhereNothingIsRead) {
  const View x = input({1}, DType::kFloat32, {1});
  hold_last(strided_view(x, 0, {33, 0}, {INT64_MAX, 1}), 2, 0, output(x.dtype, {33, 0}), context);
  EXPECT_ERROR(ArgumentError, "with strides",
               hold_last(strided_view(x, 0, {33, 1}, {INT64_MAX, 1}), 2, 0,
                         output(x.dtype, {33, 1}), context));
}

TEST_P(HoldLast, RefusesBadArguments) {
  const View x = input(Values(12), DType::kFloat32, {4, 3});
  EXPECT_ERROR(ArgumentError, "dim 2", hold_last(x, 2, 2, output(x.dtype, x.shape), context));
  EXPECT_ERROR(ArgumentError, "[4, 3], not [3, 4]",
               hold_last(x, 2, 0, output(x.dtype, {3, 4}), context));
  EXPECT_ERROR(DTypeError, "float32, not int32",
               hold_last(x, 2, 0, output(DType::kInt32, x.shape), context));
  EXPECT_ERROR(ArgumentError, "overlaps", hold_last(x, 2, 0, x, context));
  EXPECT_ERROR(ArgumentError, "the call runs on cuda:7", hold_last(x, 2, 0, x, {Device::cuda(7)}));
  const View huge(x.mutable_data(), x.dtype, {1LL << 40, 1LL << 40}, x.device);
  EXPECT_ERROR(ArgumentError, "no array can have", hold_last(huge, 2, 0, huge, context));
}

}  // namespace
}  // namespace stepform::test
