#include <algorithm>

#include "host/formats/json_values.hpp"
#include "host/formats/key_joints.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/layout/picks.hpp"
#include "stepform/reader.hpp"

namespace stepform::formats {
namespace {

const auto& usual_columns(Role role) {
  return role == Role::kActions ? kActionColumns : kStateColumns;
}

std::vector<std::string> asked_columns(const RecipeOptions& options, Role role) {
  const TrackOptions& track = role == Role::kActions ? options.actions : options.state;
  return track.columns.value_or(std::vector<std::string>{});
}

const Column* find_column(const std::vector<Column>& columns, std::string_view name) {
  const auto found = std::ranges::find(columns, name, &Column::name);
  return found == columns.end() ? nullptr : &*found;
}

/// The named columns, or the role's usual one. None unless all are declared.
std::vector<Column> columns_among(const std::vector<Column>& declared, Role role,
                                  const RecipeOptions& options) {
  std::vector<Column> columns;
  for (const std::string& name : asked_columns(options, role)) {
    if (find_column(declared, name) == nullptr) return {};
    columns.push_back(*find_column(declared, name));
  }
  for (const char* name : usual_columns(role)) {
    const Column* usual = find_column(declared, name);
    if (columns.empty() && usual != nullptr) columns.push_back(*usual);
  }
  return columns;
}

/// All the columns that the keys may be of, as the actions of a layout with their groups.
Layout keyed_columns(const Origin& origin) {
  if (!origin.record) {
    const Layout declared{.actions = declared_columns(origin.dataset.info)};
    return declared_layout(origin.dataset.info, origin.dataset.modality, declared);
  }
  Layout layout = origin.record->layout;
  layout.actions.insert(layout.actions.end(), layout.state.begin(), layout.state.end());
  return layout;
}

/// Whether each dimension of a key is of that stored dimension alone, whichever others are read.
bool can_be_picked_from(const Origin& origin) {
  if (!origin.format.is_by_column || !origin.role_keys.empty()) return false;
  if (!origin.record) return true;
  const host::Record& record = *origin.record;
  if (has_run(record, "prepare")) return false;
  return !host::counts_places(origin.format.has_groups ? host::single_frames(record.options)
                                                       : host::chunk_of(record.options));
}

/// The place of the one dimension of this name.
std::optional<std::int64_t> place_of(const Column& column, std::string_view name) {
  const std::vector<std::string>& names = column.dimension_names;
  if (std::ranges::count(names, name) != 1) return std::nullopt;
  return std::ranges::find(names, name) - names.begin();
}

/// Another dataset may have a group's joints in another order, so names decide where both have
/// them.
std::optional<Pick> group_pick(const Column& column, const Group& group, const Column& asked) {
  if (group.start < 0 || group.start >= group.end || group.end > column.width())
    return std::nullopt;
  Pick pick{column, dimensions_from(group.start, group.end)};
  if (asked.dimension_names.empty() || std::ssize(column.dimension_names) != column.width())
    return pick;
  const auto first = column.dimension_names.begin();
  const std::vector<std::string> own(first + group.start, first + group.end);
  if (own == asked.dimension_names) return pick;
  if (!std::ranges::is_permutation(own, asked.dimension_names)) return std::nullopt;
  for (std::size_t d = 0; d < own.size(); ++d) {
    const auto place = place_of(column, asked.dimension_names[d]);
    if (!place) return std::nullopt;
    pick.dimensions[d] = *place;
  }
  return pick;
}

}  // namespace

std::optional<Pick> find_pick(const Origin& origin, Role role, const Column& asked) {
  if (!can_be_picked_from(origin)) return std::nullopt;
  const Layout keyed = keyed_columns(origin);
  if (find_column(keyed.actions, asked.name) != nullptr) return std::nullopt;
  const std::string prefix = host::group_prefix(role);
  for (const Group& group : keyed.groups) {
    const Column* column = find_column(keyed.actions, group.column);
    if (column != nullptr && group.role == role && prefix + group.name == asked.name)
      return group_pick(*column, group, asked);
  }
  for (const Column& column : keyed.actions) {
    const bool is_usual = is_among(column.name, usual_columns(role));
    const std::string start =
        is_usual && asked.name.starts_with(prefix) ? prefix : column.name + "/";
    if (!asked.name.starts_with(start)) continue;
    if (const auto place = place_of(column, asked.name.substr(start.size())))
      return Pick{column, {*place}};
  }
  return std::nullopt;
}

std::optional<Layout> joints_of(const Origin& origin, const RecipeOptions& options) {
  if (origin.record) {
    Layout layout = origin.record->layout;
    for (const Role role : host::kRoles) {
      for (const auto& name : asked_columns(options, role)) {
        if (find_pick(origin, role, {name, {}})) layout.columns(role).clear();
      }
    }
    return layout;
  }
  const std::vector<Column> declared = declared_columns(origin.dataset.info);
  if (declared.empty()) return std::nullopt;
  return declared_layout(origin.dataset.info, origin.dataset.modality,
                         {.actions = columns_among(declared, Role::kActions, options),
                          .state = columns_among(declared, Role::kState, options)});
}

}  // namespace stepform::formats
