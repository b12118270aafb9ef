#pragma once

// AVX-512's intrinsics on a processor with AVX2, for a build with STEPFORM_AVX512=EMULATED. SIMDe
// has most of them. Those below are the ones that its version 0.7 lacks.

#include <immintrin.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

namespace stepform::test::avx512 {

template <class Half, class Whole>
Half half_of(const Whole& whole, int index) {
  Half half;
  std::memcpy(&half, reinterpret_cast<const char*>(&whole) + index * sizeof half, sizeof half);
  return half;
}

template <class Whole, class Half>
Whole joined(const Half& low, const Half& high) {
  const Half halves[]{low, high};
  Whole whole;
  std::memcpy(&whole, halves, sizeof whole);
  return whole;
}

inline __m512d cvtps_pd(__m256 x) {
  return joined<__m512d>(_mm256_cvtps_pd(half_of<__m128>(x, 0)),
                         _mm256_cvtps_pd(half_of<__m128>(x, 1)));
}

inline __m512 cvtph_ps(__m256i x) {
  return joined<__m512>(_mm256_cvtph_ps(half_of<__m128i>(x, 0)),
                        _mm256_cvtph_ps(half_of<__m128i>(x, 1)));
}

template <__mmask16 kMask, int kRounding>
__m256i maskz_cvtps_ph(__m512 x) {
  static_assert(kMask == 0xFFFF);
  return joined<__m256i>(_mm256_cvtps_ph(half_of<__m256>(x, 0), kRounding),
                         _mm256_cvtps_ph(half_of<__m256>(x, 1), kRounding));
}

/// The instruction faults on an address that is not a cache line's.
inline void stream_si512(void* y, __m512i x) {
  if (reinterpret_cast<std::uintptr_t>(y) % sizeof x != 0) std::abort();
  std::memcpy(y, &x, sizeof x);
}

}  // namespace stepform::test::avx512

#undef _mm512_cvtps_pd
#undef _mm512_cvtph_ps
#undef _mm512_maskz_cvtps_ph
#undef _mm512_extractf32x8_ps
#undef _mm512_stream_si512
#define _mm512_cvtps_pd stepform::test::avx512::cvtps_pd
#define _mm512_cvtph_ps stepform::test::avx512::cvtph_ps
#define _mm512_maskz_cvtps_ph(mask, x, rounding) \
  stepform::test::avx512::maskz_cvtps_ph<mask, rounding>(x)
#define _mm512_extractf32x8_ps stepform::test::avx512::half_of<__m256>
#define _mm512_stream_si512 stepform::test::avx512::stream_si512
