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
/// Subtracts, sums and filters eight values at a time, without their leaving the registers. Only
/// those that are kept become keys.
template <bool kMoments>
class VectorSweep {
 public:
  [[STEPFORM_AVX2]] VectorSweep(float shift, Gap gap, Key* out)
      : shift_(_mm256_set1_pd(shift)), min_(_mm256_set1_ps(shift)), max_(min_), out_(out) {
    const bool empty = gap.high < gap.low || gap.low > kInfinityKey || gap.high < -kInfinityKey;
    low_ = _mm256_set1_ps(empty ? INFINITY : value_of(std::max(gap.low, -kInfinityKey)));
    high_ = _mm256_set1_ps(empty ? -INFINITY : value_of(std::min(gap.high, kInfinityKey)));
  }

  template <bool kRepeats>
  [[STEPFORM_AVX2]] void add(const Stretch stretch, float shift) {
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + 8 <= stretch.count; i += 8) add(values<kRepeats>(stretch, i), 255);
    // The lanes past the end take the shift, which adds nothing to a sum or to the range.
    const auto rest = static_cast<int>(stretch.count - i);
    const __m256 valid = _mm256_castsi256_ps(avx2::first_lanes(rest));
    add(_mm256_blendv_ps(_mm256_set1_ps(shift), values<kRepeats>(stretch, i), valid),
        (1U << rest) - 1);
  }

  Key* end() const { return out_; }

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
    if constexpr (kMoments) {
      add_half(0, _mm256_castps256_ps128(values));
      add_half(1, _mm256_extractf128_ps(values, 1));
      min_ = _mm256_min_ps(min_, values);
      max_ = _mm256_max_ps(max_, values);
    }
  }

  [[STEPFORM_AVX2]] void add_half(int half, __m128 values) {
    const __m256d deviation = _mm256_sub_pd(_mm256_cvtps_pd(values), shift_);
    sums_[half] = _mm256_add_pd(sums_[half], deviation);
    squares_[half] = _mm256_fmadd_pd(deviation, deviation, squares_[half]);
  }

  __m256d shift_;
  __m256d sums_[2]{};
  __m256d squares_[2]{};
  __m256 min_;
  __m256 max_;
  __m256 low_;
  __m256 high_;
  Key* out_;
};

template <bool kMoments>
[[STEPFORM_AVX2, gnu::flatten]] int64_t sweep_vectors(std::span<const Stretch> stretches, Gap gap,
                                                      Key* out, Moments* moments) {
  const float shift = first_value(stretches);
  VectorSweep<kMoments> sweep(shift, gap, out);
  int64_t count = 0;
  for (const Stretch& stretch : stretches) {
    stretch.repeats ? sweep.template add<true>(stretch, shift)
                    : sweep.template add<false>(stretch, shift);
    count += stretch.count;
  }
  if constexpr (kMoments) *moments = sweep.moments(count);
  for (Key* bits = out; bits < sweep.end(); bits += 8) {
    avx2::store_bytes(bits, avx2::keys_of(avx2::load_bytes(bits)));
  }
  return sweep.end() - out;
}
#endif

}  // namespace

int64_t sweep(std::span<const Stretch> stretches, Gap gap, Key* out, Moments* moments) {
  auto run = moments != nullptr ? sweep_plainly<true> : sweep_plainly<false>;
#ifdef __x86_64__
  if (active_isa() == Isa::kAvx2)
    run = moments != nullptr ? sweep_vectors<true> : sweep_vectors<false>;
#endif
  return run(stretches, gap, out, moments);
}

}  // namespace stepform::kernels::cpu
