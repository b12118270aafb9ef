#pragma once

// Conversions between storage types and the types that kernels compute in.

#include <cmath>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "kernels/portable.hpp"
#include "stepform/dtype.hpp"

namespace stepform::kernels {

template <class T>
using ComputeType = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class Half>
STEPFORM_SHARED uint32_t bits_of(Half value) {
  return static_cast<uint32_t>(value);
}

// The host versions select with masks, not branches, so that loops over them vectorize.

STEPFORM_SHARED uint32_t select_bits(bool condition, uint32_t yes, uint32_t no) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

STEPFORM_SHARED float widen(BFloat16 value) { return bit_cast<float>(bits_of(value) << 16); }

STEPFORM_SHARED float widen(Float16 value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(static_cast<uint16_t>(value)));
#else
  const uint32_t magnitude = bits_of(value) & 0x7FFFU;
  const uint32_t rebias = select_bits(magnitude >= 0x7C00U, 255U - 31U, 127U - 15U) << 23;
  const float subnormal = static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F;
  const uint32_t bits =
      select_bits(magnitude < 0x0400U, bit_cast<uint32_t>(subnormal), (magnitude << 13) + rebias);
  return bit_cast<float>(bits | (bits_of(value) & 0x8000U) << 16);
#endif
}

/// Drops the low `count` bits, rounding to nearest and ties to even.
STEPFORM_SHARED uint32_t round_off(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1U + ((bits >> count) & 1U)) >> count;
}

STEPFORM_SHARED BFloat16 to_bfloat16(float value) {
#ifdef __CUDA_ARCH__
  return BFloat16{__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
  const uint32_t rounded = round_off(bit_cast<uint32_t>(value), 16);
  return static_cast<BFloat16>(select_bits(std::isnan(value), 0x7FFFU, rounded));
#endif
}

STEPFORM_SHARED Float16 to_float16(float value) {
#ifdef __CUDA_ARCH__
  return Float16{__half_as_ushort(__float2half_rn(value))};
#else
  const float magnitude = std::fabs(value);
  const uint32_t normal = round_off(bit_cast<uint32_t>(magnitude) - ((127U - 15U) << 23), 13);
  // Floats in [0.5, 1) are 2^-24 apart, as float16 subnormals are, so the addition rounds to one.
  const uint32_t subnormal = bit_cast<uint32_t>(magnitude + 0.5F) - bit_cast<uint32_t>(0.5F);
  const uint32_t finite = select_bits(magnitude < 0x1p-14F, subnormal, lesser(normal, 0x7C00U));
  const uint32_t sign = (bit_cast<uint32_t>(value) >> 16) & 0x8000U;
  return static_cast<Float16>(select_bits(std::isnan(value), 0x7FFFU, finite | sign));
#endif
}

template <class To, class From>
STEPFORM_SHARED To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(widen(value));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return to_float16(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// A stored boolean. Any byte but 0 is true, as in NumPy, where a `bool` would be undefined.
struct BoolByte {
  uint8_t byte;

  template <class T>
  STEPFORM_SHARED explicit operator T() const {
    return static_cast<T>(byte != 0);
  }
};

/// Calls `body` with `data` cast to a pointer to its real element type.
template <class Body>
STEPFORM_SHARED auto with_elements(const void* data, DType dtype, const Body& body) {
  switch (dtype) {
    case DType::kFloat32: return body(static_cast<const float*>(data));
    case DType::kFloat64: return body(static_cast<const double*>(data));
    case DType::kFloat16: return body(static_cast<const Float16*>(data));
    case DType::kBFloat16: return body(static_cast<const BFloat16*>(data));
    case DType::kBool: return body(static_cast<const BoolByte*>(data));
    case DType::kUInt8: return body(static_cast<const uint8_t*>(data));
    case DType::kInt8: return body(static_cast<const std::int8_t*>(data));
    case DType::kUInt16: return body(static_cast<const uint16_t*>(data));
    case DType::kInt16: return body(static_cast<const std::int16_t*>(data));
    case DType::kUInt32: return body(static_cast<const uint32_t*>(data));
    case DType::kInt32: return body(static_cast<const std::int32_t*>(data));
    case DType::kUInt64: return body(static_cast<const uint64_t*>(data));
    default: return body(static_cast<const int64_t*>(data));
  }
}

/// Element `index` of an array whose dtype is known only at run time.
template <class To>
STEPFORM_SHARED To load_as(const void* data, DType dtype, int64_t index) {
  return with_elements(data, dtype,
                       [index](const auto* elements) { return convert<To>(elements[index]); });
}

/// Calls `body` with a value of the C++ type of a floating `dtype`.
template <class Body>
void with_floating_type(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::kFloat64: return body(double{});
    case DType::kFloat16: return body(Float16{});
    case DType::kBFloat16: return body(BFloat16{});
    default: return body(float{});
  }
}

/// Calls `body` with `std::true_type` or `std::false_type`.
template <class Body>
void with_flag(bool flag, const Body& body) {
  if (flag) {
    body(std::true_type{});
  } else {
    body(std::false_type{});
  }
}

}  // namespace stepform::kernels
