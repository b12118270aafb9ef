#pragma once

// Joint groups and single dimensions in the place of columns. A model takes some of a dataset's
// groups, in an order of its own, and naming them as columns, such as "action/left_arm", says
// which.

#include <map>
#include <string>
#include <vector>

#include "stepform/layout.hpp"

namespace stepform::host {

/// What the name of a group begins with, where it stands for a column.
inline std::string group_prefix(Role role) { return role == Role::kActions ? "action/" : "state/"; }

/// The `groups_problem` of a layout that has single dimensions as columns.
inline constexpr const char* kPickedByName = "its dimensions are picked by name";

/// Whether there are actions, and every name is spelled as a group's.
STEPFORM_API bool names_groups(const ColumnSpec& columns);

/// The layout in which each of these columns is one whole group.
STEPFORM_API Layout layout_of_groups(std::vector<Column> actions, std::vector<Column> state);

/// Whether `layout_of_groups` made it. Stored columns may have such names too.
STEPFORM_API bool is_of_groups(const Layout& layout);

/// What the `asked` names stand for, in a dataset that declares these columns and groups.
class Picks {
 public:
  /// Throws `DataError` for a name that is spelled as a group or a dimension, and is none.
  Picks(const ColumnSpec& asked, const std::vector<Column>& declared,
        const std::vector<Group>& groups);

  /// Whether only whole columns are asked for.
  bool empty() const { return names_.empty(); }
  /// Those to read.
  const ColumnSpec& columns() const { return columns_; }
  /// The layout in which each name is a column, and the stored dimensions that they are.
  Reordered of(const Layout& stored, const std::string& dataset) const;

 private:
  void pick(Role role, const std::vector<Column>& declared, const std::vector<Group>& groups);

  ColumnSpec columns_;
  std::map<Role, std::vector<std::string>> names_;  ///< Of the roles that are not whole columns.
  bool are_groups_ = false;
};

}  // namespace stepform::host
