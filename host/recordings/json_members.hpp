#pragma once

// Members of a file's JSON. One of the wrong type throws `ArgumentError`.

#include <string>

#include "host/message.hpp"
#include "stepform/value.hpp"

namespace stepform::recordings {

inline const std::string& text_of(const Value& value) {
  if (value.as<std::string>() == nullptr) host::fail(to_string(value), " is not text");
  return *value.as<std::string>();
}

/// `usual`, if it is absent, null or empty.
inline std::string text_or(const Value* value, const std::string& usual) {
  return value == nullptr || value->is_null() || text_of(*value).empty() ? usual : text_of(*value);
}

/// None, if it is absent or null.
inline const Value::List& items_of(const Value* list) {
  static const Value::List none;
  if (list == nullptr || list->is_null()) return none;
  if (list->as<Value::List>() == nullptr) host::fail(to_string(*list), " is not a list");
  return *list->as<Value::List>();
}

}  // namespace stepform::recordings
