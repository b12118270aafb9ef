#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "tests/cpp/backend.hpp"
#include "tests/cpp/reference.hpp"

namespace stepform::test {
namespace {

using Affine = BackendTest;
STEPFORM_BACKEND_SUITE(Affine);

TEST_P(Affine, SweepsWidthsSizesAndMisalignment) {
  int turn = 0;
  for (const DType dtype : kFloatingDTypes) {
    for (const int64_t width : {1, 3, 7, 8, 14, 23, 32, 300}) {
      for (const auto& [batch, steps] : {std::pair{1, 1}, {1, 5}, {9, 2}, {5, 13}, {0, 4}}) {
        for (const bool per_timestamp : {false, true}) {
          const Dims shape{batch, steps, width};
          ++turn;
          const ReferenceTable table(per_timestamp ? steps + turn % 3 : 0, width, turn % 5 == 0);
          const int64_t y_shift = turn % 7;
          const int64_t x_shift = turn % 3 == 0 ? turn % 8 : y_shift;
          const Values x = random_values(count_of(shape), dtype);
          const View y = output(dtype, shape, y_shift);
          affine(input(x, dtype, shape, x_shift),
                 input(table.cells, compute_dtype(dtype, dtype), table.shape), y, context);
          ASSERT_TRUE(close(result(y), table.apply(x, shape), dtype))
              << to_string(dtype) << to_string(shape) << " turn " << turn;
          forget();
        }
      }
    }
  }
}

TEST_P(Affine, SweepsShortVectorsAtEveryMisalignment) {
  for (int64_t width = 1; width < 20; ++width) {
    const ReferenceTable table(0, width);
    const Values x = random_values(width, DType::kFloat16);
    for (int64_t shift = 0; shift < 8; ++shift) {
      const View y = output(DType::kFloat16, {width}, shift);
      affine(input(x, DType::kFloat16, {width}, shift),
             input(table.cells, DType::kFloat32, table.shape), y, context);
      ASSERT_TRUE(close(result(y), table.apply(x, {width}), DType::kFloat16)) << width;
      forget();
    }
  }
}

TEST_P(Affine, SplitsALargeInput) {
  // Large enough that a CUDA thread takes several packs, and that the CPU uses its threads.
  const Dims shape{701, 50, 23};
  const ReferenceTable table(50, 23);
  const Values x = random_values(count_of(shape), DType::kFloat64);
  const View y = output(DType::kFloat64, shape, 1);
  context.threads = 3;
  affine(input(x, DType::kFloat64, shape, 1), input(table.cells, DType::kFloat64, table.shape), y,
         context);
  EXPECT_TRUE(close(result(y), table.apply(x, shape), DType::kFloat64));
}

TEST_P(Affine, FoldsEveryDTypeAtAnyPeriod) {
  int64_t turn = 0;
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    for (const auto& [steps, width] : {std::pair{0, 7}, {3, 7}, {50, 14}, {16, 32}, {8, 32}}) {
      const Dims shape{50'000 / (std::max(steps, 1) * width), std::max(steps, 1), width};
      const ReferenceTable table(steps, width, ++turn % 2 == 0);
      const Values x = random_values(count_of(shape), dtype);
      const View y = output(dtype, shape, turn % 5);
      affine(input(x, dtype, shape, turn % 3), input(table.cells, DType::kFloat32, table.shape), y,
             context);
      EXPECT_TRUE(close(result(y), table.apply(x, shape), dtype)) << to_string(dtype) << turn;
    }
  }
}

TEST_P(Affine, RoundsToBFloat16AsTheScalarConversionDoes) {
  // Zero times anything finite is zero, so each result is its cell's offset, rounded.
  const std::vector<std::uint32_t> halves{0x0000, 0x0001, 0x7FFF, 0x8000, 0x8001, 0xFFFF};
  for (const bool with_nan : {false, true}) {
    std::vector<float> cells;
    for (const std::uint32_t high :
         {0x0001, 0x3F80, 0x3F81, 0xBFFF, 0x7F7F, 0xFF7E, 0x0080, 0x807F}) {
      for (const std::uint32_t low : halves)
        cells.push_back(std::bit_cast<float>(high << 16 | low));
    }
    if (with_nan) cells[5] = cells[6] = std::bit_cast<float>(0x7FFFFFFFU);
    const int64_t width = std::ssize(cells);
    Values expected;
    for (const float cell : cells) expected.push_back(rounded(cell, DType::kBFloat16));
    cells.insert(cells.begin(), 2 * width, 0);
    const Array table = copy_to({cells.data(), {3, width}}, context.device);
    const View y = output(DType::kBFloat16, {width});
    affine(input(Values(width, 1), DType::kBFloat16, {width}), table.view(), y, context);
    EXPECT_TRUE(std::ranges::equal(result(y), expected, [](double a, double b) {
      return a == b || (std::isnan(a) && std::isnan(b));
    })) << with_nan;
  }
}

TEST(AffineOnTheCpu, StreamsAnOutputThatOutgrowsTheCache) {
  constexpr int64_t kPeriod = 350;
  const ReferenceTable table(0, kPeriod);
  const Array cells = host_array(table.cells, table.shape, DType::kFloat32);
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    const Values row = random_values(kPeriod, dtype);
    ConstView repeated = {nullptr, dtype, {25'000, kPeriod}};
    const Array source = host_array(row, {kPeriod}, dtype);
    repeated.data = source.view().data;
    repeated.strides[0] = 0;
    const Array x(dtype, repeated.shape);
    const Array y(dtype, repeated.shape);
    hold_last(repeated, 1, 0, x.view());
    affine(x.view(), cells.view(), y.view());
    affine(x.view(), cells.view(), x.view());  // In place, which never streams.
    EXPECT_EQ(std::memcmp(x.view().data, y.view().data, x.view().size() * size_of(dtype)), 0);
    EXPECT_TRUE(
        close(values_of({y.view().data, dtype, {kPeriod}}), table.apply(row, {kPeriod}), dtype));
  }
}

TEST_P(Affine, TakesAnyStridesAndAWiderTable) {
  const Dims shape{3, 4, 30, 7};
  const ReferenceTable table(31, 9, true);
  for (const DType dtype : kFloatingDTypes) {
    const Values base = random_values(12000, dtype);
    const View whole = input(base, dtype, {12000});
    for (const auto& [first, strides] : {std::pair{0, dense_strides(shape)},
                                         {0, Dims{3840, 960, 32, 1}},
                                         {0, Dims{1, 3, 12, 360}},
                                         {11999, Dims{-840, -210, -7, -1}},
                                         {5, Dims{0, 500, 0, 2}}}) {
      const View y = output(dtype, shape, first % 3);
      affine(strided_view(whole, first, shape, strides),
             input(table.cells, compute_dtype(dtype, dtype), table.shape), y, context);
      EXPECT_TRUE(
          close(result(y), table.apply(strided_values(base, first, shape, strides), shape), dtype))
          << to_string(dtype) << to_string(strides);
    }
  }
}

TEST_P(Affine, GivesFloat32ForIntegersAndBooleans) {
  const Dims shape{5, 300};
  const ReferenceTable table(5, 300);
  for (int i = 0; i < static_cast<int>(DType::kFloat16); ++i) {
    const auto dtype = static_cast<DType>(i);
    const Values x = random_values(count_of(shape), dtype, i % 2 == 0 ? -100 : 0, 100);
    const View y = output(DType::kFloat32, shape);
    affine(input(x, dtype, shape), input(table.cells, DType::kFloat32, table.shape), y, context);
    EXPECT_TRUE(close(result(y), table.apply(x, shape), DType::kFloat32)) << to_string(dtype);
  }
}

TEST_P(Affine, PropagatesNanAndInfinity) {
  const Values x{NAN, INFINITY, -HUGE_VAL, 1, NAN, INFINITY, -HUGE_VAL, 1, NAN};
  for (const DType dtype : kFloatingDTypes) {
    for (const bool clamps : {false, true}) {
      const ReferenceTable table(0, 9, clamps);
      const View y = output(dtype, {9});
      affine(input(x, dtype, {9}), input(table.cells, compute_dtype(dtype, dtype), table.shape), y,
             context);
      EXPECT_TRUE(close(result(y), table.apply(x, {9}), dtype)) << to_string(dtype);
    }
  }
}

TEST_P(Affine, WorksInPlace) {
  const Dims shape{40, 10, 7};
  const Values x = random_values(count_of(shape), DType::kFloat32);
  for (const int64_t table_width : {7, 8}) {
    const ReferenceTable table(10, table_width);
    const View both = input(x, DType::kFloat32, shape, 1);
    affine(both, input(table.cells, DType::kFloat32, table.shape), both, context);
    EXPECT_TRUE(close(values_of(both), table.apply(x, shape), DType::kFloat32));
  }
}

TEST_P(Affine, AddsTheState) {
  const Dims shape{6, 5, 4};
  const ReferenceTable table(5, 4);
  const std::vector<int64_t> columns{2, -1, 0, 2};
  const Values x = random_values(count_of(shape), DType::kFloat32);
  for (const Dims& state_shape : {Dims{6, 3}, Dims{6, 5, 3}}) {
    const Values state = random_values(count_of(state_shape), DType::kFloat64);
    const View y = output(DType::kFloat32, shape);
    affine(input(x, DType::kFloat32, shape), input(table.cells, DType::kFloat32, table.shape),
           {input(state, DType::kFloat64, state_shape), indices(columns)}, y, context);
    Values expected = table.apply(x, shape);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t row = state_shape.rank() == 2 ? i / 20 : i / 4;
      if (columns[i % 4] >= 0) expected[i] += state[row * 3 + columns[i % 4]];
    }
    EXPECT_TRUE(close(result(y), expected, DType::kFloat32, 4));
  }
}

TEST_P(Affine, RefusesBadArguments) {
  const View x = input(Values(60), DType::kFloat32, {3, 4, 5});
  const View y = output(x.dtype, x.shape);
  const auto table = [&](const Dims& shape, DType dtype = DType::kFloat32) {
    return input(Values(count_of(shape)), dtype, shape);
  };
  EXPECT_ERROR(ArgumentError, "width 5, but the statistics have width 4",
               affine(x, table({3, 4}), y, context));
  EXPECT_ERROR(ArgumentError, "4 steps, but the per-timestamp statistics have 3",
               affine(x, table({3, 3, 5}), y, context));
  EXPECT_ERROR(ArgumentError, "[3 or 5, width]", affine(x, table({4, 5}), y, context));
  EXPECT_ERROR(DTypeError, "float32, not float16",
               affine(x, table({3, 5}, DType::kFloat16), y, context));
  EXPECT_ERROR(
      ArgumentError, "overlaps",
      affine(strided_view(x, 0, {5}, {1}), table({3, 5}), strided_view(x, 1, {5}, {1}), context));
  EXPECT_ERROR(ArgumentError, "one row for each chunk",
               affine(x, table({3, 5}), {table({2, 5}), indices({0, 1, 2, 3, 4})}, y, context));
}

}  // namespace
}  // namespace stepform::test
