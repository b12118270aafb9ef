#pragma once

// Multiplication of polynomials over two elements, for checksums.

#ifdef __x86_64__

#include <immintrin.h>

#include <cstdint>

#define STEPFORM_CARRYLESS gnu::target("pclmul")

namespace stepform::kernels::cpu::simd {

/// 128 coefficients, as two polynomials of 64.
struct Carryless {
  __m128i lanes;

  static bool is_supported() { return __builtin_cpu_supports("pclmul"); }

  static Carryless of(std::uint64_t first, std::uint64_t second) {
    return {_mm_set_epi64x(static_cast<std::int64_t>(second), static_cast<std::int64_t>(first))};
  }
  static Carryless load(const void* x) { return {_mm_loadu_si128(static_cast<const __m128i*>(x))}; }
  void store(void* y) const { _mm_storeu_si128(static_cast<__m128i*>(y), lanes); }

  Carryless operator+(Carryless other) const { return {_mm_xor_si128(lanes, other.lanes)}; }
  /// The product of the first polynomials, plus that of the second.
  [[STEPFORM_CARRYLESS]] Carryless dot(Carryless other) const {
    return {_mm_xor_si128(_mm_clmulepi64_si128(lanes, other.lanes, 0x00),
                          _mm_clmulepi64_si128(lanes, other.lanes, 0x11))};
  }
};

}  // namespace stepform::kernels::cpu::simd

#endif
