#pragma once

// The vector layer for AVX2. Conversions give the same bits as `convert`, but for a NaN's payload;
// compilers vectorize that poorly for the half types.

#ifdef __x86_64__

#include <immintrin.h>

#include <array>
#include <cstdint>

#include "kernels/cpu/simd/by_address.hpp"
#include "stepform/dtype.hpp"

#define STEPFORM_AVX2 gnu::target("avx2,fma,f16c,bmi,bmi2,popcnt")

namespace stepform::kernels::cpu::simd {
namespace avx2 {

/// For each 8-bit mask, the lanes that are set, as a permutation that moves them to the front.
alignas(32) inline constexpr auto kCompaction = [] {
  std::array<std::array<std::int32_t, 8>, 256> table{};
  for (int mask = 0; mask < 256; ++mask) {
    for (int lane = 0, kept = 0; lane < 8; ++lane) {
      if ((mask >> lane & 1) != 0) table[mask][kept++] = lane;
    }
  }
  return table;
}();

/// A choice of 32-bit lanes.
struct Mask : ByAddress {
  __m256i lanes;

  [[STEPFORM_AVX2]] static Mask first(std::int64_t count) {
    return {{},
            _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                               _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))};
  }
  [[STEPFORM_AVX2]] unsigned bits() const { return _mm256_movemask_ps(_mm256_castsi256_ps(lanes)); }
  [[STEPFORM_AVX2]] bool any() const { return bits() != 0; }
  [[STEPFORM_AVX2]] Mask operator&(const Mask& other) const { return {{}, lanes & other.lanes}; }
};

struct Ints : ByAddress {
  __m256i lanes;

  [[STEPFORM_AVX2]] static Ints all(std::int32_t value) { return {{}, _mm256_set1_epi32(value)}; }
  /// It may alias any type, and so may the stores.
  [[STEPFORM_AVX2]] static Ints load(const void* x) {
    return {{}, _mm256_loadu_si256(static_cast<const __m256i*>(x))};
  }
  [[STEPFORM_AVX2]] void store(void* y) const {
    _mm256_storeu_si256(static_cast<__m256i*>(y), lanes);
  }
  /// Bypasses the cache, which saves reading the line from memory first. It needs an aligned
  /// address, and `finish_streams` afterwards.
  [[STEPFORM_AVX2]] void stream(void* y) const {
    _mm256_stream_si256(static_cast<__m256i*>(y), lanes);
  }
  /// Stores the lanes whose `bits` are set, one after another. It may write a whole vector.
  [[STEPFORM_AVX2]] void store_compacted(void* y, unsigned bits) const {
    Ints{{}, _mm256_permutevar8x32_epi32(lanes, load(kCompaction[bits].data()).lanes)}.store(y);
  }
  /// It wraps around.
  [[STEPFORM_AVX2]] Ints operator-(const Ints& other) const {
    return {{}, _mm256_sub_epi32(lanes, other.lanes)};
  }
  /// With one more in the mask's lanes.
  [[STEPFORM_AVX2]] Ints counting(const Mask& mask) const { return *this - Ints{{}, mask.lanes}; }
  [[STEPFORM_AVX2]] Mask above(const Ints& other) const {
    return {{}, _mm256_cmpgt_epi32(lanes, other.lanes)};
  }
  [[STEPFORM_AVX2]] Mask outside(const Ints& low, const Ints& high) const {
    return {{},
            _mm256_or_si256(_mm256_cmpgt_epi32(low.lanes, lanes),
                            _mm256_cmpgt_epi32(lanes, high.lanes))};
  }
};

/// Half as many lanes as `Floats`.
struct Doubles : ByAddress {
  __m256d lanes;

  [[STEPFORM_AVX2]] static Doubles all(double value) { return {{}, _mm256_set1_pd(value)}; }
  [[STEPFORM_AVX2]] double sum() const { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }
};

[[STEPFORM_AVX2]] inline Doubles operator+(const Doubles& a, const Doubles& b) {
  return {{}, a.lanes + b.lanes};
}
[[STEPFORM_AVX2]] inline Doubles operator-(const Doubles& a, const Doubles& b) {
  return {{}, a.lanes - b.lanes};
}
[[STEPFORM_AVX2]] inline Doubles fma(const Doubles& a, const Doubles& b, const Doubles& c) {
  return {{}, _mm256_fmadd_pd(a.lanes, b.lanes, c.lanes)};
}

struct Floats : ByAddress {
  __m256 lanes;

  [[STEPFORM_AVX2]] static Floats all(float value) { return {{}, _mm256_set1_ps(value)}; }
  [[STEPFORM_AVX2]] static Floats load(const float* x) { return {{}, _mm256_loadu_ps(x)}; }
  /// For a mask from `Mask::first`. The other lanes are 0, and their memory is not touched.
  [[STEPFORM_AVX2]] static Floats load(const float* x, const Mask& mask) {
    return {{}, _mm256_maskload_ps(x, mask.lanes)};
  }
  /// Each half of the lanes from a place of its own.
  [[STEPFORM_AVX2]] static Floats load_halves(const float* low, const float* high) {
    return {{}, _mm256_loadu2_m128(high, low)};
  }
  [[STEPFORM_AVX2]] static Floats of_bits(const Ints& bits) {
    return {{}, _mm256_castsi256_ps(bits.lanes)};
  }
  [[STEPFORM_AVX2]] Ints bits() const { return {{}, _mm256_castps_si256(lanes)}; }
  /// `key_of` each lane.
  [[STEPFORM_AVX2]] Ints keys() const {
    const __m256i own = _mm256_castps_si256(lanes);
    return {{}, _mm256_sign_epi32(_mm256_and_si256(own, _mm256_set1_epi32(0x7FFFFFFF)), own)};
  }

  [[STEPFORM_AVX2]] void store(float* y) const { _mm256_storeu_ps(y, lanes); }
  [[STEPFORM_AVX2]] void store(Float16* y) const {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(y),
                     _mm256_cvtps_ph(lanes, _MM_FROUND_TO_NEAREST_INT));
  }
  [[STEPFORM_AVX2]] void store(BFloat16* y) const {
    const __m256i own = _mm256_castps_si256(lanes);
    const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(own, 16), _mm256_set1_epi32(1));
    const __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(own, _mm256_set1_epi32(0x7FFF)), odd);
    // All ones is a NaN too, and rounding could have carried a NaN into something else.
    const __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(lanes, lanes, _CMP_UNORD_Q));
    const __m256i halves = _mm256_srli_epi32(_mm256_or_si256(rounded, is_nan), 16);
    _mm_storeu_si128(
        reinterpret_cast<__m128i*>(y),
        _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
  }

  /// NaN is not outside.
  [[STEPFORM_AVX2]] Mask outside(const Floats& low, const Floats& high) const {
    return {{},
            _mm256_castps_si256(_mm256_or_ps(_mm256_cmp_ps(lanes, low.lanes, _CMP_LT_OQ),
                                             _mm256_cmp_ps(lanes, high.lanes, _CMP_GT_OQ)))};
  }
  [[STEPFORM_AVX2]] Doubles low_half() const {
    return {{}, _mm256_cvtps_pd(_mm256_castps256_ps128(lanes))};
  }
  [[STEPFORM_AVX2]] Doubles high_half() const {
    return {{}, _mm256_cvtps_pd(_mm256_extractf128_ps(lanes, 1))};
  }

  [[STEPFORM_AVX2]] float first_lane() const { return _mm256_cvtss_f32(lanes); }
  /// The low half of the lanes, in both halves.
  [[STEPFORM_AVX2]] Floats low_twice() const {
    return {{}, _mm256_permute2f128_ps(lanes, lanes, 0)};
  }
  /// Each lane takes the next one's value.
  [[STEPFORM_AVX2]] Floats rotated() const {
    return {{}, _mm256_permutevar8x32_ps(lanes, _mm256_setr_epi32(1, 2, 3, 4, 5, 6, 7, 0))};
  }
};

// These have the names and the meaning of the scalar ones, NaN included, so that shared arithmetic
// such as `Cell` and `Relative` takes vectors as it stands.

[[STEPFORM_AVX2]] inline Floats operator+(const Floats& a, const Floats& b) {
  return {{}, a.lanes + b.lanes};
}
[[STEPFORM_AVX2]] inline Floats operator-(const Floats& a, const Floats& b) {
  return {{}, a.lanes - b.lanes};
}
[[STEPFORM_AVX2]] inline Floats fma(const Floats& a, const Floats& b, const Floats& c) {
  return {{}, _mm256_fmadd_ps(a.lanes, b.lanes, c.lanes)};
}
[[STEPFORM_AVX2]] inline Floats lesser(const Floats& a, const Floats& b) {
  return {{}, _mm256_min_ps(b.lanes, a.lanes)};
}
[[STEPFORM_AVX2]] inline Floats greater(const Floats& a, const Floats& b) {
  return {{}, _mm256_max_ps(b.lanes, a.lanes)};
}
[[STEPFORM_AVX2]] inline Floats select(const Mask& mask, const Floats& yes, const Floats& no) {
  return {{}, _mm256_blendv_ps(no.lanes, yes.lanes, _mm256_castsi256_ps(mask.lanes))};
}

/// A vector's bytes of `T` as float32, in whatever order of lanes is cheapest for that type.
/// `matching` loads float32 values in the same order.
template <class T>
struct Block;

template <>
struct Block<float> {
  Floats parts[1];

  [[STEPFORM_AVX2]] static Block matching(const float* x) { return {{Floats::load(x)}}; }
  [[STEPFORM_AVX2]] static Block of(const Ints& bytes) { return {{Floats::of_bits(bytes)}}; }
  [[STEPFORM_AVX2]] Ints bytes() const { return parts[0].bits(); }
};

template <>
struct Block<Float16> {
  Floats parts[2];

  [[STEPFORM_AVX2]] static Block matching(const float* x) {
    return {{Floats::load(x), Floats::load(x + 8)}};
  }
  [[STEPFORM_AVX2]] static Block of(const Ints& bytes) {
    return {{{{}, _mm256_cvtph_ps(_mm256_castsi256_si128(bytes.lanes))},
             {{}, _mm256_cvtph_ps(_mm256_extracti128_si256(bytes.lanes, 1))}}};
  }
  [[STEPFORM_AVX2]] Ints bytes() const {
    return {{},
            _mm256_set_m128i(_mm256_cvtps_ph(parts[1].lanes, _MM_FROUND_TO_NEAREST_INT),
                             _mm256_cvtps_ph(parts[0].lanes, _MM_FROUND_TO_NEAREST_INT))};
  }
};

/// The first four elements of each half, then the last four: no value then moves between halves.
template <>
struct Block<BFloat16> {
  Floats parts[2];

  [[STEPFORM_AVX2]] static Block matching(const float* x) {
    return {{{{}, _mm256_loadu2_m128(x + 8, x)}, {{}, _mm256_loadu2_m128(x + 12, x + 4)}}};
  }
  [[STEPFORM_AVX2]] static Block of(const Ints& bytes) {
    const __m256i zero = _mm256_setzero_si256();
    return {{{{}, _mm256_castsi256_ps(_mm256_unpacklo_epi16(zero, bytes.lanes))},
             {{}, _mm256_castsi256_ps(_mm256_unpackhi_epi16(zero, bytes.lanes))}}};
  }
  /// Rounds all sixteen at once. A NaN must have no payload in its low half, or that could carry.
  [[STEPFORM_AVX2]] Ints bytes() const {
    const __m256i low_halves_first = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i first = _mm256_shuffle_epi8(parts[0].bits().lanes, low_halves_first);
    const __m256i last = _mm256_shuffle_epi8(parts[1].bits().lanes, low_halves_first);
    const __m256i kept = _mm256_unpackhi_epi64(first, last);
    const __m256i dropped = _mm256_unpacklo_epi64(first, last);
    // From 0x8000 it rounds up. An even kept half takes one off first, so that a tie stays even.
    const __m256i is_even = _mm256_andnot_si256(kept, _mm256_set1_epi16(1));
    return {{}, _mm256_add_epi16(kept, _mm256_srli_epi16(_mm256_subs_epu16(dropped, is_even), 15))};
  }
};

}  // namespace avx2

struct Avx2 {
  static constexpr std::int64_t kBytes = 32;
  static constexpr std::int64_t kLanes = 8;  ///< Of `Floats`, `Ints` and `Mask`.
  static constexpr int kRegisters = 16;
  static constexpr bool kStreams = true;  ///< Whether it has `Ints::stream`.

  using Mask = avx2::Mask;
  using Ints = avx2::Ints;
  using Floats = avx2::Floats;
  using Doubles = avx2::Doubles;
  template <class T>
  using Block = avx2::Block<T>;

  /// Returns `body()`, with all that it calls compiled for this instruction set.
  template <class Body>
  [[STEPFORM_AVX2, gnu::flatten]] static auto run(const Body& body) {
    return body();
  }

  static void finish_streams() { _mm_sfence(); }

  /// Turns rows into columns, in each half of the lanes by itself.
  [[STEPFORM_AVX2]] static void transpose(Floats (&halves)[kLanes / 2]) {
    __m256 pairs[4];
    for (int i = 0; i < 4; i += 2) {
      pairs[i] = _mm256_unpacklo_ps(halves[i].lanes, halves[i + 1].lanes);
      pairs[i + 1] = _mm256_unpackhi_ps(halves[i].lanes, halves[i + 1].lanes);
    }
    for (const int i : {0, 1}) {
      halves[i + i].lanes = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0x44);
      halves[i + i + 1].lanes = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0xEE);
    }
  }

  /// Turns rows into columns.
  [[STEPFORM_AVX2]] static void transpose(Floats (&square)[kLanes]) {
    __m256 pairs[8];
    __m256 fours[8];
    for (int i = 0; i < 8; i += 2) {
      pairs[i] = _mm256_unpacklo_ps(square[i].lanes, square[i + 1].lanes);
      pairs[i + 1] = _mm256_unpackhi_ps(square[i].lanes, square[i + 1].lanes);
    }
    for (const int i : {0, 1, 4, 5}) {
      fours[i + i % 4] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0x44);
      fours[i + i % 4 + 1] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0xEE);
    }
    for (int i = 0; i < 4; ++i) {
      square[i].lanes = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
      square[i + 4].lanes = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
  }
};

}  // namespace stepform::kernels::cpu::simd

#undef STEPFORM_AVX2

#endif
