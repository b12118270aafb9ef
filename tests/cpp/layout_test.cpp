#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "stepform/error.hpp"
#include "stepform/layout.hpp"

namespace stepform {
namespace {

using JointList = std::vector<std::string>;
using Order = std::vector<std::int64_t>;

Layout arm_with(const JointList& actions, const JointList& state, double fps = 30) {
  return {.actions = {{"action", {std::ssize(actions)}, actions}},
          .state = {{"observation.state", {std::ssize(state)}, state}},
          .fps = fps};
}

Value object_with(std::string name, Value value) {
  return {Value::Fields{{std::move(name), std::move(value)}}};
}

TEST(Layout, PairsAnActionWithItsNamesake) {
  const Layout layout = arm_with({"pan.pos", "tilt.pos"}, {"main_tilt", "main_pan"});
  EXPECT_EQ(paired(layout, {.delta = {{true, true}}}).delta.state_index, (Order{1, 0}));
  const RecipeOptions named = with_flags(layout, {.delta_names = {"tilt.pos"}});
  EXPECT_EQ(named.delta.dimensions, (std::vector{false, true}));
  EXPECT_THROW(with_flags(layout, {.delta_names = {"roll"}}), ArgumentError);
}

TEST(Layout, MatchesNamesInAnyScriptAndCase) {
  const Layout like = arm_with({"Straße", "ΠΗΧΗΣ", "関節 1", "関節 2"}, {"a"});
  const Layout other = arm_with({"関節_2", "関節-1", "πηχης", "STRASSE"}, {"a"});
  const Reordered found = conformed(other, like, {}, "the data");
  EXPECT_EQ(found.orders, (Orders{{Role::kActions, {3, 2, 1, 0}}}));
  EXPECT_EQ(found.layout.declared_names(Role::kActions)[0], "STRASSE");
}

TEST(Layout, RefusesOtherJointsAndRates) {
  const Layout like = arm_with({"pan", "tilt"}, {"pan"});
  const Layout other = arm_with({"pan", "roll"}, {"pan"});
  EXPECT_THROW(conformed(other, like, {}, "the data"), DataError);
  EXPECT_TRUE(conformed(other, like, {.accept = {"other_joints"}}, "the data").orders.empty());
  const Layout slow = arm_with({"pan", "tilt"}, {"pan"}, 10);
  EXPECT_NO_THROW(check_rates(slow, like, {}, "the data", "the recipe"));
  EXPECT_THROW(check_rates(slow, like, {.window = {2}}, "the data", "the recipe"), DataError);
  EXPECT_EQ(merged(like, slow).rates(), (std::vector{10.0, 30.0}));
}

TEST(Layout, TakesNamesAndGroupsFromMetadata) {
  const Value names{Value::List{{std::string("pan")}, {std::string("grip")}}};
  const Value feature{Value::Fields{{"shape", {Value::List{{std::int64_t{2}}}}},
                                    {"names", object_with("motors", names)}}};
  const Value info = object_with("features", object_with("action", feature));
  const Value hand{Value::Fields{{"start", {std::int64_t{1}}}, {"end", {std::int64_t{2}}}}};
  const Value modality{
      Value::Fields{{"action", object_with("hand", hand)}, {"state", {Value::Fields{}}}}};
  ASSERT_EQ(declared_columns(info).size(), 1U);
  EXPECT_THROW(declared_groups({}, "the data"), DataError);

  const Layout declared = declared_layout(info, modality, {.actions = {{"action", {2}}}});
  const Layout layout = Layout::from_value(declared.to_value());
  EXPECT_EQ(layout.labels(Role::kActions, 2), (JointList{"pan", "grip"}));
  ASSERT_EQ(layout.group_spans(Role::kActions).size(), 1U);
  EXPECT_EQ(layout.group_spans(Role::kActions)[0].second, (Span{1, 2}));
}

TEST(Layout, NamesThePosesAndSinesThatAModelSees) {
  const JointList names{"x", "y", "z", "rx", "ry", "rz", "grip"};
  const Layout layout = arm_with(names, names);
  const Delta pose{.poses = {{0, Rotation::kRotvec, Rotation::kQuatXyzw, PoseFrame::kAbsolute}}};
  RecipeOptions options{.delta = pose, .state_relative = pose};
  options.state_relative.sincos = {{6, 1}};
  const JointList actions = layout.model_labels(Role::kActions, 8, options);
  EXPECT_EQ(JointList(actions.begin() + 6, actions.end()),
            (JointList{"pose 0 quat_xyzw[3]", "grip"}));
  const JointList state = layout.model_labels(Role::kState, 9, options);
  EXPECT_EQ(JointList(state.begin() + 6, state.end()),
            (JointList{"pose 0 quat_xyzw[3]", "sin grip", "cos grip"}));
}

}  // namespace
}  // namespace stepform
