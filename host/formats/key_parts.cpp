#include <algorithm>

#include "host/formats/json_values.hpp"
#include "host/formats/key_joints.hpp"
#include "host/formats/key_parts.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/spelling.hpp"
#include "stepform/reader.hpp"

namespace stepform::formats {
namespace {

using host::message;
using host::option;

std::vector<std::string> column_names(Role role, const Layout& layout,
                                      const RecipeOptions& options) {
  std::vector<std::string> names;
  for (const Column& column : layout.columns(role)) names.push_back(column.name);
  if (names.empty()) names = options.track(role).columns.value_or(names);
  if (names.empty()) names = {role == Role::kActions ? kActionColumns[0] : kStateColumns[0]};
  return names;
}

/// A column's own key. Its other name stands in only if the data has no column of that name.
const Key* column_key(const KeyedStats& stored, const std::string& column, const Layout& layout) {
  if (const Key* own = stored.find(column)) return own;
  for (const auto& names : {kActionColumns, kStateColumns}) {
    if (!is_among(column, names)) continue;
    const char* other = names[column == names[0] ? 1 : 0];
    if (!is_among(other, layout.available)) return stored.find(other);
  }
  return nullptr;
}

/// Statistics that lie beside others must have their column's width, but for zero padding.
NormStats of_column_width(const KeyedStats& stored, const std::string& key, const NormStats& stats,
                          std::int64_t width) {
  for (const auto& [name, field] : stats) {
    const bool has_rank = field.shape().rank() == (is_per_timestamp(name) ? 2 : 1);
    if (is_count(name) || (has_rank && width_of(field) >= width && !reaches_past(field, width)))
      continue;
    host::fail<DataError>(stored.origin.name, ": key '", key, "': ", name, " has shape ",
                          field.shape(), ", but the data has width ", width, " there");
  }
  return narrowed(stats, width);
}

bool is_matrix(const Column* column) { return column != nullptr && column->shape.size() > 1; }

/// A column's key. Fields in a matrix's own shape, and bare numbers, become rows of dimensions.
Part column_part(const KeyedStats& stored, const Key& key, const Column* column) {
  Part part{key.name, stored.origin.format.has_groups ? only_pooled(key.stats) : key.stats};
  part.is_as_given = part.stats.size() == key.stats.size();
  for (auto& [name, field] : part.stats) {
    const Dims shape = field.shape();
    const int lead = is_per_timestamp(name) ? 1 : 0;
    if (is_count(name) || shape.rank() < lead) continue;
    const std::span row(shape.begin() + lead, shape.end());
    if (!row.empty() && !(is_matrix(column) && std::ranges::equal(row, column->shape))) continue;
    const std::int64_t width = row.empty() ? 1 : column->width();
    field = reshaped(field, lead == 0 ? Dims{width} : Dims{shape[0], width});
    part.is_as_given = false;
  }
  return part;
}

/// Whether its fields are as wide as one row of a matrix column, as trainers store them.
bool pools_rows(const Part& part, const Column* column) {
  const auto is_of_a_row = [&](const auto& field) {
    return is_count(field.first) || width_of(field.second) == column->shape.back();
  };
  return is_matrix(column) && width_of(part.stats) > 0 &&
         std::ranges::all_of(part.stats, is_of_a_row);
}

/// For a "column" that is a dimension or a joint group of a stored one.
std::optional<Part> picked_part(const KeyedStats& stored, Role role, const Column& asked) {
  const std::optional<Pick> pick = find_pick(stored.origin, role, asked);
  const Key* key = pick ? stored.find(pick->column.name) : nullptr;
  if (key == nullptr || std::ssize(pick->dimensions) != asked.width()) return std::nullopt;
  const NormStats whole = column_part(stored, *key, &pick->column).stats;
  const NormStats stats = of_column_width(stored, key->name, whole, pick->column.width());
  return Part{key->name, of_dimensions(stats, pick->dimensions)};
}

/// Gives each column's part its dimensions. There are no `columns` if only their names are known.
void lay_side_by_side(const KeyedStats& stored, Parts& parts, const std::vector<Column>& columns) {
  std::int64_t first = 0;
  for (std::size_t place = 0; place < parts.size(); ++place) {
    Part& part = parts[place];
    const Column* column = columns.empty() ? nullptr : &columns[place];
    const bool is_pooled = pools_rows(part, column);
    if (parts.size() == 1 && !is_pooled) return;
    const std::int64_t width = column != nullptr ? column->width() : width_of(part.stats);
    const std::int64_t row = is_pooled ? column->shape.back() : width;
    if (!is_pooled) part.stats = of_column_width(stored, part.key, part.stats, width);
    for (const std::int64_t end = first + width; first < end; first += row)
      part.rows.push_back(dimensions_from(first, first + row));
    part.is_as_given = false;
  }
}

bool are_same_stats(const NormStats& first, const NormStats& second) {
  return std::ranges::equal(first, second, [](const auto& one, const auto& other) {
    return one.first == other.first && have_same_numbers(one.second, other.second);
  });
}

/// No checksum covers the parts in a recipe's file.
void check_recorded_parts(const Origin& origin, Role role, const Parts& parts) {
  bool are_sound = !parts.empty();
  for (const Part& part : parts) {
    for (const std::vector<std::int64_t>& row : part.rows)
      are_sound = are_sound && !row.empty() && std::ranges::min(row) >= 0;
  }
  if (are_sound) return;
  host::fail<DataError>(origin.name, ": this recipe is damaged: the 'parts' of the ",
                        host::name_of(role), " are not of its dimensions");
}

/// The recorded parts no longer hold once the user has put other statistics in their place.
Parts parts_of_role_key(const KeyedStats& stored, Role role, const Key& key) {
  const Origin& origin = stored.origin;
  if (const auto recorded = stored.parts.find(role); recorded != stored.parts.end()) {
    const Parts& parts = recorded->second;
    check_recorded_parts(origin, role, parts);
    if (stored.is_of_recipe) return parts;
    if (origin.record && !parts.at(0).rows.empty() &&
        are_same_stats(joined(parts, origin.record->options),
                       narrowed(key.stats, origin.record->widths.at(role)))) {
      return parts;
    }
  }
  return {{.key = key.name, .stats = key.stats, .is_as_given = true}};
}

Part group_part(const KeyedStats& stored, const host::RelativeGroup& group) {
  const Key* key = stored.find(host::kRelativePrefix + group.name);
  if (key == nullptr) key = stored.find(group.name);
  const NormStats stats = key == nullptr ? NormStats{} : only_per_timestamp(key->stats);
  if (stats.empty()) {
    const char* place = stored.origin.is_checkpoint ? "the checkpoint has no relative"
                                                    : "no relative_stats.json has";
    refuse_keys(stored, message(group.rotation ? option("pose", "relative") : option("delta"),
                                " makes group '", group.name, "' relative, but ", place,
                                " statistics for it"));
  }
  return {.key = group.name,
          .stats = of_column_width(stored, group.name, stats, group.actions.size()),
          .rows = {dimensions_from(group.actions.start, group.actions.stop)},
          .is_relative = true};
}

}  // namespace

void refuse_keys(const KeyedStats& stored, const std::string& problem) {
  std::vector<std::string> names;
  names.reserve(stored.keys.size());
  for (const Key& key : stored.keys) names.push_back(key.name);
  host::fail<DataError>(stored.origin.name, ": ", problem, "; the keys are ",
                        names.empty() ? "none" : host::joined(names));
}

const Key* role_key(const KeyedStats& stored, Role role, const Layout& layout,
                    const RecipeOptions& options) {
  if (stored.origin.role_keys.contains(role)) {
    if (const Key* key = stored.find(stored.origin.role_keys.at(role))) return key;
  }
  const Key* key = stored.find(host::name_of(role));
  if (key == nullptr || key->is_column) return nullptr;
  const auto has_key = [&](const std::string& column) { return stored.find(column) != nullptr; };
  const bool is_a_column = is_among(key->name, layout.available) &&
                           std::ranges::all_of(column_names(role, layout, options), has_key);
  return is_a_column ? nullptr : key;
}

Parts role_parts(const KeyedStats& stored, Role role, const Layout& layout,
                 const RecipeOptions& options) {
  if (const Key* own = role_key(stored, role, layout, options))
    return parts_of_role_key(stored, role, *own);
  const std::vector<Column>& columns = layout.columns(role);
  const std::vector<std::string> names = column_names(role, layout, options);
  Parts parts;
  for (const std::string& name : names) {
    const Column* column = columns.empty() ? nullptr : &columns[parts.size()];
    if (const Key* key = column_key(stored, name, layout)) {
      parts.push_back(column_part(stored, *key, column));
    } else if (auto picked = column ? picked_part(stored, role, *column) : std::nullopt) {
      parts.push_back(*std::move(picked));
    } else if (host::modes_of(options.track(role)).empty()) {
      return {{host::joined(names)}};  // What is not normalized needs no statistics.
    } else {
      refuse_keys(stored,
                  message("there is no key for column '", name, "' of the ", host::name_of(role)));
    }
  }
  lay_side_by_side(stored, parts, columns);
  return parts;
}

Parts with_group_keys(const KeyedStats& stored, const Parts& pooled,
                      const std::vector<host::RelativeGroup>& groups, std::int64_t width) {
  Parts parts;
  std::set<std::int64_t> taken;
  const auto add = [&](const Part& part) {
    for (Part& left : remainder_of(part, taken)) parts.push_back(std::move(left));
  };
  for (const host::RelativeGroup& group : groups) {
    const Part part = group_part(stored, group);
    add(part);
    taken.insert(part.rows[0].begin(), part.rows[0].end());
  }
  for (const Part& part : pooled) {
    add(!part.rows.empty() ? part
                           : Part{part.key,
                                  of_column_width(stored, part.key, part.stats, width),
                                  {dimensions_from(0, width)},
                                  part.counts_frames});
  }
  return parts;
}

Part of_changed_state(const KeyedStats& stored, const Parts& parts, const Layout& layout,
                      const RecipeOptions& options) {
  std::vector<std::string> keys(parts.size());
  std::ranges::transform(parts, keys.begin(), &Part::key);
  const Delta& changes = options.parts(Role::kState);
  Part whole{host::joined(keys), joined(parts, options)};
  if (pools_history(changes)) {
    const bool has_items = !changes.poses.empty() || !changes.angles.empty();
    refuse("unknown_statistics",
           message(stored.origin.name, ": nothing says that key '", whole.key, "' was made with ",
                   option(has_items ? "state_relative" : "state_delta"), ": fit again"),
           options.accept);
    whole.is_as_given = parts.front().is_as_given && parts.front().rows.empty();
    return whole;
  }
  const std::int64_t width =
      layout.state.empty() ? width_of(whole.stats) : layout.width(Role::kState);
  whole.stats = of_dimensions(of_column_width(stored, whole.key, whole.stats, width),
                              stored_columns(changes, width));
  return whole;
}

}  // namespace stepform::formats
