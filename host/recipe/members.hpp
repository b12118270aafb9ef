#pragma once

// A field of a `Value`, by its name.

#include <string_view>

#include "host/recipe/fields.hpp"

namespace stepform::host {

/// A null if there is no such field.
inline const Value& member(const Value& parent, std::string_view name) {
  static const Value none;
  const Value* found = parent.find(name);
  return found == nullptr ? none : *found;
}

/// Throws `ArgumentError`, naming the field, if it is missing or of another type.
template <class T>
T required(const Value& parent, std::string_view name) {
  T field{};
  read(parent.at(name), name, field);
  return field;
}

}  // namespace stepform::host
