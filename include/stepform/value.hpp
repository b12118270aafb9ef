#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "stepform/array.hpp"
#include "stepform/export.hpp"

namespace stepform {

/// A plain tree of values, as JSON has them. It is how a recipe meets a parser, so that the core
/// needs none. A float64 `Array` on the host may stand for nested lists of numbers.
struct STEPFORM_API Value {
  struct Field;
  using List = std::vector<Value>;
  using Fields = std::vector<Field>;

  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Fields, Array> held;

  bool is_null() const { return held.index() == 0; }
  /// Null if it holds something else.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&held);
  }

  /// Null if this has no such field, or no fields.
  const Value* find(std::string_view name) const;
  /// Throws `ArgumentError`, naming the field, if it is missing.
  const Value& at(std::string_view name) const;
};

struct Value::Field {
  std::string name;
  Value value;
};

/// As Python would print it, and cut short if it is long.
STEPFORM_API std::string to_string(const Value& value);

}  // namespace stepform
