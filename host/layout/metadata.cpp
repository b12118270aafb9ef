#include <algorithm>
#include <cmath>

#include "host/layout/metadata.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "host/recipe/members.hpp"
#include "host/spelling.hpp"
#include "stepform/reader.hpp"

namespace stepform {
namespace {

using host::fail;
using host::member;

/// None if it holds something else.
const Value::Fields& members(const Value& value) {
  static const Value::Fields none;
  const auto* fields = value.as<Value::Fields>();
  return fields == nullptr ? none : *fields;
}

/// Empty if it holds something else.
std::string text_in(const Value& value) {
  return value.as<std::string>() == nullptr ? "" : *value.as<std::string>();
}

bool is_integer(const Value& value) { return value.as<std::int64_t>() != nullptr; }

/// LeRobot has names as a list, a list in a list, under a key such as "motors", or as keys that
/// hold their places.
void add_names(const Value& value, std::vector<std::string>& names) {
  if (const auto* name = value.as<std::string>()) return names.push_back(*name);
  if (const auto* list = value.as<Value::List>()) {
    for (const Value& item : *list) add_names(item, names);
  } else if (std::ranges::all_of(members(value), is_integer, &Value::Field::value)) {
    std::multimap<std::int64_t, std::string> by_place;
    for (const auto& [name, place] : members(value)) {
      by_place.emplace(*place.as<std::int64_t>(), name);
    }
    for (const auto& [place, name] : by_place) names.push_back(name);
  } else {
    for (const auto& field : members(value)) add_names(field.value, names);
  }
}

std::optional<Feature> feature_in(const Value& declared) {
  const auto* dtype = member(declared, "dtype").as<std::string>();
  const auto* shape = member(declared, "shape").as<Value::List>();
  const auto is_nested = [](const Value& size) {
    return size.as<Value::List>() != nullptr || size.as<Value::Fields>() != nullptr;
  };
  if (dtype == nullptr || shape == nullptr || std::ranges::any_of(*shape, is_nested)) return {};
  return Feature{*dtype, *shape};
}

Column described(Column column, const Value& declared) {
  column.dimension_names.clear();
  add_names(member(declared, "names"), column.dimension_names);
  if (std::ssize(column.dimension_names) != column.width()) column.dimension_names.clear();
  column.feature = feature_in(declared);
  return column;
}

Group group_in(Role role, const Value::Field& entry, const std::string& dataset) {
  const std::string place = dataset + "/meta/modality.json: group '" + entry.name + "'";
  const auto* start = member(entry.value, "start").as<std::int64_t>();
  const auto* end = member(entry.value, "end").as<std::int64_t>();
  if (start == nullptr || end == nullptr) fail<DataError>(place, " needs a whole start and end");
  if (!(0 <= *start && *start < *end && *end <= kMaxWidth)) {
    fail<DataError>(place, " cannot run from ", *start, " to ", *end);
  }
  const Value& key = member(entry.value, "original_key");
  std::string column = key.is_null() || key.as<std::string>() ? text_in(key) : to_string(key);
  if (column.empty()) column = role == Role::kActions ? kActionColumns[0] : kStateColumns[0];
  const Value& rotation = member(entry.value, "rotation_type");
  const bool* absolute = member(entry.value, "absolute").as<bool>();
  return {.role = role,
          .name = entry.name,
          .column = column,
          .start = *start,
          .end = *end,
          .is_pose = !text_in(rotation).empty() || host::number_in(rotation).value_or(0) != 0,
          .is_absolute = absolute == nullptr || *absolute};
}

}  // namespace

std::vector<Column> declared_columns(const Value& info) {
  std::vector<Column> columns;
  for (const auto& [name, declared] : members(member(info, "features"))) {
    const auto* shape = member(declared, "shape").as<Value::List>();
    if (shape == nullptr || !std::ranges::all_of(*shape, is_integer)) continue;
    Column column{name, {}};
    for (const Value& size : *shape) column.shape.push_back(*size.as<std::int64_t>());
    columns.push_back(described(std::move(column), declared));
  }
  return columns;
}

Column declared_column(const Value& info, Column stored) {
  const Value& declared = member(member(info, "features"), stored.name);
  return described(std::move(stored), declared);
}

std::vector<Group> declared_groups(const Value& modality, const std::string& dataset) {
  const auto* actions = member(modality, "action").as<Value::Fields>();
  const auto* state = member(modality, "state").as<Value::Fields>();
  if (actions == nullptr || state == nullptr) {
    fail<DataError>(dataset, " has no meta/modality.json with 'action' and 'state' groups");
  }
  std::vector<Group> groups;
  for (const auto& entry : *actions) groups.push_back(group_in(Role::kActions, entry, dataset));
  for (const auto& entry : *state) groups.push_back(group_in(Role::kState, entry, dataset));
  return groups;
}

Layout declared_layout(const Value& info, const Value& modality, const Layout& stored) {
  const Layout own = host::Metadata("", info, modality).describing(stored);
  return {.actions = own.actions, .state = own.state, .groups = own.groups};
}

namespace host {

Metadata::Metadata(std::string name, Value info, const Value& modality, std::string problem)
    : name_(std::move(name)), info_(std::move(info)), groups_problem_(std::move(problem)) {
  try {
    if (groups_problem_.empty()) groups_ = declared_groups(modality, name_);
  } catch (const DataError& error) {
    groups_problem_ = error.what();
  }
}

std::optional<double> Metadata::fps() const {
  const std::optional<double> rate = number_in(member(info_, "fps"));
  return rate > 0 && rate < HUGE_VAL ? rate : std::nullopt;
}

std::vector<std::string> Metadata::pictures() const {
  std::vector<std::string> names;
  for (const auto& [column, declared] : members(member(info_, "features"))) {
    const std::string dtype = text_in(member(declared, "dtype"));
    if (dtype == "image" || dtype == "video") names.push_back(column);
  }
  return names;
}

Layout Metadata::describing(const Layout& stored) const {
  Layout layout{stored.actions, stored.state, stored.available, groups_, groups_problem_, fps()};
  layout.fps_is_integer = layout.fps && is_integer(member(info_, "fps"));
  for (const Role role : kRoles) {
    for (Column& column : layout.columns(role)) column = declared_column(info_, column);
  }
  return layout;
}

void Metadata::check_frames(std::int64_t held, const std::vector<std::string>& accept) const {
  const Value& listed = member(info_, "total_frames");
  const double count = number_in(listed).value_or(0);
  if (count == 0 || count == static_cast<double>(held)) return;
  refuse(
      "incomplete",
      message(name_, ": meta/info.json lists ", to_string(listed), " frames, but the files hold ",
              held, ": fetch the files that are missing, or name the episodes to read with ",
              option("episodes")),
      accept);
}

}  // namespace host
}  // namespace stepform
