// The state's own parts and the slots, in the chunker, the statistics and the codec.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

class StateAndSlots : public BackendTest {
 protected:
  static constexpr int64_t kFrames = 150;
  static constexpr int64_t kColumns = 10;
  static constexpr int64_t kFirstEnd = 40;
  static constexpr auto kSingle = DType::kFloat32;

  /// The state has a pose, two angles that become sines and cosines, a delta and an angle.
  static Delta all_parts() {
    std::vector<bool> deltas(9);
    deltas[8] = true;
    return {.dimensions = deltas,
            .poses = {{0, Rotation::kRotvec, Rotation::kRot6dRows}},
            .angles = {{9}},
            .sincos = {{6, 2}}};
  }

  static int64_t row_at(int64_t frame, int64_t step) {
    return frame < kFirstEnd ? std::clamp<int64_t>(frame + step, 0, kFirstEnd - 1)
                             : std::clamp(frame + step, kFirstEnd, kFrames - 1);
  }

  EpisodesView episodes() {
    return {input(actions, kSingle, {kFrames, kColumns}),
            input(states, kSingle, {kFrames, kColumns}), indices({0, kFirstEnd, kFrames})};
  }

  /// The actions and the states at every frame.
  std::pair<Values, Values> cut(const ChunkerOptions& options) {
    const Chunker chunker(episodes(), options, context);
    std::vector<int64_t> frames(kFrames);
    std::iota(frames.begin(), frames.end(), 0);
    const ChunkShapes shapes = chunker.shapes(kFrames);
    const View chunks = output(kSingle, shapes.actions);
    const View state = output(kSingle, shapes.state.value_or(Dims{}));
    chunker(indices(frames), {chunks, state, output(DType::kBool, shapes.is_pad)}, context);
    return {result(chunks), result(state)};
  }

  const Values actions = random_values(kFrames * kColumns, kSingle, -1, 1, 1);
  const Values states = random_values(kFrames * kColumns, kSingle, -1, 1, 2);
};
STEPFORM_BACKEND_SUITE(StateAndSlots);

TEST_P(StateAndSlots, AHistoryGoesThroughItsParts) {
  constexpr int64_t kModel = 15;
  const std::vector<int64_t> steps{-2, 0, 3};
  const Values found = cut({.window = {2, 0, 1, 1, steps}, .state_relative = all_parts()}).second;
  ASSERT_EQ(std::ssize(found), kFrames * 3 * kModel);
  for (int64_t row = 0; row < kFrames * 3; ++row) {
    const double* now = &states[row / 3 * kColumns];
    const double* then = &states[row_at(row / 3, steps[row % 3]) * kColumns];
    const auto model = found.begin() + row * kModel;
    const Values rest{std::sin(then[6]), std::sin(then[7]), std::cos(then[6]),
                      std::cos(then[7]), then[8] - now[8],  then[9] - now[9]};
    ASSERT_TRUE(close({model + 9, model + kModel}, rest, kSingle)) << row;
    const double moved = std::hypot(then[0] - now[0], then[1] - now[1], then[2] - now[2]);
    ASSERT_NEAR(std::hypot(model[0], model[1], model[2]), moved, 3e-6);
    if (now != then) continue;
    ASSERT_EQ(Values(model, model + 9), (Values{0, 0, 0, 1, 0, 0, 0, 1, 0}));
  }
}

TEST_P(StateAndSlots, EachDimensionGoesToItsSlot) {
  const std::vector<int64_t> slots{12, 0, 3, 4, 5, 9, 8, 7, 1, 20};
  const Delta pose{.poses = {{2, Rotation::kRotvec}}};
  for (const Delta& delta : {Delta{}, Delta{{true, false, true}}, pose}) {
    ChunkerOptions options{.window = {5, 1}, .delta = delta};
    const auto [chunks, state] = cut(options);
    options.pad_to = 23;
    options.state_pad_to = 21;
    options.slots = options.state_slots = slots;
    const auto placed = [&](const Values& rows, int64_t width) {
      Values padded(rows.size() / kColumns * width);
      for (int64_t i = 0; i < std::ssize(rows); ++i)
        padded[i / kColumns * width + slots[i % kColumns]] = rows[i];
      return padded;
    };
    EXPECT_EQ(cut(options), std::pair(placed(chunks, 23), placed(state, 21)));
  }
  EXPECT_ERROR(ArgumentError, "slots", cut({.slots = {0, 1}}));
}

TEST_P(StateAndSlots, StatisticsPoolTheHistory) {
  const ChunkWindow window{2, 0, 1, 1, {-2, 0, 3}};
  const Values rows = cut({.window = window, .state_relative = all_parts()}).second;
  const StatsOptions options{.window = window, .quantiles = {0, 1}, .state_relative = all_parts()};
  const NormStats stats = compute_stats(episodes(), options, context).state.value_or(NormStats{});
  EXPECT_EQ(values_of(stats.at("count").view()), Values{3 * kFrames});
  Values most(15, -HUGE_VAL);
  Values mean(15);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    most[i % 15] = std::max(most[i % 15], rows[i]);
    mean[i % 15] += rows[i] / (3 * kFrames);
  }
  EXPECT_EQ(values_of(stats.at("max").view()), most);
  EXPECT_EQ(values_of(stats.at(quantile_field(1)).view()), most);
  EXPECT_TRUE(close(values_of(stats.at("mean").view()), mean, DType::kFloat64, 100));
}

TEST_P(StateAndSlots, TheCodecGivesTheChunkersBits) {
  Recipe recipe;
  RecipeOptions& options = recipe.options;
  options.window = {3, 1, 1, 1, {-1, 0}};
  options.delta.dimensions = {false, true};
  options.state_relative = all_parts();
  options.actions.slots = {12, 0, 3, 4, 5, 9, 8, 7, 1, 2};
  options.actions.binary = {true};
  options.actions.clip_output = 100;
  options.state.slots.resize(15);
  std::iota(options.state.slots.rbegin(), options.state.slots.rend(), 2);
  Statistics stats = compute_stats(episodes(), options.stats_options(), context);
  recipe.actions = {kColumns, {}, stats.actions};
  recipe.state = {15, {}, stats.state.value_or(NormStats{})};
  const auto [chunks, state] = cut(recipe.chunker_options());

  constexpr int64_t kFrame = 7;
  const auto rows_of = [](const Values& all, int64_t first, int64_t count, int64_t width) {
    return Values(all.begin() + first * width, all.begin() + (first + count) * width);
  };
  const Codec codec(recipe, context);
  const View history = input(rows_of(states, kFrame - 1, 2, kColumns), kSingle, {2, kColumns});
  const View encoded = output(kSingle, {2, 17});
  codec.encode_state(history, encoded, context.stream);
  EXPECT_EQ(result(encoded), rows_of(state, 2 * kFrame, 2, 17));
  EXPECT_ERROR(DataError, "cannot be decoded", codec.decode_state(encoded, history));

  Values stored = rows_of(actions, kFrame + 1, 3, kColumns);
  const View y = output(kSingle, {3, 13});
  codec.encode_actions(input(stored, kSingle, {3, kColumns}), history, y, 0, context.stream);
  EXPECT_EQ(result(y), rows_of(chunks, 3 * kFrame, 3, 13));
  const View commands = output(kSingle, {3, kColumns});
  codec.decode_actions(y, history, commands, 0, context.stream);
  for (int64_t step = 0; step < 3; ++step)
    stored[step * kColumns] = stored[step * kColumns] > 0.5 ? 1 : 0;
  EXPECT_TRUE(close(result(commands), stored, kSingle));
}

}  // namespace
}  // namespace stepform::test
