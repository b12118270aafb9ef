#pragma once

// The kinds of Arrow value that are numbers, and how each is read.

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/scalar.hpp"
#include "stepform/dtype.hpp"

namespace stepform::host {

inline bool bit_at(const void* bitmap, std::int64_t index) {
  return ((static_cast<const std::uint8_t*>(bitmap)[index / 8] >> (index % 8)) & 1) != 0;
}

/// The C interface does not promise that a buffer is aligned.
template <class T>
T element_at(const void* buffer, std::int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(buffer) + index * sizeof(T), sizeof(T));
  return value;
}

struct ValueType {
  DType dtype = DType::kFloat64;
  int decimal_bytes = 0;  ///< Not 0 for a decimal: an integer of this size, over `divisor`.
  long double divisor = 1;

  /// Nothing if the format is not of numbers or booleans.
  static std::optional<ValueType> of(std::string_view format);
  /// What a format that is not holds, for a message.
  static std::string describe(std::string_view format);

  /// Calls `body` with a function from an index into `buffer` to that value as `T`.
  template <class T, class Body>
  void with_reader(const void* buffer, const Body& body) const {
    if (decimal_bytes != 0) {
      return body([=, this](std::int64_t i) { return static_cast<T>(decimal_at(buffer, i)); });
    }
    if (dtype == DType::kBool) {
      return body([=](std::int64_t i) { return static_cast<T>(bit_at(buffer, i)); });
    }
    kernels::with_elements(nullptr, dtype, [&]<class Element>(const Element*) {
      body([=](std::int64_t i) { return kernels::convert<T>(element_at<Element>(buffer, i)); });
    });
  }

 private:
  double decimal_at(const void* buffer, std::int64_t index) const;
};

}  // namespace stepform::host
