#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "stepform/codec.hpp"
#include "stepform/error.hpp"
#include "stepform/inspect.hpp"
#include "stepform/rules.hpp"

namespace stepform {
namespace {

/// Six episodes of two joints, whose state is two frames behind and in the other order.
struct SwappedArm {
  static constexpr std::int64_t kFrames = 100;
  std::vector<float> actions;
  std::vector<float> state;
  std::vector<std::int64_t> offsets{0};

  SwappedArm() {
    for (int episode = 0; episode < 6; ++episode) {
      const auto joint = [&](std::int64_t frame, int d) {
        return static_cast<float>(2 * d +
                                  std::sin(0.05 * static_cast<double>(frame) + episode + d));
      };
      for (std::int64_t frame = 0; frame < kFrames; ++frame) {
        actions.insert(actions.end(), {joint(frame, 0), joint(frame, 1)});
        state.insert(state.end(), {joint(frame - 2, 1), joint(frame - 2, 0)});
      }
      offsets.push_back(offsets.back() + kFrames);
    }
  }

  EpisodesView view() const {
    const Dims shape{offsets.back(), 2};
    return {{actions.data(), shape}, ConstView(state.data(), shape), {offsets.data(), {7}}};
  }
};

TEST(Inspector, MarksASpikeAndPairsTheJoints) {
  SwappedArm arm;
  arm.state[2 * (3 * SwappedArm::kFrames + 40) + 1] += 5;
  Inspector inspector(2, 2, {.names = {.state = {"elbow", "pan"}}});
  inspector.add(arm.view());
  const Inspection found = inspector.finish(10);
  ASSERT_EQ(found.marked.size(), 1U);
  EXPECT_EQ(found.marked[0].episode, 3);
  EXPECT_TRUE(found.marked[0].reasons[0].starts_with("spike: state 1 ('pan')"));
  EXPECT_EQ(to_string(found.actions[0]), "goes with state 1, lag 2");
  EXPECT_EQ(found.advice.delta.state_index, (std::vector<std::int64_t>{1, 0}));
  EXPECT_EQ(found.advice.window.horizon, 10);
  EXPECT_NO_THROW(check_data(SwappedArm().view(), found.advice));
}

TEST(Inspector, RefusesOtherWidthsAndNoFrames) {
  Inspector inspector(3, 2);
  EXPECT_THROW(inspector.add(SwappedArm().view()), DataError);
  EXPECT_THROW(inspector.finish(), DataError);
}

TEST(CheckData, RefusesADeltaAgainstTheWrongJointUntilItIsAccepted) {
  const SwappedArm arm;
  RecipeOptions options{.delta = {{true, true}}};
  EXPECT_THROW(check_data(arm.view(), options), DataError);
  EXPECT_EQ(misfit_dimensions(arm.view(), options), (std::vector<std::int64_t>{0, 1}));
  options.accept = {"delta"};
  EXPECT_NO_THROW(check_data(arm.view(), options));
}

/// As a C++ program fits one: the arm's actions, with their exact statistics.
Recipe fitted_to(const SwappedArm& arm, RecipeOptions options = {}) {
  const Statistics exact = compute_stats(arm.view(), options.stats_options());
  return {.options = std::move(options),
          .actions = {2, {}, exact.actions},
          .state = {2, {}, *exact.state},
          .frames = arm.offsets.back()};
}

TEST(MakeChunker, RefusesOtherUnitsAndNaN) {
  SwappedArm arm;
  const Recipe recipe = fitted_to(arm);
  EXPECT_EQ(make_chunker(recipe, arm.view()).action_width(), 2);
  arm.state[7] = NAN;
  EXPECT_THROW(check_training(recipe, arm.view()), Refusal);
  arm.state[7] = 0;
  for (float& action : arm.actions) action *= 57.3F;
  EXPECT_THROW(make_chunker(recipe, arm.view()), Refusal);
}

TEST(FittedRecipe, RefusesOptionsThatWouldChangeItsCommands) {
  SwappedArm arm;
  for (std::size_t i = 0; i < arm.actions.size(); i += 2) arm.actions[i] = i == 50 ? 1 : 0;
  const Recipe stored = Recipe::from_value(fitted_to(arm).to_value());
  EXPECT_NO_THROW(Codec{stored});
  for (const TrackOptions& track :
       std::vector<TrackOptions>{{.mode = Scaling::kQuantile},
                                 {.mode = Scaling::kMeanStd, .tokens = BinTokenizer()},
                                 {.mode = Scaling::kIdentity, .clip_output = 1},
                                 {.mode = Scaling::kMeanStd, .binary = std::vector{false, true}}}) {
    Recipe recipe = stored;
    recipe.options.actions = track;
    recipe.options.actions.quantiles = stored.options.actions.quantiles;
    EXPECT_THROW(Codec{recipe}, DataError);
    EXPECT_THROW(recipe.chunker_options(), DataError);
    // A model may have been trained with what is stored.
    if (!track.tokens) {
      EXPECT_NO_THROW(Codec{Recipe::from_value(recipe.to_value())});
    }
  }
}

}  // namespace
}  // namespace stepform
