#pragma once

#include <cstdint>

#include "kernels/portable.hpp"

namespace stepform::kernels {

/// A float32 as an integer that sorts the same way. Both zeros are 0.
using Key = std::int32_t;

inline constexpr Key kInfinityKey = 0x7F800000;
/// Every value's key, NaN's too, lies from `-kMaxKey` to `kMaxKey`.
inline constexpr Key kMaxKey = 0x7FFFFFFF;

STEPFORM_SHARED Key key_of(float value) {
  const auto bits = bit_cast<Key>(value);
  const Key sign = bits >> 31;  // Not a branch, which random signs would mispredict.
  return ((bits & kMaxKey) ^ sign) - sign;
}

STEPFORM_SHARED float value_of(Key key) {
  return key < 0 ? -bit_cast<float>(-key) : bit_cast<float>(key);
}

STEPFORM_SHARED bool is_finite(Key key) { return -kInfinityKey < key && key < kInfinityKey; }

/// How far `key` lies above `low`. One that lies below gives more than any key above does.
STEPFORM_SHARED uint32_t distance(Key low, Key key) {
  return static_cast<uint32_t>(key) - static_cast<uint32_t>(low);
}

}  // namespace stepform::kernels
