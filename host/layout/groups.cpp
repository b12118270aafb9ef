#include <algorithm>
#include <numeric>

#include "host/layout/groups.hpp"
#include "host/recipe/checksum.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

using GroupSpans = std::vector<std::pair<Group, Span>>;

std::vector<std::int64_t> dimensions_in(Span span) {
  std::vector<std::int64_t> dimensions(span.size());
  std::iota(dimensions.begin(), dimensions.end(), span.start);
  return dimensions;
}

std::int64_t deltas_in(const Pairs& pairs, Span span) {
  return std::distance(pairs.lower_bound(span.start), pairs.lower_bound(span.stop));
}

std::string forms_in_words() {
  return message(to_string(kEndEffectorForms[0].first), " or ",
                 to_string(kEndEffectorForms[1].first));
}

std::string relative_setting(const Delta& parts) {
  return setting("relative", option_value({.delta = parts}, "relative"));
}

GroupSpans action_groups(const Layout& layout) {
  if (layout.groups.empty()) {
    fail<DataError>("GR00T's relative statistics are by joint group: ", layout.groups_problem);
  }
  GroupSpans spans = layout.group_spans(Role::kActions);
  if (spans.empty()) {
    fail<DataError>("meta/modality.json: no action group lies in column ",
                    joined(layout.names().actions.value_or(std::vector<std::string>{})));
  }
  return spans;
}

const std::pair<Group, Span>* group_named(const GroupSpans& groups, const std::string& name) {
  const auto found =
      std::ranges::find_if(groups, [&](const auto& own) { return own.first.name == name; });
  return found == groups.end() ? nullptr : &*found;
}

const Group* group_at(const GroupSpans& groups, Span span) {
  const auto found = std::ranges::find(groups, span, &GroupSpans::value_type::second);
  return found == groups.end() ? nullptr : &found->first;
}

bool is_as_gr00t_reads(const Pose& pose) {
  const auto is_its_form = [&](const auto& form) { return form.first == pose.rotation; };
  return std::ranges::any_of(kEndEffectorForms, is_its_form) &&
         pose.to.value_or(pose.rotation) == pose.rotation &&
         pose.state_rotation.value_or(pose.rotation) == pose.rotation &&
         pose.frame == PoseFrame::kBody && !pose.degrees;
}

RelativeGroup end_effector(const Layout& layout, const Pose& pose) {
  const std::string given = relative_setting({.poses = {pose}});
  if (!is_as_gr00t_reads(pose)) {
    fail<DataError>(given, ": GR00T reads an end effector as ", forms_in_words(),
                    " in radians, in the actions and the state alike, and gives it in that same ",
                    "form, in frame body");
  }
  const std::int64_t state_at = pose.state_at.value_or(pose.at);
  const Span span{pose.at, pose.at + pose_width(pose.rotation)};
  const Span state_span{state_at, state_at + span.size()};
  const GroupSpans actions = action_groups(layout);
  const Group* group = group_at(actions, span);
  if (group == nullptr) {
    fail<DataError>(given, ": meta/modality.json has no action group of just those dimensions");
  }
  const GroupSpans states = layout.group_spans(Role::kState);
  const auto* namesake = group_named(states, group->name);
  if (namesake != nullptr && namesake->second != state_span) {
    fail<DataError>(given, ": GR00T takes group '", group->name, "' relative to state dimensions ",
                    ranges(dimensions_in(namesake->second)),
                    ": add state_at=", namesake->second.start);
  }
  const Group* state = namesake != nullptr ? &namesake->first : group_at(states, state_span);
  if (state == nullptr) {
    fail<DataError>(given, ": meta/modality.json has no state group of just those dimensions");
  }
  return {group->name, span, state->name, state_span, pose.rotation};
}

/// With the state group of its name if it pairs `by_name` and there is one, and else with that of
/// these state `columns`.
std::optional<RelativeGroup> with_state_group(const Layout& layout, const Group& group, Span span,
                                              const std::vector<std::int64_t>& columns,
                                              bool by_name) {
  const GroupSpans states = layout.group_spans(Role::kState);
  if (const auto* namesake = group_named(states, group.name)) {
    const auto& [state, own] = *namesake;
    const bool fits =
        by_name ? own.size() == span.size() && !state.is_pose : dimensions_in(own) == columns;
    if (fits) return RelativeGroup{group.name, span, state.name, own};
    if (by_name) return std::nullopt;
  }
  for (const auto& [state, own] : states) {
    // By default a group does not take the state that another action group is named for.
    const auto is_named_for_it = [&name = state.name](const Group& other) {
      return other.role == Role::kActions && other.name == name;
    };
    if (by_name && std::ranges::any_of(layout.groups, is_named_for_it)) continue;
    if (dimensions_in(own) == columns) return RelativeGroup{group.name, span, state.name, own};
  }
  return std::nullopt;
}

/// Refuses a group of which only some dimensions are deltas. Groups may overlap, as a whole arm and
/// its wrist do, so one is let be if a group that it meets is whole.
void check_partial_group(const Group& group, Span span, const GroupSpans& all, const Pairs& pairs) {
  for (const auto& [other, own] : all) {
    const bool meets = own.start < span.stop && span.start < own.stop;
    if (meets && deltas_in(pairs, own) == own.size()) return;
  }
  fail<DataError>("meta/modality.json: group '", group.name, "' is dimensions ",
                  ranges(dimensions_in(span)), ", and ", option("delta"), " has only part");
}

RelativeGroup subtracted_group(const Layout& layout, const Group& group, Span span,
                               const Pairs& pairs, bool by_name) {
  const std::string place = "meta/modality.json: group '" + group.name + "'";
  if (group.is_pose) {
    fail<DataError>(place, " is a pose, whose relative actions need pose arithmetic and not a ",
                    "subtraction: give it with ", option("pose", "relative=[Pose(...)]"),
                    ", which in this format takes one group of a position and ", forms_in_words());
  }
  std::vector<std::int64_t> columns = dimensions_in(span);
  for (std::int64_t& column : columns) column = pairs.at(column);
  const auto relative = with_state_group(layout, group, span, columns, by_name);
  if (!relative) {
    fail<DataError>(place, " has no state group of its name and width to be relative to: give the ",
                    "columns of another with ", option("state_index"));
  }
  return *relative;
}

std::set<std::string> poses_and_angles_of(const RecipeOptions& options) {
  const Value items = option_value(options, "relative");
  std::set<std::string> each;
  for (const Value& item : *items.as<Value::List>()) each.insert(canonical(item));
  return each;
}

}  // namespace

RelativeGroups relative_groups(const Layout& layout, const RecipeOptions& chunk) {
  const Pairs pairs = pairs_of(chunk);
  if (!chunk.delta.angles.empty()) {
    fail<DataError>(relative_setting({.angles = {chunk.delta.angles[0]}}),
                    ": GR00T subtracts joints, and never wraps the difference");
  }
  RelativeGroups groups;
  for (const Pose& pose : chunk.delta.poses) groups.push_back(end_effector(layout, pose));
  const GroupSpans all = action_groups(layout);
  for (const auto& [group, span] : all) {
    const std::int64_t deltas = deltas_in(pairs, span);
    if (deltas == span.size()) {
      groups.push_back(
          subtracted_group(layout, group, span, pairs, chunk.delta.state_index.empty()));
    } else if (deltas > 0) {
      check_partial_group(group, span, all, pairs);
    }
  }
  for (const auto& pair : pairs) {
    const auto has_it = [&](const RelativeGroup& own) { return own.actions.contains(pair.first); };
    if (std::ranges::any_of(groups, has_it)) continue;
    fail<DataError>("meta/modality.json: no action group has dimension ", pair.first);
  }
  return groups;
}

RelativeGroups subtractable_groups(
    const Layout& layout, const RecipeOptions& chunk,
    const std::function<std::set<std::int64_t>(RecipeOptions)>& misfits) {
  RelativeGroups groups;
  for (const auto& [group, span] : action_groups(layout)) {
    if (!group.is_absolute || group.is_pose) continue;
    if (const auto own = with_state_group(layout, group, span, {}, true)) groups.push_back(*own);
  }
  for (const std::int64_t d : misfits(paired_by_groups(chunk, groups))) {
    std::erase_if(groups, [&](const RelativeGroup& own) { return own.actions.contains(d); });
  }
  return groups;
}

RecipeOptions paired_by_groups(const RecipeOptions& chunk, const RelativeGroups& groups) {
  Pairs pairs;
  for (const RelativeGroup& group : groups) {
    for (std::int64_t i = 0; !group.rotation && i < group.actions.size(); ++i) {
      pairs[group.actions.start + i] = group.state.start + i;
    }
  }
  return pairs == pairs_of(chunk) ? chunk : with_pairs(chunk, pairs);
}

std::optional<RecipeOptions> groups_made_with(const RecipeOptions& recorded,
                                              const RecipeOptions& options) {
  const bool is_relative = changes_actions(recorded);
  if (!is_relative && recorded.window.horizon == 1) return std::nullopt;
  RecipeOptions made_with = is_relative ? recorded : chunk_of(recorded);
  if (!is_relative || std::ranges::includes(pairs_of(recorded), pairs_of(options))) {
    made_with = taking(made_with, options, {"delta", "state_index"});
  }
  if (std::ranges::includes(poses_and_angles_of(recorded), poses_and_angles_of(options))) {
    made_with = taking(made_with, options, {"relative"});
  }
  return made_with;
}

bool can_be_counted_apart(const RecipeOptions& options) {
  return options.actions.per_timestamp == changes_actions(options) && added_width(options) == 0;
}

}  // namespace stepform::host
