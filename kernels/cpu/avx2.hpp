#pragma once

// The floating types as AVX2 vectors of float32. The results have the same bits as `convert`'s, but
// for a NaN's payload. Compilers vectorize that poorly for the half types.

#ifdef __x86_64__

#include <immintrin.h>

#include <array>
#include <cstdint>

#include "kernels/cpu/isa.hpp"
#include "stepform/dtype.hpp"

namespace stepform::kernels::cpu::avx2 {

inline constexpr std::int64_t kBytes = 32;

[[STEPFORM_AVX2]] inline __m256i load_bytes(const void* x) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(x));
}

/// With `kStream` the store bypasses the cache, which saves reading its line from memory first. It
/// then needs an aligned address, and `_mm_sfence` afterwards.
template <bool kStream = false>
[[STEPFORM_AVX2]] void store_bytes(void* y, __m256i bytes) {
  auto* address = static_cast<__m256i*>(y);
  kStream ? _mm256_stream_si256(address, bytes) : _mm256_storeu_si256(address, bytes);
}

/// All ones in the first `count` of eight lanes.
[[STEPFORM_AVX2]] inline __m256i first_lanes(std::int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/// For each 8-bit mask, the lanes that are set, as a permutation that moves them to the front.
alignas(kBytes) inline constexpr auto kCompaction = [] {
  std::array<std::array<std::int32_t, 8>, 256> table{};
  for (int mask = 0; mask < 256; ++mask) {
    for (int lane = 0, kept = 0; lane < 8; ++lane) {
      if ((mask >> lane & 1) != 0) table[mask][kept++] = lane;
    }
  }
  return table;
}();

[[STEPFORM_AVX2]] inline __m256i compact(__m256i lanes, unsigned mask) {
  return _mm256_permutevar8x32_epi32(lanes, load_bytes(kCompaction[mask].data()));
}

/// `key_of`, on the bits of eight floats.
[[STEPFORM_AVX2]] inline __m256i keys_of(__m256i bits) {
  return _mm256_sign_epi32(_mm256_and_si256(bits, _mm256_set1_epi32(0x7FFFFFFF)), bits);
}

// Eight values, at any address.

[[STEPFORM_AVX2]] inline void store(float* y, __m256 values) { _mm256_storeu_ps(y, values); }

[[STEPFORM_AVX2]] inline void store(Float16* y, __m256 values) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(y),
                   _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

[[STEPFORM_AVX2]] inline void store(BFloat16* y, __m256 values) {
  const __m256i bits = _mm256_castps_si256(values);
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd);
  // All ones is a NaN too, and rounding could have carried a NaN into something else.
  const __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  const __m256i halves = _mm256_srli_epi32(_mm256_or_si256(rounded, is_nan), 16);
  _mm_storeu_si128(
      reinterpret_cast<__m128i*>(y),
      _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

/// 32 bytes of `T` as float32, in whatever order of lanes is cheapest for that type. `matching`
/// loads float32 values in the same order.
template <class T>
struct Block;

template <>
struct Block<float> {
  __m256 parts[1];

  [[STEPFORM_AVX2]] static Block matching(const float* x) { return {_mm256_loadu_ps(x)}; }
  [[STEPFORM_AVX2]] static Block of(__m256i bytes) { return {_mm256_castsi256_ps(bytes)}; }
  [[STEPFORM_AVX2]] __m256i bytes() const { return _mm256_castps_si256(parts[0]); }
};

template <>
struct Block<Float16> {
  __m256 parts[2];

  [[STEPFORM_AVX2]] static Block matching(const float* x) {
    return {_mm256_loadu_ps(x), _mm256_loadu_ps(x + 8)};
  }
  [[STEPFORM_AVX2]] static Block of(__m256i bytes) {
    return {_mm256_cvtph_ps(_mm256_castsi256_si128(bytes)),
            _mm256_cvtph_ps(_mm256_extracti128_si256(bytes, 1))};
  }
  [[STEPFORM_AVX2]] __m256i bytes() const {
    return _mm256_set_m128i(_mm256_cvtps_ph(parts[1], _MM_FROUND_TO_NEAREST_INT),
                            _mm256_cvtps_ph(parts[0], _MM_FROUND_TO_NEAREST_INT));
  }
};

/// The even elements, then the odd ones: neither direction then moves a value across lanes.
template <>
struct Block<BFloat16> {
  __m256 parts[2];

  [[STEPFORM_AVX2]] static Block matching(const float* x) {
    const __m256 low = _mm256_loadu2_m128(x + 8, x);
    const __m256 high = _mm256_loadu2_m128(x + 12, x + 4);
    return {_mm256_shuffle_ps(low, high, 0x88), _mm256_shuffle_ps(low, high, 0xDD)};
  }
  [[STEPFORM_AVX2]] static Block of(__m256i bytes) {
    return {_mm256_castsi256_ps(_mm256_slli_epi32(bytes, 16)),
            _mm256_castsi256_ps(_mm256_and_si256(bytes, _mm256_set1_epi32(-0x10000)))};
  }
  /// Rounds all sixteen at once. A NaN must have no payload in its low half, or that could carry.
  [[STEPFORM_AVX2]] __m256i bytes() const {
    const __m256i even = _mm256_castps_si256(parts[0]);
    const __m256i odd = _mm256_castps_si256(parts[1]);
    const __m256i kept = _mm256_blend_epi16(_mm256_srli_epi32(even, 16), odd, 0xAA);
    const __m256i dropped = _mm256_blend_epi16(even, _mm256_slli_epi32(odd, 16), 0xAA);
    // Above 0x8000 rounds up, and the kept half's last bit tips a tie over that.
    const __m256i one = _mm256_set1_epi16(1);
    const __m256i tipped = _mm256_or_si256(dropped, _mm256_and_si256(kept, one));
    return _mm256_add_epi16(kept, _mm256_srli_epi16(_mm256_subs_epu16(tipped, one), 15));
  }
};

/// `Cell::apply` on eight values, given each plane of their cells.
template <bool kClamp>
[[STEPFORM_AVX2]] __m256 apply_cells(__m256 x, const __m256* plane) {
  const __m256 y = _mm256_fmadd_ps(_mm256_sub_ps(x, plane[0]), plane[1], plane[2]);
  if constexpr (kClamp) {  // These give their second operand if it is NaN.
    return _mm256_min_ps(plane[4], _mm256_max_ps(plane[3], y));
  }
  return y;
}

}  // namespace stepform::kernels::cpu::avx2

#endif
