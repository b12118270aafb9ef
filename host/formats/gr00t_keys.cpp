#include "host/formats/digest.hpp"
#include "host/formats/gr00t_keys.hpp"
#include "host/formats/json_values.hpp"
#include "host/layout/groups.hpp"
#include "host/spelling.hpp"

namespace stepform::formats {
namespace {

/// The built-in embodiment whose groups have a `state_key` even where it is their own name.
constexpr const char* kDroid = "oxe_droid_relative_eef_relative_joint";

std::string fingerprint(Value::Fields facts) { return sha256(json_text({std::move(facts)}, "")); }

const char* form_name(std::optional<Rotation> rotation) {
  for (const auto& [form, name] : host::kEndEffectorForms) {
    if (form == rotation) return name;
  }
  return "DEFAULT";
}

std::string group_fingerprint(const host::RelativeGroup& group, const ChunkWindow& window,
                              const std::optional<std::string>& embodiment) {
  Value::List steps;
  steps.reserve(window.horizon);
  for (std::int64_t step = 0; step < window.horizon; ++step)
    steps.push_back({window.first_step + step * window.stride});
  // GR00T's deltas are from a history's last state, so these numbers fit none that ends earlier.
  std::vector<std::int64_t> history = window.state_steps;
  if (history.empty() || history.back() != 0) history = {0};
  const bool has_state_key = group.state_name != group.name || embodiment == kDroid;
  return fingerprint({{"action_delta_indices", {std::move(steps)}},
                      {"action_key", text(group.name)},
                      {"embodiment_tag", host::write(embodiment)},
                      {"format", text(form_name(group.rotation))},
                      {"rep", text("RELATIVE")},
                      {"state_delta_indices", host::write(history)},
                      {"state_key", has_state_key ? text(group.state_name) : Value{}},
                      {"type", text(group.rotation ? "EEF" : "NON_EEF")}});
}

std::vector<GroupKey> keys_of_groups(const host::RelativeGroups& groups, const ChunkWindow& window,
                                     const std::optional<std::string>& embodiment) {
  std::vector<GroupKey> keys;
  keys.reserve(groups.size());
  for (const host::RelativeGroup& group : groups)
    keys.push_back({group.name, group.actions, group_fingerprint(group, window, embodiment)});
  return keys;
}

}  // namespace

GroupPlan plan_group_keys(const RecipeOptions& options, const Layout& layout,
                          const std::string& embodiment,
                          const std::function<std::set<std::int64_t>(RecipeOptions)>& misfits) {
  GroupPlan plan{options, options};
  host::RelativeGroups groups;
  if (host::changes_actions(options)) {
    groups = host::relative_groups(layout, options);
    plan.options = host::paired_by_groups(options, groups);
    plan.options.actions.per_timestamp = true;
  } else if (options.actions.per_timestamp) {
    host::fail(host::option("per_timestamp"), " needs ", host::option("delta"),
               " in GR00T's format, where only relative groups have per-timestamp fields");
  } else if (options.window.horizon > 1) {
    groups = host::subtractable_groups(layout, host::chunk_of(options), misfits);
    for (const auto& [group, span] : layout.group_spans(Role::kActions)) {
      if (std::ranges::count(groups, group.name, &host::RelativeGroup::name) == 0)
        plan.left_out.push_back(group.name);
    }
  }
  plan.counted = host::paired_by_groups(plan.options, groups);
  plan.keys = keys_of_groups(groups, options.window, embodiment);
  return plan;
}

std::vector<GroupKey> recipe_group_keys(const TrainerFile& target, const host::Record& record) {
  const RecipeOptions& options = record.options;
  const host::RelativeGroups groups = host::relative_groups(record.layout, options);
  if (const auto paired = host::paired_by_groups(options, groups);
      !host::are_equal(paired, options)) {
    host::fail(
        "GR00T subtracts from each group the state group of its name, and this recipe does not: "
        "fit it with ",
        host::setting("state_index", host::option_value(paired, "state_index")));
  }
  if (options.edge != Edge::kDrop && options.window.horizon > 1)
    target.refuse_other_values(host::setting("edge", host::write(options.edge)) + " for drop",
                               options);
  return keys_of_groups(groups, options.window, record.embodiment);
}

std::optional<std::string> column_fingerprint(const Column& column) {
  const std::optional<Feature>& feature = column.feature;
  if (!feature || feature->dtype.find("float") == std::string::npos) return std::nullopt;
  return fingerprint({{"feature", text(column.name)},
                      {"dtype", text(feature->dtype)},
                      {"shape", {feature->shape}}});
}

}  // namespace stepform::formats
