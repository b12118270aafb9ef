#include <algorithm>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/recipe/derived.hpp"
#include "host/rules/fitted.hpp"
#include "host/rules/misfits.hpp"
#include "host/rules/rules.hpp"
#include "host/rules/words.hpp"
#include "host/spelling.hpp"

namespace stepform {
namespace host {
namespace {

using std::int64_t;

// 64 MB in float32. A batch of larger chunks fits no GPU.
constexpr int64_t kMostChunkValues = int64_t{1} << 24;

bool names_a_rotation(const std::string& given) {
  std::string name = message("_", lower_case(given), "_");
  std::ranges::replace(name, '.', '_');
  return std::ranges::any_of(
      std::array{"quat", "euler", "rpy", "orientation", "_rotation", "_rotvec", "_rot_"},
      [&](const char* word) { return name.find(word) != std::string::npos; });
}

void check_absolute_groups(const Layout& layout, const RecipeOptions& options,
                           const std::string& name) {
  std::vector<Span> relative;
  for (const auto& [d, column] : pairs_of(options)) relative.push_back({d, d + 1});
  for (const Angle& angle : options.delta.angles) relative.push_back({angle.at, angle.at + 1});
  for (const Pose& pose : options.delta.poses) {
    if (pose.frame != PoseFrame::kAbsolute)
      relative.push_back({pose.at, pose.at + pose_width(pose.rotation)});
  }
  for (const auto& [group, dimensions] : layout.group_spans(Role::kActions)) {
    const auto overlaps = [own = dimensions](const Span& other) {
      return std::max(own.start, other.start) < std::min(own.stop, other.stop);
    };
    if (group.is_absolute || std::ranges::none_of(relative, overlaps)) continue;
    refuse("delta",
           message(before(name), "meta/modality.json has \"absolute\": false for group '",
                   group.name, "', so it is a delta already: leave it out of ", option("delta"),
                   " and ", option("relative")),
           options.accept);
  }
}

/// What is wrong with a pose, given a column or group of this name. Empty if nothing is.
std::string fault_of(const Pose& pose, const std::string& name, const Span& dimensions) {
  const int64_t count = dimensions.size();
  if ((count != 3 && count != 4) || !names_a_rotation(name)) return "";
  if (dimensions.start == pose.at)
    return message("its position lies in '", name, "': name the position's column first");
  if (dimensions.start != pose.at + 3 || count == rotation_width(pose.rotation)) return "";
  return message("its form has ", rotation_width(pose.rotation), " values, and '", name, "' has ",
                 count, ": give that column's form");
}

}  // namespace

void check_chunk_size(const RecipeOptions& options) {
  if (options.window.horizon <= kMostChunkValues / options.actions.pad_to.value_or(1)) return;
  fail(setting("horizon", option_value(options, "horizon")), " and ",
       setting("pad_to", option_value(options, "pad_to")), " pass the limit of ",
       grouped(kMostChunkValues), " values in a padded chunk");
}

void check_columns(const Layout& layout, const RecipeOptions& options, const std::string& name) {
  check_absolute_groups(layout, options, name);
  if (options.delta.poses.empty()) return;
  std::map<std::pair<int64_t, int64_t>, std::string> names;  // A group's replaces its column's.
  for (const auto& [column, span] : layout.column_spans(Role::kActions))
    names[{span.start, span.stop}] = column.name;
  for (const auto& [group, span] : layout.group_spans(Role::kActions))
    names[{span.start, span.stop}] = group.name;
  for (const Pose& pose : options.delta.poses) {
    for (const auto& [ends, own] : names) {
      const std::string fault = fault_of(pose, own, {ends.first, ends.second});
      if (fault.empty()) continue;
      const Value declared = option_value({.delta = {.poses = {pose}}}, "relative");
      refuse("rotation", message(before(name), setting("relative", declared), ": ", fault),
             options.accept);
    }
  }
}

bool judges_values(const RecipeOptions& options) {
  return changes_actions(options) || changes_state(options) || options.window.hold_window > 1;
}

void apply(const Rules& rules, const EpisodesView& episodes, const DataNames& names,
           const Context& context) {
  check_episodes(episodes, context);
  const Recipe& recipe = rules.recipe;
  const RecipeOptions& options = recipe.options;
  const bool is_short = rules.is_shard && episodes.actions.shape[0] < kLeastStretch;
  const bool is_fitted = recipe.actions.width > 0 && !is_short;
  if (!rules.is_shard) check_for_training(recipe, rules.recipe_name);
  if (is_fitted) check_encoded_state(episodes, recipe, names, context);
  if (judges_values(options)) {
    check_data(episodes, is_short ? single_frames(options) : options, names,
               rules.exact ? &*rules.exact : nullptr, context);
  }
  if (is_fitted) check_units(episodes, recipe, names, context);
  if (recipe.actions.width > 0) check_resting_actions(episodes, recipe, names, context);
  if (rules.first && !is_short) check_units(episodes, options, *rules.first, names, context);
  if (rules.needs_finite) check_finite(episodes, options, names, context);
}

}  // namespace host

void check_training(const Recipe& recipe, const EpisodesView& episodes, const DataNames& names,
                    const Context& context) {
  host::apply({recipe}, episodes, names, context);
}

Chunker make_chunker(const Recipe& recipe, const EpisodesView& episodes, const DataNames& names,
                     const Context& context) {
  Chunker chunker(episodes, recipe.chunker_options(), context);  // It refuses other widths.
  check_training(recipe, episodes, names, context);
  return chunker;
}

}  // namespace stepform
