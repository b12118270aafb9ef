#pragma once

#include <cstdint>
#include <type_traits>

#include "stepform/export.hpp"

namespace stepform {

enum class DType : std::uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kUInt16,
  kInt16,
  kUInt32,
  kInt32,
  kUInt64,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

/// The bits of the half types. They are enums, since compilers do not vectorize loops over structs.
enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};

constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUInt8:
    case DType::kInt8: return 1;
    case DType::kUInt16:
    case DType::kInt16:
    case DType::kFloat16:
    case DType::kBFloat16: return 2;
    case DType::kUInt32:
    case DType::kInt32:
    case DType::kFloat32: return 4;
    default: return 8;
  }
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::kFloat16; }

/// The dtype that an op gives for input of `dtype`: the same, or float32 for integers and booleans.
constexpr DType result_dtype(DType dtype) { return is_floating(dtype) ? dtype : DType::kFloat32; }

/// The dtype of the arithmetic, and so of the table, that turns `input` into `output`.
constexpr DType compute_dtype(DType input, DType output) {
  return input == DType::kFloat64 || output == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr int kLog2Size = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return static_cast<DType>(1 + 2 * kLog2Size + (std::is_signed_v<T> ? 1 : 0));
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::kFloat16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::kBFloat16;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else {
    static_assert(std::is_same_v<T, double>, "stepform has no dtype for this type");
    return DType::kFloat64;
  }
}

/// The name that NumPy and Torch use, such as "float32".
STEPFORM_API const char* to_string(DType dtype);

}  // namespace stepform
