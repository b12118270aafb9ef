#pragma once

// The vector layer for AVX-512. Each member means what it does in avx2.hpp. Those that only
// `with_simd`'s kernels use are left out: transposes, masked loads, and stores of half a vector.

#if defined(__x86_64__) && !defined(STEPFORM_NO_AVX512)
#define STEPFORM_HAS_AVX512

#include <immintrin.h>

#include <cstdint>

#include "kernels/cpu/simd/by_address.hpp"
#include "stepform/dtype.hpp"

#ifdef STEPFORM_EMULATED_AVX512
#define STEPFORM_AVX512 gnu::target("avx2,fma,f16c,bmi,bmi2,popcnt")
#else
#define STEPFORM_AVX512 \
  gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,bmi,bmi2,popcnt")
#endif

// GCC 12 takes the unspecified operand inside its own intrinsics for an uninitialized variable.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

namespace stepform::kernels::cpu::simd {
namespace avx512 {

struct Mask {
  __mmask16 lanes;

  static Mask first(std::int64_t count) {
    return {static_cast<__mmask16>(count < 16 ? (1U << count) - 1 : 0xFFFFU)};
  }
  unsigned bits() const { return lanes; }
  bool any() const { return lanes != 0; }
  Mask operator&(Mask other) const { return {static_cast<__mmask16>(lanes & other.lanes)}; }
};

struct Ints : ByAddress {
  __m512i lanes;

  [[STEPFORM_AVX512]] static Ints all(std::int32_t value) { return {{}, _mm512_set1_epi32(value)}; }
  [[STEPFORM_AVX512]] static Ints load(const void* x) { return {{}, _mm512_loadu_si512(x)}; }
  [[STEPFORM_AVX512]] void store(void* y) const { _mm512_storeu_si512(y, lanes); }
  [[STEPFORM_AVX512]] void stream(void* y) const {
    _mm512_stream_si512(static_cast<__m512i*>(y), lanes);
  }
  /// In a register, since Zen 4 compresses to memory in microcode. Merging into the source avoids
  /// the wait for an unrelated register that the zeroing form has there.
  [[STEPFORM_AVX512]] void store_compacted(void* y, unsigned bits) const {
    _mm512_storeu_si512(y, _mm512_mask_compress_epi32(lanes, static_cast<__mmask16>(bits), lanes));
  }
  [[STEPFORM_AVX512]] Ints operator-(const Ints& other) const {
    return {{}, _mm512_sub_epi32(lanes, other.lanes)};
  }
  [[STEPFORM_AVX512]] Ints counting(const Mask& mask) const {
    return {{}, _mm512_mask_sub_epi32(lanes, mask.lanes, lanes, _mm512_set1_epi32(-1))};
  }
  [[STEPFORM_AVX512]] Mask above(const Ints& other) const {
    return {_mm512_cmpgt_epi32_mask(lanes, other.lanes)};
  }
  [[STEPFORM_AVX512]] Mask outside(const Ints& low, const Ints& high) const {
    return {static_cast<__mmask16>(low.above(*this).lanes | above(high).lanes)};
  }
};

struct Doubles : ByAddress {
  __m512d lanes;

  [[STEPFORM_AVX512]] static Doubles all(double value) { return {{}, _mm512_set1_pd(value)}; }
  [[STEPFORM_AVX512]] double sum() const {
    return ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
           ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
  }
};

[[STEPFORM_AVX512]] inline Doubles operator+(const Doubles& a, const Doubles& b) {
  return {{}, a.lanes + b.lanes};
}
[[STEPFORM_AVX512]] inline Doubles operator-(const Doubles& a, const Doubles& b) {
  return {{}, a.lanes - b.lanes};
}
[[STEPFORM_AVX512]] inline Doubles fma(const Doubles& a, const Doubles& b, const Doubles& c) {
  return {{}, _mm512_fmadd_pd(a.lanes, b.lanes, c.lanes)};
}

struct Floats : ByAddress {
  __m512 lanes;

  [[STEPFORM_AVX512]] static Floats all(float value) { return {{}, _mm512_set1_ps(value)}; }
  [[STEPFORM_AVX512]] static Floats load(const float* x) { return {{}, _mm512_loadu_ps(x)}; }
  [[STEPFORM_AVX512]] static Floats of_bits(const Ints& bits) {
    return {{}, _mm512_castsi512_ps(bits.lanes)};
  }
  [[STEPFORM_AVX512]] Ints bits() const { return {{}, _mm512_castps_si512(lanes)}; }
  [[STEPFORM_AVX512]] Ints keys() const {
    const __m512i own = _mm512_castps_si512(lanes);
    // A negative value's bits are its magnitude less 2^31.
    const __m512i least = _mm512_set1_epi32(INT32_MIN);
    return {{}, _mm512_mask_sub_epi32(own, _mm512_movepi32_mask(own), least, own)};
  }

  [[STEPFORM_AVX512]] void store(float* y) const { _mm512_storeu_ps(y, lanes); }

  [[STEPFORM_AVX512]] Mask outside(const Floats& low, const Floats& high) const {
    return {static_cast<__mmask16>(_mm512_cmp_ps_mask(lanes, low.lanes, _CMP_LT_OQ) |
                                   _mm512_cmp_ps_mask(lanes, high.lanes, _CMP_GT_OQ))};
  }
  [[STEPFORM_AVX512]] Doubles low_half() const {
    return {{}, _mm512_cvtps_pd(_mm512_castps512_ps256(lanes))};
  }
  [[STEPFORM_AVX512]] Doubles high_half() const {
    return {{}, _mm512_cvtps_pd(_mm512_extractf32x8_ps(lanes, 1))};
  }

  [[STEPFORM_AVX512]] float first_lane() const { return lanes[0]; }
  [[STEPFORM_AVX512]] Floats rotated() const {
    const __m512i next = _mm512_setr_epi32(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0);
    return {{}, _mm512_permutexvar_ps(next, lanes)};
  }
};

[[STEPFORM_AVX512]] inline Floats operator+(const Floats& a, const Floats& b) {
  return {{}, a.lanes + b.lanes};
}
[[STEPFORM_AVX512]] inline Floats operator-(const Floats& a, const Floats& b) {
  return {{}, a.lanes - b.lanes};
}
[[STEPFORM_AVX512]] inline Floats fma(const Floats& a, const Floats& b, const Floats& c) {
  return {{}, _mm512_fmadd_ps(a.lanes, b.lanes, c.lanes)};
}
[[STEPFORM_AVX512]] inline Floats lesser(const Floats& a, const Floats& b) {
  return {{}, _mm512_min_ps(b.lanes, a.lanes)};
}
[[STEPFORM_AVX512]] inline Floats greater(const Floats& a, const Floats& b) {
  return {{}, _mm512_max_ps(b.lanes, a.lanes)};
}
[[STEPFORM_AVX512]] inline Floats select(const Mask& mask, const Floats& yes, const Floats& no) {
  return {{}, _mm512_mask_blend_ps(mask.lanes, no.lanes, yes.lanes)};
}

template <class T>
struct Block;

template <>
struct Block<float> {
  Floats parts[1];

  [[STEPFORM_AVX512]] static Block matching(const float* x) { return {{Floats::load(x)}}; }
  [[STEPFORM_AVX512]] static Block of(const Ints& bytes) { return {{Floats::of_bits(bytes)}}; }
  [[STEPFORM_AVX512]] Ints bytes() const { return parts[0].bits(); }
};

template <>
struct Block<Float16> {
  Floats parts[2];

  [[STEPFORM_AVX512]] static Block matching(const float* x) {
    return {{Floats::load(x), Floats::load(x + 16)}};
  }
  [[STEPFORM_AVX512]] static Block of(const Ints& bytes) {
    return {{{{}, _mm512_cvtph_ps(_mm512_castsi512_si256(bytes.lanes))},
             {{}, _mm512_cvtph_ps(_mm512_extracti64x4_epi64(bytes.lanes, 1))}}};
  }
  [[STEPFORM_AVX512]] Ints bytes() const {
    constexpr __mmask16 kAll = 0xFFFF;
    const __m256i low = _mm512_maskz_cvtps_ph(kAll, parts[0].lanes, _MM_FROUND_TO_NEAREST_INT);
    const __m256i high = _mm512_maskz_cvtps_ph(kAll, parts[1].lanes, _MM_FROUND_TO_NEAREST_INT);
    return {{}, _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1)};
  }
};

/// The even elements, then the odd ones.
template <>
struct Block<BFloat16> {
  Floats parts[2];

  [[STEPFORM_AVX512]] static Block matching(const float* x) {
    const __m512i even =
        _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const __m512i odd =
        _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
    const __m512 low = _mm512_loadu_ps(x);
    const __m512 high = _mm512_loadu_ps(x + 16);
    return {{{{}, _mm512_permutex2var_ps(low, even, high)},
             {{}, _mm512_permutex2var_ps(low, odd, high)}}};
  }
  [[STEPFORM_AVX512]] static Block of(const Ints& bytes) {
    return {
        {{{}, _mm512_castsi512_ps(_mm512_slli_epi32(bytes.lanes, 16))},
         {{}, _mm512_castsi512_ps(_mm512_and_si512(bytes.lanes, _mm512_set1_epi32(-0x10000)))}}};
  }
  /// It rounds as with AVX2. The instruction that rounds to bfloat16 would flush subnormals to
  /// zero.
  [[STEPFORM_AVX512]] Ints bytes() const {
    constexpr __mmask32 kHighHalves = 0xAAAAAAAA;
    const __m512i even = _mm512_castps_si512(parts[0].lanes);
    const __m512i odd = _mm512_castps_si512(parts[1].lanes);
    const __m512i kept = _mm512_mask_blend_epi16(kHighHalves, _mm512_srli_epi32(even, 16), odd);
    const __m512i dropped = _mm512_mask_blend_epi16(kHighHalves, even, _mm512_slli_epi32(odd, 16));
    const __m512i is_even = _mm512_andnot_si512(kept, _mm512_set1_epi16(1));
    return {{}, _mm512_add_epi16(kept, _mm512_srli_epi16(_mm512_subs_epu16(dropped, is_even), 15))};
  }
};

}  // namespace avx512

struct Avx512 {
  static constexpr std::int64_t kBytes = 64;
  static constexpr std::int64_t kLanes = 16;
  static constexpr int kRegisters = 32;
  static constexpr bool kStreams = true;

  using Mask = avx512::Mask;
  using Ints = avx512::Ints;
  using Floats = avx512::Floats;
  using Doubles = avx512::Doubles;
  template <class T>
  using Block = avx512::Block<T>;

  template <class Body>
  [[STEPFORM_AVX512, gnu::flatten]] static auto run(const Body& body) {
    return body();
  }

  static void finish_streams() { _mm_sfence(); }
};

}  // namespace stepform::kernels::cpu::simd

#pragma GCC diagnostic pop
#undef STEPFORM_AVX512

#endif
