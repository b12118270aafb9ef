#include <algorithm>
#include <set>

#include "host/layout/joints.hpp"
#include "host/layout/picks.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/reader.hpp"

namespace stepform::host {
namespace {

/// The place of each dimension that has a name of its own, as "COLUMN/NAME".
NamedSpans single_dimensions(Role role, const Column& column) {
  std::vector<std::string> starts{column.name + "/"};
  const auto& usual = role == Role::kActions ? kActionColumns : kStateColumns;
  if (std::ranges::count(usual, column.name) > 0 && starts[0] != group_prefix(role)) {
    starts.push_back(group_prefix(role));
  }
  const std::vector<std::string>& names = column.dimension_names;
  const std::multiset<std::string> all(names.begin(), names.end());
  NamedSpans dimensions;
  for (const std::string& start : starts) {
    for (std::int64_t d = 0; d < std::ssize(names); ++d) {
      if (all.count(names[d]) == 1) dimensions.emplace_back(start + names[d], Span{d, d + 1});
    }
  }
  return dimensions;
}

/// Up to its first '/', and with it. Empty if it has none.
std::string start_of(const std::string& name) { return name.substr(0, name.find('/') + 1); }

/// The names that a role may ask for in one dataset.
struct Offered {
  std::map<std::string, std::string> column_of;  ///< Of each dimension, group and column.
  std::vector<std::string> parts;                ///< The dimensions and the groups, in order.
  std::set<std::string> groups;
  std::set<std::string> columns;
};

Offered offered_to(Role role, const std::vector<Column>& declared,
                   const std::vector<Group>& groups) {
  Offered offered;
  const auto add_part = [&](const std::string& name, const std::string& column) {
    if (offered.column_of.insert_or_assign(name, column).second) offered.parts.push_back(name);
  };
  for (const Column& column : declared) {
    for (const auto& [name, span] : single_dimensions(role, column)) add_part(name, column.name);
  }
  for (const Group& group : groups) {
    if (group.role != role) continue;
    add_part(group_prefix(role) + group.name, group.column);
    offered.groups.insert(group_prefix(role) + group.name);
  }
  for (const Column& column : declared) {
    offered.column_of[column.name] = column.name;
    offered.columns.insert(column.name);
  }
  return offered;
}

/// Where each name lies among a role's stored dimensions. A column outranks a group of its name,
/// and that a dimension.
std::map<std::string, Span> places_of_names(const Layout& stored, Role role) {
  std::map<std::string, Span> spans;
  for (const auto& [group, span] : stored.group_spans(role)) {
    spans[group_prefix(role) + group.name] = span;
  }
  for (const auto& [column, span] : stored.column_spans(role)) {
    for (const auto& [name, own] : single_dimensions(role, column)) {
      spans.emplace(name, Span{span.start + own.start, span.start + own.stop});
    }
    spans[column.name] = span;
  }
  return spans;
}

}  // namespace

bool names_groups(const ColumnSpec& columns) {
  for (const Role role : kRoles) {
    for (const std::string& name : columns.of(role).value_or(std::vector<std::string>{})) {
      if (!name.starts_with(group_prefix(role))) return false;
    }
  }
  return columns.actions && !columns.actions->empty();
}

Layout layout_of_groups(std::vector<Column> actions, std::vector<Column> state) {
  Layout layout{.actions = std::move(actions), .state = std::move(state), .groups_problem = ""};
  for (const Role role : kRoles) {
    const std::string prefix = group_prefix(role);
    for (const Column& column : layout.columns(role)) {
      const std::string name =
          column.name.substr(column.name.starts_with(prefix) ? prefix.size() : 0);
      layout.groups.push_back({role, name, column.name, 0, column.width()});
    }
  }
  return layout;
}

bool is_of_groups(const Layout& layout) {
  return !layout.groups.empty() && layout.available.empty() && names_groups(layout.names());
}

Picks::Picks(const ColumnSpec& asked, const std::vector<Column>& declared,
             const std::vector<Group>& groups)
    : columns_(asked) {
  const auto is_in_such_a_column = [](const Group& group) {
    return group.column.starts_with(group_prefix(Role::kActions)) ||
           group.column.starts_with(group_prefix(Role::kState));
  };
  if (std::ranges::any_of(groups, is_in_such_a_column)) return;  // Then the names are columns'.
  are_groups_ = !groups.empty() && names_groups(asked);
  for (const Role role : kRoles) {
    if (asked.of(role)) pick(role, declared, groups);
  }
  are_groups_ = are_groups_ && !empty();
  if (!are_groups_ || columns_.state) return;
  // The whole state, as groups too, so that each is paired with the action of its name.
  std::vector<std::string>& state = columns_.state.emplace();
  for (const Group& group : groups) {
    if (group.role == Role::kState) state.push_back(group_prefix(group.role) + group.name);
  }
  pick(Role::kState, declared, groups);
}

void Picks::pick(Role role, const std::vector<Column>& declared, const std::vector<Group>& groups) {
  const std::vector<std::string> names = *columns_.of(role);
  const Offered offered = offered_to(role, declared, groups);
  const auto unknown = std::ranges::find_if(
      names, [&](const std::string& name) { return !offered.column_of.contains(name); });
  if (are_groups_ && unknown != names.end() && offered.parts.size() == offered.groups.size()) {
    std::vector<std::string> known;
    known.reserve(groups.size());
    for (const Group& group : groups) known.push_back(group_prefix(group.role) + group.name);
    fail<DataError>("meta/modality.json has no group '", *unknown, "'; it has ", joined(known));
  }

  std::set<std::string> starts;
  for (const std::string& part : offered.parts) starts.insert(start_of(part));
  const auto is_spelled_as_part = [&](const std::string& name) {
    return starts.contains(start_of(name)) && !offered.columns.contains(name);
  };
  if (std::ranges::none_of(names, is_spelled_as_part)) return;
  if (unknown != names.end()) {
    std::vector<std::string> known = offered.parts;
    std::erase_if(known, [&](const auto& name) { return !name.starts_with(group_prefix(role)); });
    fail<DataError>("the metadata has no group '", *unknown, "', and no such dimension; it has ",
                    joined(known));
  }

  names_[role] = names;
  std::vector<std::string>& read = columns_.of(role).emplace();
  for (const std::string& name : names) {
    are_groups_ = are_groups_ && offered.groups.contains(name);
    const std::string& column = offered.column_of.at(name);
    if (std::ranges::count(read, column) == 0) read.push_back(column);
  }
}

Reordered Picks::of(const Layout& stored, const std::string& dataset) const {
  if (empty()) return {stored};
  Layout picked{stored.actions, stored.state};
  Orders places;
  for (const auto& [role, names] : names_) {
    const std::map<std::string, Span> spans = places_of_names(stored, role);
    const std::vector<std::string> declared = stored.declared_names(role);
    picked.columns(role).clear();
    for (const std::string& name : names) {
      if (!spans.contains(name)) {
        fail<DataError>(dataset, are_groups_ ? "/meta/modality.json: group '" : ": dimension '",
                        name.substr(start_of(name).size()),
                        "' is missing, or ends past its column");
      }
      const Span span = spans.at(name);
      std::vector<std::string> own(declared.begin() + span.start, declared.begin() + span.stop);
      if (std::ranges::count(own, "") > 0) own.clear();
      picked.columns(role).push_back({name, {span.size()}, std::move(own)});
      for (std::int64_t d = span.start; d < span.stop; ++d) places[role].push_back(d);
    }
  }
  picked.groups_problem = kPickedByName;
  if (are_groups_) picked = layout_of_groups(picked.actions, picked.state);
  picked.fps = stored.fps;
  picked.fps_is_integer = stored.fps_is_integer;
  return {std::move(picked), std::move(places)};
}

}  // namespace stepform::host
