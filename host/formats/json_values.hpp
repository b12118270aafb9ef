#pragma once

// Reading another tool's JSON, of which nothing is known before it is checked. What is missing or
// of the wrong type throws `ArgumentError`, naming the field.

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "host/recipe/fields.hpp"
#include "host/recipe/members.hpp"
#include "stepform/value.hpp"

namespace stepform::formats {

using host::member;
using host::required;

/// Whether a setting is on, as Python would judge it.
inline bool is_on(const Value& value) {
  if (const auto* text = value.as<std::string>()) return !text->empty();
  if (const auto* list = value.as<Value::List>()) return !list->empty();
  if (const auto* fields = value.as<Value::Fields>()) return !fields->empty();
  return !value.is_null() && host::number_in(value) != 0;
}

/// Empty if the field is missing or null.
inline std::vector<std::string> names_under(const Value& parent, std::string_view name) {
  std::vector<std::string> names;
  host::read_field(parent, name, names);
  return names;
}

inline const Value::Fields& fields_under(const Value& parent, std::string_view name) {
  static const Value::Fields none;
  const Value& value = member(parent, name);
  if (value.is_null()) return none;
  if (value.as<Value::Fields>() == nullptr) host::wrong_type(name, "have fields", value);
  return *value.as<Value::Fields>();
}

inline const Value::List& items_under(const Value& parent, std::string_view name) {
  static const Value::List none;
  const Value& value = member(parent, name);
  if (value.is_null()) return none;
  if (value.as<Value::List>() == nullptr) host::wrong_type(name, "be a list", value);
  return *value.as<Value::List>();
}

inline Value text(std::string words) { return {std::move(words)}; }

inline std::vector<std::string> field_names(const Value::Fields& fields) {
  std::vector<std::string> names;
  names.reserve(fields.size());
  for (const Value::Field& field : fields) names.push_back(field.name);
  return names;
}

inline bool has_field(const Value::Fields& fields, std::string_view name) {
  return std::ranges::find(fields, name, &Value::Field::name) != fields.end();
}

/// Replaces a field where it stands, or adds it at the end.
inline void set_field(Value::Fields& fields, const std::string& name, Value value) {
  const auto found = std::ranges::find(fields, name, &Value::Field::name);
  if (found == fields.end()) return fields.push_back({name, std::move(value)});
  found->value = std::move(value);
}

inline void set_fields(Value::Fields& fields, const Value::Fields& others) {
  for (const auto& [name, value] : others) set_field(fields, name, value);
}

template <class Items, class Item>
bool is_among(const Item& item, const Items& items) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

}  // namespace stepform::formats
