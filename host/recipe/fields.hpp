#pragma once

// A field of each C++ type, read from a `Value` and written to one. `name` is for errors.

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "host/message.hpp"
#include "host/tokens/either.hpp"
#include "stepform/recipe.hpp"

namespace stepform::host {

/// A `state_clip` that bounds nothing, whatever the actions' `clip` is.
inline constexpr double kNoClip = std::numeric_limits<double>::max();

STEPFORM_API std::optional<double> number_in(const Value& value);
/// From an array, a number, or rows of equally many numbers.
STEPFORM_API std::optional<Array> array_in(const Value& value);

/// The names of an enumeration's values, in their order.
constexpr auto names_of(Scaling /*tag*/) {
  return std::array{"mean_std", "quantile", "min_max", "identity"};
}
constexpr auto names_of(Convention /*tag*/) {
  return std::array{"openpi", "lerobot", "gr00t", "openvla", "gr00t_n15"};
}
constexpr auto names_of(Edge /*tag*/) { return std::array{"repeat", "drop", "mask"}; }
constexpr auto names_of(PoseFrame /*tag*/) {
  return std::array{"body", "world", "mixed", "absolute"};
}

template <class T>
concept Choice = requires(T value) { names_of(value); };

template <class Names>
std::string joined(const Names& names) {
  std::string text;
  for (const auto& name : names) (text += text.empty() ? "" : ", ") += name;
  return text;
}

[[noreturn]] inline void wrong_type(std::string_view name, const char* wanted, const Value& value) {
  fail<DTypeError>(name, " must ", wanted, ", not ", to_string(value));
}

inline void read(const Value& value, std::string_view name, std::int64_t& field) {
  if (value.as<std::int64_t>() == nullptr) wrong_type(name, "be an integer", value);
  field = *value.as<std::int64_t>();
}

inline void read(const Value& value, std::string_view name, double& field) {
  const std::optional<double> number = number_in(value);
  if (!number) wrong_type(name, "be a number", value);
  field = *number;
}

inline void read(const Value& value, std::string_view name, bool& field) {
  const std::optional<double> number = value.is_null() ? 0 : number_in(value);
  if (!number) wrong_type(name, "be True or False", value);
  field = *number != 0;
}

inline void read(const Value& value, std::string_view name, std::string& field) {
  if (value.as<std::string>() == nullptr) wrong_type(name, "be text", value);
  field = *value.as<std::string>();
}

inline void read(const Value& value, std::string_view name, Rotation& field) {
  std::string form;
  read(value, name, form);
  field = parse_rotation(form);
}

template <Choice T>
void read(const Value& value, std::string_view name, T& field) {
  const auto names = names_of(T{});
  const auto* given = value.as<std::string>();
  const auto found = given == nullptr ? names.end() : std::find(names.begin(), names.end(), *given);
  if (found == names.end()) {
    fail(name, " must be one of ", joined(names), ", not ", to_string(value));
  }
  field = static_cast<T>(found - names.begin());
}

/// A null is no items. Integers are no flags: [0, 1] could be two, or the first two dimensions.
template <class T>
void read(const Value& value, std::string_view name, std::vector<T>& field) {
  constexpr const char* kWanted = std::is_same_v<T, bool>           ? "be one boolean per dimension"
                                  : std::is_same_v<T, std::int64_t> ? "hold integers"
                                                                    : "be named with text";
  field.clear();
  if constexpr (std::is_same_v<T, std::string>) {
    if (const auto* one = value.as<T>()) return field.push_back(*one);
  }
  if (value.is_null()) return;
  const auto* list = value.as<Value::List>();
  if (list == nullptr) wrong_type(name, kWanted, value);
  for (const Value& item : *list) {
    if (item.as<T>() == nullptr) wrong_type(name, kWanted, value);
    field.push_back(*item.as<T>());
  }
}

inline void read(const Value& value, std::string_view name, std::array<double, 2>& field) {
  const auto* list = value.as<Value::List>();
  if (list == nullptr || list->size() != 2) {
    fail(name, " must be a low and a high one, not ", to_string(value));
  }
  read(list->front(), name, field[0]);
  read(list->back(), name, field[1]);
}

template <class T>
void read(const Value& value, std::string_view name, std::optional<T>& field) {
  if (value.is_null()) return field.reset();
  read(value, name, field.emplace());
}

/// Leaves `field` as it is if there is no such name among `fields`.
template <class T>
void read_field(const Value& fields, std::string_view name, T& field) {
  if (const Value* value = fields.find(name)) read(*value, name, field);
}

template <class T>
Value write(const T& field) {
  if constexpr (Choice<T>) {
    return {std::string(names_of(field).at(static_cast<std::size_t>(field)))};
  } else if constexpr (std::is_same_v<T, Rotation>) {
    return {std::string(to_string(field))};
  } else if constexpr (requires { field.has_value(); }) {
    return field ? write(*field) : Value{};
  } else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
    Value::List items;
    for (const typename T::value_type& item : field) items.push_back(write(item));
    return {std::move(items)};
  } else {
    return {field};
  }
}

/// A null for an empty list.
template <class T>
Value write_unless_empty(const std::vector<T>& field) {
  return field.empty() ? Value{} : write(field);
}

}  // namespace stepform::host
