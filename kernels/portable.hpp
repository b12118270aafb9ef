#pragma once

#include <cstdint>

/// Marks arithmetic that the CPU and CUDA kernels share.
#ifdef __CUDACC__
#define STEPFORM_SHARED __host__ __device__ __forceinline__
#else
#define STEPFORM_SHARED inline
#endif

namespace stepform::kernels {

using std::int64_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

// std::min and std::max are not device functions.
template <class T>
STEPFORM_SHARED constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
STEPFORM_SHARED constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

/// Keeps NaN, which fails both comparisons.
template <class T>
STEPFORM_SHARED constexpr T clamp(T value, T lower, T upper) {
  return lesser(greater(value, lower), upper);
}

template <class T>
STEPFORM_SHARED constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class To, class From>
STEPFORM_SHARED To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace stepform::kernels
