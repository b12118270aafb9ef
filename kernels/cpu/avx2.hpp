#pragma once

// Eight values of a floating type as one AVX2 vector of float32. The results have the same bits as
// `convert`'s, which compilers vectorize poorly for the half types.

#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/cpu/isa.hpp"
#include "stepform/dtype.hpp"

namespace stepform::kernels::cpu::avx2 {

[[STEPFORM_AVX2]] inline __m256 load(const float* x) { return _mm256_loadu_ps(x); }

[[STEPFORM_AVX2]] inline __m256 load(const Float16* x) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(x)));
}

[[STEPFORM_AVX2]] inline __m256 load(const BFloat16* x) {
  const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(x));
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

// Stores need an address that is a multiple of their size. With `kStream` they bypass the cache,
// which saves reading each line from memory first, and need `_mm_sfence` afterwards.

template <bool kStream>
[[STEPFORM_AVX2]] void store_halves(void* y, __m128i bits) {
  auto* address = static_cast<__m128i*>(y);
  kStream ? _mm_stream_si128(address, bits) : _mm_store_si128(address, bits);
}

template <bool kStream>
[[STEPFORM_AVX2]] void store(float* y, __m256 values) {
  kStream ? _mm256_stream_ps(y, values) : _mm256_store_ps(y, values);
}

template <bool kStream>
[[STEPFORM_AVX2]] void store(Float16* y, __m256 values) {
  store_halves<kStream>(y, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

template <bool kStream>
[[STEPFORM_AVX2]] void store(BFloat16* y, __m256 values) {
  const __m256i bits = _mm256_castps_si256(values);
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd);
  // All ones is a NaN too, and rounding could have carried a NaN into something else.
  const __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  const __m256i halves = _mm256_srli_epi32(_mm256_or_si256(rounded, is_nan), 16);
  store_halves<kStream>(
      y, _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

}  // namespace stepform::kernels::cpu::avx2

#endif
