// Options meet a layout: their names become places, and each action finds its state column.

#include <algorithm>
#include <numeric>

#include "host/layout/joints.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "host/spelling.hpp"

namespace stepform {
namespace {

using host::fail;
using host::option;
using host::Pairs;

std::int64_t paired_or(const Pairs& pairs, std::int64_t dimension, std::int64_t otherwise) {
  const auto found = pairs.find(dimension);
  return found == pairs.end() ? otherwise : found->second;
}

/// Each dimension that has a name, each group, and each column.
host::NamedSpans all_named(const Layout& layout, Role role) {
  host::NamedSpans named;
  const std::vector<std::string> names = layout.declared_names(role);
  for (std::int64_t d = 0; d < std::ssize(names); ++d) {
    if (!names[d].empty()) named.emplace_back(names[d], Span{d, d + 1});
  }
  for (const auto& [group, span] : layout.group_spans(role)) named.emplace_back(group.name, span);
  for (const auto& [own, span] : layout.column_spans(role)) named.emplace_back(own.name, span);
  return named;
}

Span span_named(const host::NamedSpans& named, const std::string& name, Role role) {
  std::vector<Span> spans;
  for (const auto& [own, span] : named) {
    if (own == name && std::ranges::count(spans, span) == 0) spans.push_back(span);
  }
  if (spans.size() == 1) return spans[0];
  std::vector<std::string> known;
  for (const auto& [own, span] : named) known.push_back(own);
  const bool is_state = role == Role::kState;
  fail(option(is_state ? "state_sincos" : "delta"), spans.empty() ? ": no " : ": several ",
       is_state ? "state" : "action", " dimensions, groups or columns are named '", name,
       "'; the names are ", known.empty() ? "unknown" : host::joined(known));
}

/// Refuses a named delta whose state column is not known, or is not its namesake's.
void check_named_delta(const Layout& layout, const Pairs& namesakes,
                       const std::vector<std::int64_t>& given, std::int64_t dimension,
                       const std::string& name) {
  const bool is_given = dimension < std::ssize(given);
  if (!is_given && !namesakes.contains(dimension) && !layout.state.empty()) {
    fail(option("delta"), ": the state has nothing of the name and width of '", name,
         "'; say what it subtracts with ", option("state_index"));
  }
  if (is_given && paired_or(namesakes, dimension, given[dimension]) != given[dimension]) {
    fail(option("state_index"), " has column ", given[dimension], " for '", name,
         "', but the state has that name in column ", namesakes.at(dimension),
         ": leave it out, or give ", option("delta"), " by number");
  }
}

/// Deltas that are given by name pair with the state by name.
void place_deltas(const Layout& layout, RecipeOptions& options) {
  const Pairs namesakes = layout.namesakes();
  const host::NamedSpans named = all_named(layout, Role::kActions);
  std::vector<bool>& flags = options.delta.dimensions;
  std::vector<std::int64_t>& columns = options.delta.state_index;
  for (const std::string& name : options.delta_names) {
    const Span span = span_named(named, name, Role::kActions);
    flags.resize(std::max(span.stop, std::ssize(flags)));
    for (std::int64_t d = span.start; d < span.stop; ++d) {
      check_named_delta(layout, namesakes, columns, d, name);
      flags[d] = true;
    }
  }
  options.delta_names.clear();
  // Other dimensions get their namesakes too, in case they are made deltas later.
  std::vector<std::int64_t> own(layout.width(Role::kActions));
  std::iota(own.begin(), own.end(), 0);
  for (std::int64_t d = std::ssize(columns); d < std::ssize(own); ++d) {
    columns.push_back(paired_or(namesakes, d, d));
  }
  columns.resize(own.size());
  if (columns == own) columns.clear();
}

void place_sincos(const Layout& layout, RecipeOptions& options) {
  const host::NamedSpans named = all_named(layout, Role::kState);
  for (const std::string& name : options.sincos_names) {
    const Span span = span_named(named, name, Role::kState);
    options.state_relative.sincos.push_back({span.start, span.size()});
  }
  options.sincos_names.clear();
  std::ranges::sort(options.state_relative.sincos, {}, &Sincos::at);
}

void pair_pose(const Layout& layout, const Pairs& namesakes, Pose& pose) {
  if (pose.state_at || pose.frame == PoseFrame::kAbsolute) return;
  pose.state_at = paired_or(namesakes, pose.at, pose.at);
  if (pose.state_rotation.value_or(pose.rotation) != pose.rotation) return;
  for (std::int64_t i = 0; i < host::pose_width(pose.rotation); ++i) {
    const std::int64_t column = *pose.state_at + i;
    if (paired_or(namesakes, pose.at + i, column) == column) continue;
    const auto labels = layout.labels(Role::kActions, layout.width(Role::kActions));
    fail<DataError>("the pose at ", pose.at, ": the state has '", labels[pose.at + i],
                    "' in column ", namesakes.at(pose.at + i), ", not in ", column,
                    ", so its pose is in another order: give the pose its state_at and ",
                    "state_rotation");
  }
}

}  // namespace

RecipeOptions with_flags(const Layout& layout, RecipeOptions options, bool is_prepared) {
  const bool names_deltas = !options.delta_names.empty();
  const bool names_sincos = !options.sincos_names.empty();
  if (is_prepared && (names_deltas || names_sincos)) {
    fail(option(names_deltas ? "delta" : "state_sincos"), " cannot be given by name with ",
         option("prepare"), ", which may move the dimensions: give their numbers");
  }
  if (names_deltas) place_deltas(layout, options);
  if (names_sincos) place_sincos(layout, options);
  options.check();
  if (!layout.actions.empty() && !is_prepared) {
    host::model_widths(options, layout.width(Role::kActions), layout.width(Role::kState));
  }
  return options;
}

RecipeOptions paired(const Layout& layout, RecipeOptions options, bool is_prepared) {
  const Pairs namesakes = is_prepared ? Pairs{} : layout.namesakes();
  if (namesakes.empty()) return with_flags(layout, std::move(options), is_prepared);
  for (Pose& pose : options.delta.poses) pair_pose(layout, namesakes, pose);
  for (Angle& angle : options.delta.angles) {
    if (!angle.state_at) angle.state_at = paired_or(namesakes, angle.at, angle.at);
  }
  if (options.delta.state_index.empty() && options.delta_names.empty()) {
    const Pairs given = host::pairs_of(options);
    Pairs pairs = given;
    for (auto& [dimension, column] : pairs) column = paired_or(namesakes, dimension, column);
    if (pairs != given) options = host::with_pairs(std::move(options), pairs);
  }
  return with_flags(layout, std::move(options), is_prepared);
}

}  // namespace stepform
