#pragma once

// The vector layer for NEON, which every aarch64 processor has. Each member means what it does in
// avx2.hpp.

#ifdef __aarch64__

#include <arm_neon.h>

#include <array>
#include <cstdint>

#include "stepform/dtype.hpp"

namespace stepform::kernels::cpu::simd {
namespace neon {

/// For each 4-bit mask, the bytes of the lanes that are set, as a look-up that moves them to the
/// front.
alignas(16) inline constexpr auto kCompaction = [] {
  std::array<std::array<std::uint8_t, 16>, 16> table{};
  for (int mask = 0; mask < 16; ++mask) {
    for (int byte = 0, kept = 0; byte < 16; ++byte) {
      if ((mask >> byte / 4 & 1) != 0) table[mask][kept++] = static_cast<std::uint8_t>(byte);
    }
  }
  return table;
}();

struct Mask {
  uint32x4_t lanes;

  static Mask first(std::int64_t count) {
    return {vcgtq_s32(vdupq_n_s32(static_cast<int>(count)), int32x4_t{0, 1, 2, 3})};
  }
  unsigned bits() const { return vaddvq_u32(vandq_u32(lanes, uint32x4_t{1, 2, 4, 8})); }
  bool any() const { return vmaxvq_u32(lanes) != 0; }
  Mask operator&(const Mask& other) const { return {vandq_u32(lanes, other.lanes)}; }
};

struct Ints {
  int32x4_t lanes;

  static Ints all(std::int32_t value) { return {vdupq_n_s32(value)}; }
  static Ints load(const void* x) {
    return {vreinterpretq_s32_u8(vld1q_u8(static_cast<const std::uint8_t*>(x)))};
  }
  void store(void* y) const {
    vst1q_u8(static_cast<std::uint8_t*>(y), vreinterpretq_u8_s32(lanes));
  }
  void store_compacted(void* y, unsigned bits) const {
    vst1q_u8(static_cast<std::uint8_t*>(y),
             vqtbl1q_u8(vreinterpretq_u8_s32(lanes), vld1q_u8(kCompaction[bits].data())));
  }
  Ints operator-(const Ints& other) const {
    return {
        vreinterpretq_s32_u32(vreinterpretq_u32_s32(lanes) - vreinterpretq_u32_s32(other.lanes))};
  }
  Ints counting(const Mask& mask) const { return *this - Ints{vreinterpretq_s32_u32(mask.lanes)}; }
  Mask above(const Ints& other) const { return {vcgtq_s32(lanes, other.lanes)}; }
  Mask outside(const Ints& low, const Ints& high) const {
    return {vorrq_u32(vcltq_s32(lanes, low.lanes), vcgtq_s32(lanes, high.lanes))};
  }
};

struct Doubles {
  float64x2_t lanes;

  static Doubles all(double value) { return {vdupq_n_f64(value)}; }
  double sum() const { return vaddvq_f64(lanes); }
};

inline Doubles operator+(const Doubles& a, const Doubles& b) { return {a.lanes + b.lanes}; }
inline Doubles operator-(const Doubles& a, const Doubles& b) { return {a.lanes - b.lanes}; }
inline Doubles fma(const Doubles& a, const Doubles& b, const Doubles& c) {
  return {vfmaq_f64(c.lanes, a.lanes, b.lanes)};
}

struct Floats {
  float32x4_t lanes;

  static Floats all(float value) { return {vdupq_n_f32(value)}; }
  static Floats load(const float* x) { return {vld1q_f32(x)}; }
  /// There is no masked load. A loop keeps its mask, so these branches are predicted.
  static Floats load(const float* x, const Mask& first) {
    if (first.lanes[3] != 0) return load(x);
    float32x4_t own = vdupq_n_f32(0);
    if (first.lanes[0] != 0) own = vld1q_lane_f32(x, own, 0);
    if (first.lanes[1] != 0) own = vld1q_lane_f32(x + 1, own, 1);
    if (first.lanes[2] != 0) own = vld1q_lane_f32(x + 2, own, 2);
    return {own};
  }
  static Floats load_halves(const float* low, const float* high) {
    return {vcombine_f32(vld1_f32(low), vld1_f32(high))};
  }
  static Floats of_bits(const Ints& bits) { return {vreinterpretq_f32_s32(bits.lanes)}; }
  Ints bits() const { return {vreinterpretq_s32_f32(lanes)}; }
  Ints keys() const {
    const int32x4_t own = vreinterpretq_s32_f32(lanes);
    const int32x4_t magnitude = vandq_s32(own, vdupq_n_s32(0x7FFFFFFF));
    return {vbslq_s32(vcltzq_s32(own), vnegq_s32(magnitude), magnitude)};
  }

  /// Each lane's bits with its high half rounded, as a bfloat16 has it.
  uint32x4_t rounded() const {
    const uint32x4_t own = vreinterpretq_u32_f32(lanes);
    const uint32x4_t odd = vandq_u32(vshrq_n_u32(own, 16), vdupq_n_u32(1));
    return vaddq_u32(vaddq_u32(own, vdupq_n_u32(0x7FFF)), odd);
  }

  void store(float* y) const { vst1q_f32(y, lanes); }
  void store(Float16* y) const {
    vst1_u8(reinterpret_cast<std::uint8_t*>(y), vreinterpret_u8_f16(vcvt_f16_f32(lanes)));
  }
  void store(BFloat16* y) const {
    // All ones is a NaN too, and rounding could have carried a NaN into something else.
    const uint16x4_t halves = vshrn_n_u32(vornq_u32(rounded(), vceqq_f32(lanes, lanes)), 16);
    vst1_u8(reinterpret_cast<std::uint8_t*>(y), vreinterpret_u8_u16(halves));
  }

  Mask outside(const Floats& low, const Floats& high) const {
    return {vorrq_u32(vcltq_f32(lanes, low.lanes), vcgtq_f32(lanes, high.lanes))};
  }
  Doubles low_half() const { return {vcvt_f64_f32(vget_low_f32(lanes))}; }
  Doubles high_half() const { return {vcvt_high_f64_f32(lanes)}; }

  float first_lane() const { return vgetq_lane_f32(lanes, 0); }
  Floats low_twice() const { return {vcombine_f32(vget_low_f32(lanes), vget_low_f32(lanes))}; }
  Floats rotated() const { return {vextq_f32(lanes, lanes, 1)}; }
};

inline Floats operator+(const Floats& a, const Floats& b) { return {a.lanes + b.lanes}; }
inline Floats operator-(const Floats& a, const Floats& b) { return {a.lanes - b.lanes}; }
inline Floats fma(const Floats& a, const Floats& b, const Floats& c) {
  return {vfmaq_f32(c.lanes, a.lanes, b.lanes)};
}
inline Floats select(const Mask& mask, const Floats& yes, const Floats& no) {
  return {vbslq_f32(mask.lanes, yes.lanes, no.lanes)};
}
// NEON's own minimum and maximum differ from the scalar ones on NaN, and on the sign of a zero.
inline Floats lesser(const Floats& a, const Floats& b) {
  return select({vcltq_f32(b.lanes, a.lanes)}, b, a);
}
inline Floats greater(const Floats& a, const Floats& b) {
  return select({vcltq_f32(a.lanes, b.lanes)}, b, a);
}

template <class T>
struct Block;

template <>
struct Block<float> {
  Floats parts[1];

  static Block matching(const float* x) { return {{Floats::load(x)}}; }
  static Block of(const Ints& bytes) { return {{Floats::of_bits(bytes)}}; }
  Ints bytes() const { return parts[0].bits(); }
};

template <>
struct Block<Float16> {
  Floats parts[2];

  static Block matching(const float* x) { return {{Floats::load(x), Floats::load(x + 4)}}; }
  static Block of(const Ints& bytes) {
    const float16x8_t halves = vreinterpretq_f16_s32(bytes.lanes);
    return {{{vcvt_f32_f16(vget_low_f16(halves))}, {vcvt_high_f32_f16(halves)}}};
  }
  Ints bytes() const {
    return {vreinterpretq_s32_f16(vcvt_high_f16_f32(vcvt_f16_f32(parts[0].lanes), parts[1].lanes))};
  }
};

template <>
struct Block<BFloat16> {
  Floats parts[2];

  static Block matching(const float* x) { return {{Floats::load(x), Floats::load(x + 4)}}; }
  static Block of(const Ints& bytes) {
    const uint16x8_t halves = vreinterpretq_u16_s32(bytes.lanes);
    return {{{vreinterpretq_f32_u32(vshll_n_u16(vget_low_u16(halves), 16))},
             {vreinterpretq_f32_u32(vshll_high_n_u16(halves, 16))}}};
  }
  Ints bytes() const {
    return {vreinterpretq_s32_u16(vuzp2q_u16(vreinterpretq_u16_u32(parts[0].rounded()),
                                             vreinterpretq_u16_u32(parts[1].rounded())))};
  }
};

}  // namespace neon

struct Neon {
  static constexpr std::int64_t kBytes = 16;
  static constexpr std::int64_t kLanes = 4;
  static constexpr int kRegisters = 32;
  /// Arm's cores notice a run of whole lines by themselves, and then do not read them first.
  static constexpr bool kStreams = false;

  using Mask = neon::Mask;
  using Ints = neon::Ints;
  using Floats = neon::Floats;
  using Doubles = neon::Doubles;
  template <class T>
  using Block = neon::Block<T>;

  template <class Body>
  [[gnu::flatten]] static auto run(const Body& body) {
    return body();
  }

  static void transpose(Floats (&halves)[kLanes / 2]) {
    const float32x4_t first = halves[0].lanes;
    halves[0].lanes = vtrn1q_f32(first, halves[1].lanes);
    halves[1].lanes = vtrn2q_f32(first, halves[1].lanes);
  }

  static void transpose(Floats (&square)[kLanes]) {
    float32x4_t pairs[4];
    for (const int i : {0, 1}) {
      pairs[i] = vzip1q_f32(square[i].lanes, square[i + 2].lanes);
      pairs[i + 2] = vzip2q_f32(square[i].lanes, square[i + 2].lanes);
    }
    for (const int i : {0, 2}) {
      square[i].lanes = vzip1q_f32(pairs[i], pairs[i + 1]);
      square[i + 1].lanes = vzip2q_f32(pairs[i], pairs[i + 1]);
    }
  }
};

}  // namespace stepform::kernels::cpu::simd

#endif
