#include <algorithm>
#include <span>

#include "host/message.hpp"
#include "host/reader/column_choice.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

using ColumnNames = std::vector<std::string>;
using Available = std::vector<AvailableColumn>;
using ColumnKind = AvailableColumn::Kind;

bool is_among(const ColumnNames& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

/// Of one kind, or all.
ColumnNames names_in(const Available& available, std::optional<ColumnKind> kind = {}) {
  ColumnNames names;
  for (const AvailableColumn& column : available) {
    if (!kind || column.kind == kind) names.push_back(column.name);
  }
  return names;
}

/// Those of the file's layout, or else the first of the `usual` names that it has.
ColumnNames default_columns(const Available& available, ColumnKind of_layout,
                            std::span<const char* const> usual) {
  if (ColumnNames own = names_in(available, of_layout); !own.empty()) return own;
  ColumnNames field;
  for (const char* name : usual) {
    const auto found = std::ranges::find(available, name, &AvailableColumn::name);
    if (found == available.end() || found->kind == ColumnKind::kOtherField) continue;
    if (found->kind != ColumnKind::kNumericField) return {name};
    if (field.empty()) field.emplace_back(name);
  }
  return field;
}

ColumnNames default_state(const Available& available) {
  return default_columns(available, ColumnKind::kLayoutsState, kStateColumns);
}

/// Those that hold a role's groups of these `names`, in their order, or all its groups.
ColumnNames columns_of_groups(const WantedColumns& wanted, bool is_state,
                              const std::optional<ColumnNames>& names = {}) {
  ColumnNames columns;
  const auto add = [&](const std::string* name) {
    for (const GroupColumn& group : wanted.groups) {
      const bool is_meant = group.is_state == is_state && (name == nullptr || group.name == *name);
      if (is_meant && !is_among(columns, group.column)) columns.push_back(group.column);
    }
  };
  if (!names) add(nullptr);
  for (const std::string& name : names.value_or(ColumnNames{})) add(&name);
  return columns;
}

/// The state's groups that are named as those of these actions.
ColumnNames namesakes_of(const ColumnNames& actions, const WantedColumns& wanted) {
  ColumnNames names;
  for (const std::string& column : actions) {
    for (const GroupColumn& group : wanted.groups) {
      if (group.column == column) names.push_back(group.name);
    }
  }
  return columns_of_groups(wanted, true, names);
}

}  // namespace

ChosenColumns choose_columns(const Available& available, const WantedColumns& wanted,
                             const std::string& file) {
  std::optional<ColumnNames> actions = wanted.actions;
  std::optional<ColumnNames> state = wanted.state;
  if (!actions) {
    actions = default_columns(available, ColumnKind::kLayoutsAction, kActionColumns);
    if (actions->empty()) {
      actions = columns_of_groups(wanted, false);
      if (!state && !actions->empty()) state = columns_of_groups(wanted, true);
    }
    if (actions->empty()) actions.reset();  // `select_columns` says what is missing.
  }
  if (!state) {
    state = default_state(available);
    if (state->empty() && wanted.needs_state && actions) state = namesakes_of(*actions, wanted);
  }
  const ColumnNames names = names_in(available);
  const Columns found = select_columns(names, {.actions = actions, .state = state}, file);
  ChosenColumns chosen{found.actions, found.state, !wanted.actions, !wanted.state, file};
  for (const std::size_t usual : {0U, 1U}) {
    const char* other = kActionColumns.at(1 - usual);
    const bool is_usual = !wanted.actions && found.actions == ColumnNames{kActionColumns.at(usual)};
    if (is_usual && !is_among(names, other)) chosen.stand_in = other;
  }
  return chosen;
}

Columns match_columns(const Available& available, const ChosenColumns& chosen,
                      const std::string& file) {
  const ColumnNames names = names_in(available);
  const bool stands_in = !chosen.stand_in.empty() && !chosen.actions.empty() &&
                         !is_among(names, chosen.actions[0]) && is_among(names, chosen.stand_in);
  const ColumnNames actions = stands_in ? ColumnNames{chosen.stand_in} : chosen.actions;
  for (const bool is_state : {false, true}) {
    if (!(is_state ? chosen.state_is_default : chosen.actions_are_default)) continue;
    const auto require = [&](const ColumnNames& all, const ColumnNames& among,
                             const std::string& lacking, const std::string& having) {
      for (const std::string& column : all) {
        if (is_among(among, column)) continue;
        fail<DataError>(lacking, is_state ? ": a state" : ": an action",
                        " column is missing: there is no column '", column, "', which ", having,
                        " has. The same columns are read of every file: name them with ",
                        option(is_state ? "state" : "actions"));
      }
    };
    const ColumnNames& own = is_state ? chosen.state : actions;
    require(own, names, file, chosen.chosen_in);
    if (!is_state)
      require(names_in(available, ColumnKind::kLayoutsAction), own, chosen.chosen_in, file);
    if (is_state && own.empty()) require(default_state(available), own, chosen.chosen_in, file);
  }
  return select_columns(names, {.actions = actions, .state = chosen.state}, file);
}

}  // namespace stepform::host
