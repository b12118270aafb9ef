#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cpu/avx2.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/sweep.hpp"
#include "kernels/scalar.hpp"

namespace stepform::kernels::cpu {
namespace {

float first_value(std::span<const Stretch> stretches) {
  return stretches[0].actions[0] - stretches[0].bases[0];
}

/// Plain loops, which leave every key in `out` before they filter it.
template <bool kMoments>
int64_t sweep_plainly(std::span<const Stretch> stretches, Gap gap, Key* out, Moments* moments) {
  const double shift = first_value(stretches);
  double sum = 0;
  double squares = 0;
  Key min = kMaxKey;
  Key max = -kMaxKey;
  int64_t count = 0;
  for (const Stretch& stretch : stretches) {
    with_flag(stretch.repeats, [&](auto repeats) {
      Key* keys = out + count;
      double own_sum = 0;
      double own_squares = 0;
      Key own_min = min;
      Key own_max = max;
#pragma omp simd reduction(+ : own_sum, own_squares) reduction(min : own_min) \
    reduction(max : own_max)
      for (int i = 0; i < stretch.count; ++i) {
        const float value = stretch.actions[repeats ? 0 : i] - stretch.bases[i];
        keys[i] = key_of(value);
        if constexpr (kMoments) {
          const double deviation = value - shift;
          own_sum += deviation;
          own_squares += deviation * deviation;
          own_min = lesser(own_min, keys[i]);
          own_max = greater(own_max, keys[i]);
        }
      }
      sum += own_sum;
      squares += own_squares;
      min = own_min;
      max = own_max;
    });
    count += stretch.count;
  }
  if constexpr (kMoments) *moments = Moments::of_shifted(count, shift, sum, squares, min, max);
  return gap.high < gap.low ? count : keep_outside({out, out + count}, gap.low, gap.high, out);
}

#ifdef __x86_64__
/// What a vector sweep does besides filtering.
struct Work {
  bool sums;
  bool shifts;  ///< Whether it sums around a value of the data, and not around 0.
  bool ranges;  ///< Whether values in the gap could be the least or the greatest.
};

/// Subtracts, sums and filters eight values at a time, without their leaving the registers. Only
/// those that are kept become keys.
template <Work kWork>
class VectorSweep {
 public:
  [[STEPFORM_AVX2]] VectorSweep(float first, Gap gap, Key* out)
      : shift_(_mm256_set1_pd(kWork.shifts ? first : 0)),
        min_(_mm256_set1_ps(first)),
        max_(min_),
        begin_(out),
        out_(out) {
    const bool empty = gap.high < gap.low || gap.low > kInfinityKey || gap.high < -kInfinityKey;
    low_ = _mm256_set1_ps(empty ? INFINITY : value_of(std::max(gap.low, -kInfinityKey)));
    high_ = _mm256_set1_ps(empty ? -INFINITY : value_of(std::min(gap.high, kInfinityKey)));
  }

  template <bool kRepeats>
  [[STEPFORM_AVX2]] void add(const Stretch stretch, float first) {
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + 8 <= stretch.count; i += 8) add(values<kRepeats>(stretch, i), 255);
    // The lanes past the end take the shift, which adds nothing to a sum or to the range.
    const auto rest = static_cast<int>(stretch.count - i);
    const __m256 valid = _mm256_castsi256_ps(avx2::first_lanes(rest));
    add(_mm256_blendv_ps(_mm256_set1_ps(kWork.shifts ? first : 0), values<kRepeats>(stretch, i),
                         valid),
        (1U << rest) - 1);
  }

  /// Turns the kept values into keys, and returns how many there are.
  [[STEPFORM_AVX2]] int64_t finish(float first) {
    if constexpr (kWork.sums && !kWork.ranges) {
      _mm256_storeu_ps(reinterpret_cast<float*>(out_), _mm256_set1_ps(first));
    }
    for (Key* at = begin_; at < out_; at += 8) {
      const __m256i bits = avx2::load_bytes(at);
      if constexpr (kWork.sums && !kWork.ranges) widen_range(_mm256_castsi256_ps(bits));
      avx2::store_bytes(at, avx2::keys_of(bits));
    }
    return out_ - begin_;
  }

  [[STEPFORM_AVX2]] Moments moments(int64_t count) const {
    const __m256d sum = sums_[0] + sums_[1];
    const __m256d square = squares_[0] + squares_[1];
    // Rotating keeps these in registers. Reading their lanes would put them on the stack, in the
    // loop too.
    const __m256i next_lane = _mm256_setr_epi32(1, 2, 3, 4, 5, 6, 7, 0);
    __m256 min = min_;
    __m256 max = max_;
    for (int lane = 1; lane < 8; ++lane) {
      min = _mm256_min_ps(min, _mm256_permutevar8x32_ps(min, next_lane));
      max = _mm256_max_ps(max, _mm256_permutevar8x32_ps(max, next_lane));
    }
    return Moments::of_shifted(count, _mm256_cvtsd_f64(shift_),
                               (sum[0] + sum[1]) + (sum[2] + sum[3]),
                               (square[0] + square[1]) + (square[2] + square[3]),
                               key_of(_mm256_cvtss_f32(min)), key_of(_mm256_cvtss_f32(max)));
  }

 private:
  template <bool kRepeats>
  [[STEPFORM_AVX2]] static __m256 values(const Stretch& stretch, int64_t i) {
    return _mm256_sub_ps(
        kRepeats ? _mm256_broadcast_ss(stretch.actions) : _mm256_loadu_ps(stretch.actions + i),
        _mm256_loadu_ps(stretch.bases + i));
  }

  [[STEPFORM_AVX2]] void add(__m256 values, unsigned lanes) {
    const __m256 outside = _mm256_or_ps(_mm256_cmp_ps(values, low_, _CMP_LT_OQ),
                                        _mm256_cmp_ps(values, high_, _CMP_GT_OQ));
    const unsigned kept = _mm256_movemask_ps(outside) & lanes;
    avx2::store_bytes(out_, avx2::compact(_mm256_castps_si256(values), kept));
    out_ += std::popcount(kept);
    if constexpr (kWork.sums) {
      add_half(0, _mm256_castps256_ps128(values));
      add_half(1, _mm256_extractf128_ps(values, 1));
    }
    if constexpr (kWork.ranges) widen_range(values);
  }

  [[STEPFORM_AVX2]] void add_half(int half, __m128 values) {
    __m256d deviation = _mm256_cvtps_pd(values);
    if constexpr (kWork.shifts) deviation = _mm256_sub_pd(deviation, shift_);
    sums_[half] = _mm256_add_pd(sums_[half], deviation);
    squares_[half] = _mm256_fmadd_pd(deviation, deviation, squares_[half]);
  }

  [[STEPFORM_AVX2]] void widen_range(__m256 values) {
    min_ = _mm256_min_ps(min_, values);
    max_ = _mm256_max_ps(max_, values);
  }

  __m256d shift_;
  __m256d sums_[2]{};
  __m256d squares_[2]{};
  __m256 min_;
  __m256 max_;
  __m256 low_;
  __m256 high_;
  Key* begin_;
  Key* out_;
};

template <Work kWork>
[[STEPFORM_AVX2, gnu::flatten]] int64_t sweep_vectors(std::span<const Stretch> stretches, Gap gap,
                                                      Key* out, Moments* moments) {
  const float first = first_value(stretches);
  VectorSweep<kWork> sweep(first, gap, out);
  int64_t count = 0;
  for (const Stretch& stretch : stretches) {
    stretch.repeats ? sweep.template add<true>(stretch, first)
                    : sweep.template add<false>(stretch, first);
    count += stretch.count;
  }
  const int64_t kept = sweep.finish(first);
  if constexpr (kWork.sums) *moments = sweep.moments(count);
  return kept;
}

/// The loop is bound by its vector operations, and `seen` usually spares it four of seventeen.
auto* summing_sweep(const Moments& seen, Gap gap) {
  if (seen.min > gap.low || seen.max < gap.high) return sweep_vectors<Work{true, true, true}>;
  // With the mean within four deviations of 0, sums around 0 cancel some four bits.
  const bool is_centred =
      seen.mean * seen.mean * static_cast<double>(seen.count) < 16 * seen.squares;
  return is_centred ? sweep_vectors<Work{true, false, false}>
                    : sweep_vectors<Work{true, true, false}>;
}
#endif

}  // namespace

int64_t sweep(std::span<const Stretch> stretches, Gap gap, Key* out) {
  auto* run = sweep_plainly<false>;
#ifdef __x86_64__
  if (active_isa() == Isa::kAvx2) run = sweep_vectors<Work{false, false, false}>;
#endif
  return run(stretches, gap, out, nullptr);
}

int64_t sweep(std::span<const Stretch> stretches, Gap gap, Key* out,
              [[maybe_unused]] const Moments& seen, Moments& added) {
  auto* run = sweep_plainly<true>;
#ifdef __x86_64__
  if (active_isa() == Isa::kAvx2) run = summing_sweep(seen, gap);
#endif
  return run(stretches, gap, out, &added);
}

}  // namespace stepform::kernels::cpu
