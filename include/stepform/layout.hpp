#pragma once

// A dataset's columns, joint names, groups and rate, and the rule that matches joints by name.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "stepform/export.hpp"
#include "stepform/recipe.hpp"
#include "stepform/value.hpp"

namespace stepform {

/// The dimensions from `start` up to, but not with, `stop`.
struct Span {
  std::int64_t start = 0;
  std::int64_t stop = 0;

  std::int64_t size() const { return stop - start; }
  bool contains(std::int64_t dimension) const { return dimension >= start && dimension < stop; }
  bool operator==(const Span& other) const { return start == other.start && stop == other.stop; }
  bool operator!=(const Span& other) const { return !(*this == other); }
};

/// The names of the columns to read. Unset is the data's default, and an empty `state` reads none.
struct ColumnSpec {
  std::optional<std::vector<std::string>> actions{};
  std::optional<std::vector<std::string>> state{};

  auto& of(Role role) { return role == Role::kActions ? actions : state; }
  const auto& of(Role role) const { return role == Role::kActions ? actions : state; }
  bool operator==(const ColumnSpec& other) const {
    return actions == other.actions && state == other.state;
  }
};

/// A column as meta/info.json declares it, which need not be how it is stored.
struct Feature {
  std::string dtype;
  Value::List shape;
};

struct STEPFORM_API Column {
  std::string name;
  std::vector<std::int64_t> shape;             ///< Of one row. A scalar's is `{1}`.
  std::vector<std::string> dimension_names{};  ///< One for each value, or none.
  std::optional<Feature> feature{};

  std::int64_t width() const;
};

/// A group of joints, from meta/modality.json: values `start` to `end` of a column.
struct Group {
  Role role = Role::kActions;
  std::string name;
  std::string column;
  std::int64_t start = 0;
  std::int64_t end = 0;
  bool is_pose = false;  ///< Whether it has a `rotation_type`.
  bool is_absolute = true;
};

/// What a dataset says of itself. Episodes that were given as arrays have an empty one.
struct STEPFORM_API Layout {
  std::vector<Column> actions{};
  std::vector<Column> state{};
  std::vector<std::string> available{};  ///< Every column of the data, read or not.
  std::vector<Group> groups{};
  std::string groups_problem = "the data has no meta/modality.json";  ///< Why there are none.
  std::optional<double> fps{};
  std::vector<double> pooled_fps{};  ///< In place of `fps`, if pooled datasets differ in it.
  bool fps_is_measured = false;      ///< Whether only timestamps tell it.
  bool fps_is_integer = false;       ///< Whether it was declared as 30, and not as 30.0.

  /// From and to the "layout" of a recipe's file. Throws `ArgumentError`, naming the field.
  static Layout from_value(const Value& value);
  Value to_value() const;

  std::vector<Column>& columns(Role role) { return role == Role::kActions ? actions : state; }
  const std::vector<Column>& columns(Role role) const {
    return role == Role::kActions ? actions : state;
  }
  /// Both are unset in an empty layout.
  ColumnSpec names() const;
  std::int64_t width(Role role) const;

  /// Each column, with the dimensions that it becomes.
  std::vector<std::pair<Column, Span>> column_spans(Role role) const;
  /// The same for each group that lies in a column that is read.
  std::vector<std::pair<Group, Span>> group_spans(Role role) const;

  /// What meta/info.json calls each dimension: "" where it says nothing.
  std::vector<std::string> declared_names(Role role) const;
  /// What a report calls each of `count` dimensions, which `prepare` may have changed.
  std::vector<std::string> labels(Role role, std::int64_t count) const;
  /// The same for the model's dimensions.
  std::vector<std::string> model_labels(Role role, std::int64_t count,
                                        const RecipeOptions& options) const;
  /// With the action columns as poses leave them: flat, and maybe of another width.
  Layout for_model(const RecipeOptions& options) const;

  /// For each action dimension that has one, the state dimension of the same joint.
  std::map<std::int64_t, std::int64_t> namesakes() const;

  /// Each `fps` that its datasets declare.
  std::vector<double> rates() const { return fps ? std::vector{*fps} : pooled_fps; }
  /// Once it is resampled, if there is such a rate.
  Layout at_rate(std::optional<double> rate) const;
};

/// Every column that a meta/info.json gives a shape, with its dimensions' names.
STEPFORM_API std::vector<Column> declared_columns(const Value& info);

/// The `stored` column, with what a meta/info.json says of it.
STEPFORM_API Column declared_column(const Value& info, Column stored);

/// Those of a meta/modality.json. Throws `DataError`, naming `dataset`, if they are missing or bad.
STEPFORM_API std::vector<Group> declared_groups(const Value& modality, const std::string& dataset);

/// The `stored` columns, with the joint names and any groups that those two files give them.
STEPFORM_API Layout declared_layout(const Value& info, const Value& modality, const Layout& stored);

/// The options with places for their names. Throws `ArgumentError` for what does not fit the
/// columns. `is_prepared` says that a function may move the dimensions after they are read.
STEPFORM_API RecipeOptions with_flags(const Layout& layout, RecipeOptions options,
                                      bool is_prepared = false);

/// As `with_flags`, with each action relative to its namesake, unless another column is given.
STEPFORM_API RecipeOptions paired(const Layout& layout, RecipeOptions options,
                                  bool is_prepared = false);

/// For each role whose joints must move, the stored dimension that belongs in each place.
using Orders = std::map<Role, std::vector<std::int64_t>>;

struct Reordered {
  Layout layout;
  Orders orders{};
};

/// The layout of the data `name`, with its joints in the order of `like`.
///
/// Throws `DataError` for other joints, and as `check_rates` does. A role of another width is left
/// as it is: `prepare` may mend that, and else the width is refused where the data is used.
STEPFORM_API Reordered conformed(Layout layout, const Layout& like, const RecipeOptions& options,
                                 const std::string& name,
                                 const std::string& like_name = "the recipe");

/// Throws `DataError` for more than one rate, where there are several steps, or increments.
STEPFORM_API void check_rates(const Layout& layout, const Layout& like,
                              const RecipeOptions& options, const std::string& name,
                              const std::string& like_name);

/// The first layout, with the joint names, groups and rates that only the other declares.
STEPFORM_API Layout merged(Layout first, const Layout& other);

}  // namespace stepform
