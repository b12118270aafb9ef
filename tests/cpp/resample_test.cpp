#include <cmath>
#include <numbers>

#include "tests/cpp/arrow_table.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

Episodes read_with(ArrowTable& table, const RecipeOptions& recipe, const Context& context,
                   std::optional<double> source_fps = {}) {
  EpisodeReader reader(
      {.device = context.device, .resampling = resampling_of(recipe), .source_fps = source_fps});
  reader.append(table.stream());
  return reader.finish();
}

using Resample = BackendTest;
STEPFORM_BACKEND_SUITE(Resample);

TEST_P(Resample, TakesTheNearestFrameWithItsIndexOrInterpolates) {
  const std::vector<double> action{0, 1, 2, 3};
  const std::vector<double> time{0, 0.125, 0.375, 0.5};
  const std::vector<int64_t> index{10, 11, 12, 13};
  ArrowTable table(4, 3);
  table.scalars("action", "g", action.data()).scalars("timestamp", "g", time.data());
  table.scalars("index", "l", index.data());
  RecipeOptions recipe{.fps = 4};
  const Episodes nearest = read_with(table, recipe, context);
  EXPECT_EQ(values_of(nearest.actions.view()), (Values{0, 1, 3}));
  EXPECT_EQ(values_of(nearest.index.value_or(Array{}).view()), (Values{10, 11, 13}));
  recipe.interpolate = {true};
  EXPECT_EQ(values_of(read_with(table, recipe, context).actions.view()), (Values{0, 1.5, 3}));
}

TEST_P(Resample, RefusesToLoseAPress) {
  const std::vector<double> action{0, 1, 0, 0};
  ArrowTable table(4);
  table.scalars("action", "g", action.data());
  RecipeOptions recipe{.fps = 1};
  EXPECT_THROW(read_with(table, recipe, context, 2), DataError);
  recipe.summed = {true};
  EXPECT_EQ(values_of(read_with(table, recipe, context, 2).actions.view()), (Values{1, 0}));
}

TEST_P(Resample, TurnsTheStateOfADeclaredPoseAndAngleTheShortWay) {
  const std::vector<float> values{0, 0, 0, 0, 0, 0, 1, 350, 4, 0, 0, 0, 0, 1, 0, 30};
  const std::vector<std::int32_t> offsets{0, 8, 16};
  ArrowTable table(2);
  table.lists("action", offsets, values).lists("state", offsets, values);
  const RecipeOptions recipe{.delta = {.poses = {{}}, .angles = {{.at = 7, .period = 360}}},
                             .fps = 4,
                             .state_interpolate = std::vector(8, true)};
  const Values state =
      values_of(read_with(table, recipe, context, 1).state.value_or(Array{}).view());
  const double half = std::numbers::pi / 8;
  const Values expected{1, 0, 0, 0, 0, std::sin(half), std::cos(half), 0};
  ASSERT_EQ(state.size(), 5 * expected.size());
  for (std::size_t d = 0; d < expected.size(); ++d) EXPECT_NEAR(state[8 + d], expected[d], 1e-6);
}

TEST_P(Resample, LosesNoIncrement) {
  const std::vector<double> mouse{1, 2, 4, 8, 16};
  ArrowTable table(5, 2);
  table.scalars("action", "g", mouse.data());
  const auto actions = [&](ChunkWindow window, std::optional<double> fps) {
    const RecipeOptions recipe{.window = std::move(window), .fps = fps, .summed = {true}};
    return values_of(read_with(table, recipe, context, 30).actions.view());
  };
  EXPECT_EQ(actions({}, 15), (Values{3, 12, 16}));
  EXPECT_EQ(actions({.stride = 2}, {}), (Values{3, 6, 12, 24, 16}));
  EXPECT_EQ(actions({.hold_window = 2}, {}), (Values{3, 3, 12, 12, 16}));
  EXPECT_EQ(actions({.stride = 2}, 15), (Values{15, 28, 16}));
  EXPECT_ERROR(DataError, "no declared rate", read_with(table, {.fps = 15}, context));
}

}  // namespace
}  // namespace stepform::test
