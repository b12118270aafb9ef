#include <algorithm>
#include <cmath>

#include "golden_cases.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

NormStats stats_of(const std::vector<GoldenField>& fields) {
  NormStats stats;
  for (const auto& [name, array] : fields) stats[name] = host_array(array.values, array.shape);
  return stats;
}

/// The inverse's bound also scales with the column's mean or low end.
testing::AssertionResult close_by_column(const Values& actual, const GoldenNormalize& golden,
                                         const NormStats& stats, DType dtype) {
  // These cases were recorded with `y + 1` computed in float32, so they hold no more digits.
  if (golden.inverse && golden.quantile) dtype = DType::kFloat32;
  const bool per_step = golden.per_timestamp && golden.x.shape.rank() > 1;
  const Array& centres =
      stats.at(std::string(per_step ? "per_timestamp_" : "") + (golden.quantile ? "q01" : "mean"));
  const int64_t width = golden.x.shape[-1];
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    const int64_t step = per_step ? i / width % golden.x.shape[-2] : 0;
    const bool counts = golden.inverse && i % width < centres.shape()[-1];
    const double centre =
        counts ? centres.data<double>()[step * centres.shape()[-1] + i % width] : 0;
    auto verdict = close({actual[i]}, {golden.expected.values[i]}, dtype, std::abs(centre));
    if (!verdict) return verdict << " at " << i;
  }
  return testing::AssertionSuccess();
}

using Normalize = BackendTest;
STEPFORM_BACKEND_SUITE(Normalize);

TEST_P(Normalize, RoundsEachOperationOfAFormula) {
  // This range is just above GR00T's `1e-8 + 1e-5 * |low|`, but not if that is fused into one step.
  const double low = -0x1.bdd8d120b5edp-27;
  const double high = -0x1.98fafb33e36a4p-29;
  const View table = output(DType::kFloat64, {3, 1});
  make_table({.mode = Mode::kMinMax, .convention = Convention::kGr00t},
             input({low}, DType::kFloat64, {1}), input({high}, DType::kFloat64, {1}), nullptr,
             table, context);
  EXPECT_EQ(result(table), (Values{low, 2 / (high - low), -1}));
}

TEST_P(Normalize, MatchesTheGoldenCases) {
  const NormStats stats = stats_of(golden_stats());
  int number = 0;
  for (const GoldenNormalize& golden : golden_normalize()) {
    const Normalizer normalizer(stats, {.mode = golden.quantile ? Mode::kQuantile : Mode::kMeanStd,
                                        .per_timestamp = golden.per_timestamp});
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const View x = input(golden.x.values, dtype, golden.x.shape);
      const View y = output(dtype, golden.x.shape);
      const auto call = [&] {
        golden.inverse ? normalizer.unnormalize(x, y, context)
                       : normalizer.normalize(x, y, context);
      };
      if (golden.expected.values.empty()) {
        EXPECT_THROW(call(), ArgumentError) << "case " << number;
      } else {
        call();
        EXPECT_TRUE(close_by_column(result(y), golden, stats, dtype)) << "case " << number;
      }
    }
    ++number;
    forget();
  }
  EXPECT_EQ(number, 52);
}

TEST_P(Normalize, BuildsTheSameTableOnEveryDevice) {
  const NormStats stats = stats_of(golden_stats());
  const View& low = stats.at("per_timestamp_q01").view();
  const View& high = stats.at("per_timestamp_q99").view();
  const View first = input(values_of(low), low.dtype, low.shape);
  const View second = input(values_of(high), high.dtype, high.shape);
  const Array host_mask = host_array({1, 0, 1, 1, 1, 1, 1}, {7}, DType::kBool);
  const View mask = input(values_of(host_mask.view()), DType::kBool, {7});
  for (const Convention convention :
       {Convention::kOpenpi, Convention::kLerobot, Convention::kGr00t, Convention::kOpenvla}) {
    for (const Mode mode : {Mode::kMeanStd, Mode::kQuantile}) {
      for (const Direction direction : {Direction::kNormalize, Direction::kUnnormalize}) {
        const Formula formula{mode, convention, direction, 5.0, 0.02};
        const Dims shape =
            table_shape(formula, low.shape, direction == Direction::kNormalize ? 6 : 9);
        const Array expected(DType::kFloat32, shape);
        make_table(formula, low, high, &host_mask.view(), expected.view());
        const View table = output(DType::kFloat32, shape);
        make_table(formula, first, second, &mask, table, context);
        EXPECT_EQ(result(table), values_of(expected.view()));
      }
    }
  }
}

TEST_P(Normalize, KeepsPrecisionFarFromZero) {
  const Normalizer normalizer(
      {{"mean", host_array({1000.12}, {1})}, {"std", host_array({0.01}, {1})}});
  Values x = random_values(999, DType::kFloat32, 1000.09, 1000.15);
  const View y = output(DType::kFloat32, {999, 1});
  normalizer.normalize(input(x, DType::kFloat32, y.shape), y, context);
  for (double& value : x) value = (value - 1000.12) / (0.01 + 1e-6);
  EXPECT_TRUE(close(result(y), x, DType::kFloat32));
}

TEST_P(Normalize, UndoesDeltaAndPaddingInOnePass) {
  const Normalizer normalizer({{"mean", host_array({1, 2}, {2})}, {"std", host_array({2, 4}, {2})}},
                              {.convention = Convention::kGr00t});
  const View x = output(DType::kFloat32, {2, 2});
  normalizer.unnormalize(input({1, 1, 9, 2, 2, 9}, DType::kFloat32, {2, 3}),
                         input({10, 20, 30}, DType::kFloat32, {3}), {{true, false}, {2, 0}}, x,
                         context);
  EXPECT_EQ(result(x), (Values{33, 6, 35, 10}));
}

TEST_P(Normalize, FollowsOpenvlaAndItsMask) {
  // An ordinary dimension, a constant one, one that is nearly always 3, and one that is left out.
  const Normalizer normalizer({{"q01", host_array({0, 3, 3, 0}, {4})},
                               {"q99", host_array({4, 3, 3, 1}, {4})},
                               {"min", host_array({-1, 3, 0, 0}, {4})},
                               {"max", host_array({5, 3, 9, 1}, {4})},
                               {"mask", host_array({1, 1, 1, 0}, {4})}},
                              {.mode = Mode::kQuantile, .convention = Convention::kOpenvla});
  const View x = input({1, 3, 3, 7, 9, 4, 4, -7}, DType::kFloat32, {2, 4});
  const View y = output(DType::kFloat32, {2, 4});
  normalizer.normalize(x, y, context);
  EXPECT_EQ(result(y), (Values{-0.5, 0, -1, 7, 1, 0, 1, -7}));
  normalizer.unnormalize(x, y, context);
  EXPECT_EQ(result(y), (Values{4, 3, 3, 7, 20, 3, 3, -7}));
}

TEST_P(Normalize, TakesSomeDimensionsFromAnother) {
  const NormStats stats{{"mean", host_array({1, 2}, {2})},
                        {"std", host_array({1, 3}, {2})},
                        {"min", host_array({0, 0}, {2})},
                        {"max", host_array({4, 4}, {2})}};
  const Normalizer normalizer =
      Normalizer(stats, {.convention = Convention::kLerobot, .eps = 1})
          .except_on({false, true}, Normalizer(stats, {.mode = Mode::kMinMax,
                                                       .convention = Convention::kGr00t,
                                                       .clip = 1}));
  const View y = output(DType::kFloat32, {2, 2});
  normalizer.normalize(input({9, 9, -9, 1}, DType::kFloat32, {2, 2}), y, context);
  EXPECT_EQ(result(y), (Values{4, 1, -5, -0.5}));
}

TEST_P(Normalize, ASpreadTooSmallToDivideByCountsAsNone) {
  const NormStats stats{{"mean", host_array({1e-40}, {1})},
                        {"std", host_array({8e-41}, {1})},
                        {"min", host_array({0}, {1})},
                        {"max", host_array({2e-40}, {1})}};
  for (const auto& [mode, convention] :
       {std::pair{Mode::kMeanStd, Convention::kGr00t}, {Mode::kMinMax, Convention::kLerobot}}) {
    const View y = output(DType::kFloat32, {3, 1});
    Normalizer(stats, {.mode = mode, .convention = convention})
        .normalize(input({0, 1e-40, 2e-40}, DType::kFloat32, {3, 1}), y, context);
    EXPECT_EQ(result(y), Values(3));
  }
}

TEST_P(Normalize, GivesAConstantDimensionItsOwnValueWhateverIsMeasured) {
  const Normalizer plain({{"min", host_array({0.5, 0}, {2})}, {"max", host_array({0.5, 4}, {2})}},
                         {.mode = Mode::kMinMax, .convention = Convention::kLerobot});
  const Normalizer fixed = plain.with_constants({0.5});
  const View x = input({0.5, 1, 0.51, 3}, DType::kFloat32, {2, 2});
  const View y = output(DType::kFloat32, {2, 2});
  fixed.normalize(x, y, context);
  EXPECT_EQ(result(y), (Values{-1, -0.5, -1, 0.5}));
  plain.unnormalize(x, y, context);
  const Values inverse = result(y);
  fixed.unnormalize(x, y, context);
  EXPECT_EQ(result(y), inverse);
}

TEST(Normalizer, NamesWhatIsWrongWithTheStatistics) {
  const Array pair = host_array({0, 1}, {2});
  EXPECT_ERROR(ArgumentError, "no std; they have mean", Normalizer({{"mean", pair}}));
  EXPECT_ERROR(ArgumentError, "no per_timestamp_mean",
               Normalizer({{"mean", pair}, {"std", pair}}, {.per_timestamp = true}));
  EXPECT_ERROR(ArgumentError, "std[1] is nan",
               Normalizer({{"mean", pair}, {"std", host_array({1, NAN}, {2})}}));
  EXPECT_ERROR(ArgumentError, "[2], but std has [1]",
               Normalizer({{"mean", pair}, {"std", host_array({1}, {1})}}));
}

TEST(Normalizer, NamesQuantileFields) {
  for (const auto& [quantile, name] : {std::pair{0.01, "q01"},
                                       {0.07, "q07"},
                                       {0.5, "q50"},
                                       {0.999, "q99_9"},
                                       {0.001, "q00_1"},
                                       {0, "q00"},
                                       {1, "q100"}}) {
    EXPECT_EQ(quantile_field(quantile), name);
  }
  EXPECT_THROW(quantile_field(99), ArgumentError);
}

}  // namespace
}  // namespace stepform::test
