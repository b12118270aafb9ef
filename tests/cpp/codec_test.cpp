#include <cmath>

#include "stepform/stepform.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

constexpr auto kFloat = DType::kFloat32;

/// Two dimensions, of which the first is a delta. Step `t` has mean `t` and std 2, and the state's
/// second dimension is constant. This convention adds no eps, so results are exact.
Recipe small_recipe() {
  Recipe recipe;
  recipe.options.window.horizon = 3;
  recipe.options.delta.dimensions = {true};
  recipe.options.convention = Convention::kGr00t;
  recipe.options.actions.per_timestamp = true;
  recipe.options.actions.pad_to = 3;
  recipe.frames = 10;
  recipe.actions = {2,
                    {},
                    {{"per_timestamp_mean", host_array({0, 0, 1, 1, 2, 2}, {3, 2})},
                     {"per_timestamp_std", host_array(Values(6, 2), {3, 2})}}};
  recipe.state = {2,
                  {"arm", "hand"},
                  {{"mean", host_array({10, 0.5}, {2})},
                   {"std", host_array({4, 0}, {2})},
                   {"min", host_array({0, 0.5}, {2})},
                   {"max", host_array({20, 0.5}, {2})}}};
  return recipe;
}

TEST(Presets, GiveTheModeThatARecipeLacks) {
  Recipe recipe = small_recipe();
  recipe.options.actions.mode.reset();
  recipe.options.accept = {"delta"};
  EXPECT_THROW(Codec{recipe}, DataError);
  EXPECT_THROW(for_policy("pi0"), ArgumentError);
  recipe.options = for_policy("openpi/pi0", recipe.options);
  EXPECT_EQ(Codec(recipe).encoded_shape(Role::kActions, {3, 2}), (Dims{3, 32}));
  EXPECT_EQ(recipe.options.accept, std::vector<std::string>{"delta"});

  recipe.options.actions.per_timestamp = false;
  EXPECT_TRUE(for_policy("gr00t/n1.7", recipe.options).actions.per_timestamp);
  EXPECT_FALSE(for_policy("gr00t/n1.7").actions.per_timestamp);
}

using Codecs = BackendTest;
STEPFORM_BACKEND_SUITE(Codecs);

TEST_P(Codecs, EncodeAndDecodeTheState) {
  const Codec codec(small_recipe(), context);
  const View encoded = output(kFloat, {3});
  codec.encode_state(input({18, 0.75}, kFloat, {2}), encoded, context.stream);
  EXPECT_EQ(result(encoded), (Values{2, 0.5, 0}));  // GR00T leaves a constant as it is.
  const View decoded = output(kFloat, {2});
  codec.decode_state(encoded, decoded, context.stream);
  EXPECT_EQ(result(decoded), (Values{18, 0.5}));
}

TEST_P(Codecs, StartAtAStepAndCutThePadding) {
  const Codec codec(small_recipe(), context);
  const View state = input({100, 0.5}, kFloat, {2});
  const View y = input({1, 2, 9, 3, 4, 9, 9, 9, 9}, kFloat, {3, 3});
  ASSERT_EQ(codec.decoded_shape(Role::kActions, y.shape, 1), (Dims{2, 2}));
  const View commands = output(kFloat, {2, 2});
  codec.decode_actions(y, state, commands, 1, context.stream);
  EXPECT_EQ(result(commands), (Values{103, 5, 108, 10}));
  const View again = output(kFloat, {2, 3});
  codec.encode_actions(commands, state, again, 1, context.stream);
  EXPECT_EQ(result(again), (Values{1, 2, 0, 3, 4, 0}));
  EXPECT_ERROR(ArgumentError, "step must be from 0 to 2", codec.decode_actions(y, state, again, 3));
}

TEST_P(Codecs, TakeThePresentStateOfAHistory) {
  Recipe recipe = small_recipe();
  const View history = input({1, 0, 100, 0, 2, 0}, kFloat, {3, 2});
  const View y = input(Values(6, 0), kFloat, {3, 2});
  const View commands = output(kFloat, {3, 2});
  EXPECT_ERROR(DataError, "give one state",
               Codec(recipe, context).decode_actions(y, history, commands));
  recipe.options.window.state_steps = {-2, 0, -1};
  const Codec codec(recipe, context);
  codec.decode_actions(y, history, commands, 0, context.stream);
  EXPECT_EQ(result(commands), (Values{100, 0, 101, 1, 102, 2}));
  EXPECT_ERROR(ArgumentError, "give the robot's", codec.decode_actions(y, commands));
}

TEST_P(Codecs, NeverMakeACommandOfInfinity) {
  Recipe recipe = small_recipe();
  recipe.options.actions.mode = Scaling::kMinMax;  // Whose inverse GR00T clamps.
  recipe.options.actions.per_timestamp = false;
  recipe.actions.stats = recipe.state.stats;
  const Codec codec(recipe, context);
  const View state = input({1, 0.5}, kFloat, {2});
  const View y = input({HUGE_VAL, 0}, kFloat, {1, 2});
  const View commands = output(kFloat, {1, 2});
  if (context.device.is_cuda()) {
    codec.decode_actions(y, state, commands, 0, context.stream);
    EXPECT_TRUE(std::isnan(result(commands)[0]));
  } else {
    EXPECT_ERROR(DataError, "command[0, 0]", codec.decode_actions(y, state, commands));
  }
  EXPECT_ERROR(DataError, "not int32",
               codec.decode_actions(input({1, 0}, DType::kInt32, {1, 2}), state, commands));
}

TEST(Codec, RefusesUnlessTheCauseIsAccepted) {
  Recipe recipe = small_recipe();
  const float state[]{8010, 0.5};
  float out[3];
  const auto encode = [&] { Codec(recipe).encode_state({state, {2}}, {out, {3}}); };
  EXPECT_ERROR(DataError, "state[0] (arm) encodes to 2000", encode());
  recipe.options.accept = {"large_state"};
  recipe.prepare_changes_values = true;
  EXPECT_ERROR(DataError, "accept=['prepare']", encode());
  recipe.options.accept.emplace_back("prepare");
  encode();
  EXPECT_EQ(out[0], 2000);
  recipe.options.accept.emplace_back("all");
  EXPECT_ERROR(ArgumentError, "and not 'all'", encode());
}

TEST(Recipe, GoesThroughPlainValues) {
  Recipe recipe = small_recipe();
  recipe.options.delta.angles.push_back({1, 360});
  recipe.fps = 30;
  recipe.provenance.emplace_back("format", Value{std::string("openpi")});
  const Recipe again = Recipe::from_value(recipe.to_value());
  EXPECT_EQ(again.options.differences(recipe.options), std::vector<std::string>{});
  EXPECT_EQ(again.options.delta.angles.at(0).period, 360);
  EXPECT_EQ(again.fps, 30);
  EXPECT_EQ(again.state.names, recipe.state.names);
  EXPECT_EQ(values_of(again.state.stats.at("max").view()), (Values{20, 0.5}));
  EXPECT_EQ(to_string(again.to_value().at("format")), "'openpi'");
}

TEST(Recipe, DiffersOnlyWhereAModelWouldSeeOtherNumbers) {
  const RecipeOptions made_with = small_recipe().options;
  RecipeOptions options = made_with;
  options.window.horizon = 2;
  options.window.state_steps = {-1, 0};
  options.delta = {{true, false}, {0, 7}};
  options.actions.quantiles = {0.1, 0.9};
  options.actions.pad_to.reset();
  options.state.mode = Scaling::kMeanStd;
  EXPECT_EQ(options.differences(made_with), std::vector<std::string>{});
  options.window.horizon = 4;
  options.delta.state_index = {1};
  options.state.mode = Scaling::kMinMax;
  EXPECT_EQ(options.differences(made_with),
            (std::vector<std::string>{"horizon", "state_index", "state_mode"}));
}

}  // namespace
}  // namespace stepform::test
