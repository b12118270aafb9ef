#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "kernels/cpu/sweep.hpp"
#include "kernels/relative.hpp"
#include "kernels/scalar.hpp"

namespace stepform::kernels::cpu {
namespace {

float first_value(std::span<const FrameRun> runs) {
  return Relative::forward(runs[0].actions[0], runs[0].bases[0]);
}

/// Plain loops, which leave every key in `out` before they filter it.
template <bool kMoments>
int64_t sweep_plainly(std::span<const FrameRun> runs, Gap gap, Key* out, Moments* moments) {
  const double shift = first_value(runs);
  double sum = 0;
  double squares = 0;
  Key min = kMaxKey;
  Key max = -kMaxKey;
  int64_t count = 0;
  const auto take = [&](int size, const auto& value_at) {
    Key* keys = out + count;
    double own_sum = 0;
    double own_squares = 0;
    Key own_min = min;
    Key own_max = max;
#pragma omp simd reduction(+ : own_sum, own_squares) reduction(min : own_min) \
    reduction(max : own_max)
    for (int i = 0; i < size; ++i) {
      const float value = value_at(i);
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
    count += size;
  };
  for (const FrameRun run : runs) {
    with_flag(run.repeats, [&](auto repeats) {
      const auto value_at = [&](int i) {
        return Relative::forward(run.actions[repeats ? 0 : i], run.bases[i]);
      };
      if (run.skipped == 0) return take(run.count, value_at);
      Key* const keys = out + count;
      for (int i = 0, kept = 0; i < run.count; kept += run.starts[i++])
        keys[kept] = key_of(value_at(i));
      take(run.values(), [&](int i) { return value_of(keys[i]); });
    });
  }
  if constexpr (kMoments) *moments = Moments::of_shifted(count, shift, sum, squares, min, max);
  return gap.high < gap.low ? count : keep_outside({out, out + count}, gap.low, gap.high, out);
}

/// What a vector sweep does besides filtering.
struct SweepOptions {
  bool sums;
  bool shifts;        ///< Whether it sums around a value of the data, and not around 0.
  bool ranges;        ///< Whether values in the gap could be the least or the greatest.
  bool drops = true;  ///< If not, the gap must be empty.
};

/// Subtracts, sums and filters a vector of values at a time, without their leaving the registers.
///
/// Compacting a vector costs as much as its sums, and most vectors have nothing to keep, above all
/// where neighbouring frames are alike. So the loop only sets aside those that do, whole and
/// without a branch, and they are compacted afterwards.
template <class Simd, SweepOptions kOptions>
class VectorSweep {
  using Floats = typename Simd::Floats;
  using Doubles = typename Simd::Doubles;
  static constexpr int64_t kLanes = Simd::kLanes;
  static_assert(kLanes <= std::min(kSweepSlack, kFilterSlack));
  /// Accumulators for each sum, which hide the latency of its additions.
  static constexpr int kChains = Simd::kRegisters / 8;

 public:
  /// `aside` has room for `kSweptFrames` values.
  STEPFORM_VECTOR_CODE VectorSweep(float first, Gap gap, float* aside, Key* out)
      : shift_(Doubles::all(kOptions.shifts ? first : 0)),
        min_(Floats::all(first)),
        max_(min_),
        first_aside_(aside),
        aside_(aside),
        begin_(out),
        out_(out) {
    for (int chain = 0; chain < kChains; ++chain) sums_[chain] = squares_[chain] = Doubles::all(0);
    const bool empty = gap.high < gap.low || gap.low > kInfinityKey || gap.high < -kInfinityKey;
    low_ = Floats::all(empty ? INFINITY : value_of(std::max(gap.low, -kInfinityKey)));
    high_ = Floats::all(empty ? -INFINITY : value_of(std::min(gap.high, kInfinityKey)));
  }

  template <bool kRepeats>
  STEPFORM_VECTOR_CODE void add(const FrameRun run, float first) {
    int64_t i = 0;
    for (; i + 2 * kLanes <= run.count; i += 2 * kLanes) {
      add_whole<0>(values<kRepeats>(run, i));
      add_whole<2 % kChains>(values<kRepeats>(run, i + kLanes));
    }
    if (i + kLanes <= run.count) {
      add_whole<0>(values<kRepeats>(run, i));
      i += kLanes;
    }
    // The lanes past the end take the shift, which adds nothing to a sum or to the range.
    const auto rest = static_cast<int>(run.count - i);
    add(select(Simd::Mask::first(rest), values<kRepeats>(run, i),
               Floats::all(kOptions.shifts ? first : 0)),
        (1U << rest) - 1);
  }

  /// The same for a run that skips frames. Their lanes take the shift too, so the cost is the same
  /// however the starts lie.
  template <bool kRepeats>
  STEPFORM_VECTOR_CODE void add_starts(const FrameRun run, float first) {
    const Floats neutral = Floats::all(kOptions.shifts ? first : 0);
    const auto zero = Simd::Ints::all(0);
    int64_t i = 0;
    for (; i + kLanes <= run.count; i += kLanes) {
      const auto starts = Simd::Ints::load(run.starts + i).above(zero);
      add(select(starts, values<kRepeats>(run, i), neutral), starts.bits());
    }
    const auto starts = Simd::Ints::load(run.starts + i).above(zero);
    const auto rest = Simd::Mask::first(run.count - i);
    add(select(rest, select(starts, values<kRepeats>(run, i), neutral), neutral),
        starts.bits() & rest.bits());
  }

  /// Turns the kept values into keys, and returns how many there are.
  STEPFORM_VECTOR_CODE int64_t finish(float first) {
    if constexpr (kOptions.sums && !kOptions.ranges) Floats::all(first).bits().store(out_);
    for (Key* at = begin_; kOptions.drops && at < out_; at += kLanes) {
      const Floats kept = Floats::of_bits(Simd::Ints::load(at));
      if constexpr (kOptions.sums && !kOptions.ranges) widen_range(kept);
      kept.keys().store(at);
    }
#pragma GCC unroll 2
    for (const float* at = first_aside_; at < aside_; at += kLanes) {
      const Floats values = Floats::load(at);
      const unsigned kept = values.outside(low_, high_).bits();
      if constexpr (kOptions.sums && !kOptions.ranges) widen_range(values);
      values.keys().store_compacted(out_, kept);
      out_ += std::popcount(kept);
    }
    return out_ - begin_;
  }

  STEPFORM_VECTOR_CODE Moments moments(int64_t count, float first) const {
    // Rotating keeps these in registers. Reading their lanes would put them on the stack, in the
    // loop too.
    Floats min = min_;
    Floats max = max_;
    for (int lane = 1; lane < kLanes; ++lane) {
      min = lesser(min.rotated(), min);
      max = greater(max.rotated(), max);
    }
    return Moments::of_shifted(count, kOptions.shifts ? first : 0, total(sums_), total(squares_),
                               key_of(min.first_lane()), key_of(max.first_lane()));
  }

 private:
  template <bool kRepeats>
  STEPFORM_VECTOR_CODE static Floats values(const FrameRun& run, int64_t i) {
    return Relative::forward(kRepeats ? Floats::all(run.actions[0]) : Floats::load(run.actions + i),
                             Floats::load(run.bases + i));
  }

  STEPFORM_VECTOR_CODE static double total(const Doubles (&chains)[kChains]) {
    Doubles all = chains[0];
    for (int chain = 1; chain < kChains; ++chain) all = all + chains[chain];
    return all.sum();
  }

  template <int kChain>
  STEPFORM_VECTOR_CODE void add_whole(const Floats& values) {
    if constexpr (kOptions.drops) {
      values.store(aside_);
      aside_ += kLanes * int64_t{values.outside(low_, high_).any()};
    } else {
      values.keys().store(out_);
      out_ += kLanes;
    }
    add_moments<kChain>(values);
  }

  /// Only `lanes` have values, so these are compacted at once.
  STEPFORM_VECTOR_CODE void add(const Floats& values, unsigned lanes) {
    const unsigned kept = values.outside(low_, high_).bits() & lanes;
    (kOptions.drops ? values.bits() : values.keys()).store_compacted(out_, kept);
    out_ += std::popcount(kept);
    add_moments<0>(values);
  }

  template <int kChain>
  STEPFORM_VECTOR_CODE void add_moments(const Floats& values) {
    if constexpr (kOptions.sums) {
      add_half(kChain, values.low_half());
      add_half(kChain + 1, values.high_half());
    }
    if constexpr (kOptions.ranges) widen_range(values);
  }

  STEPFORM_VECTOR_CODE void add_half(int chain, const Doubles& values) {
    const Doubles deviation = kOptions.shifts ? values - shift_ : values;
    sums_[chain] = sums_[chain] + deviation;
    squares_[chain] = fma(deviation, deviation, squares_[chain]);
  }

  STEPFORM_VECTOR_CODE void widen_range(const Floats& values) {
    min_ = lesser(values, min_);
    max_ = greater(values, max_);
  }

  Doubles shift_;
  Doubles sums_[kChains];
  Doubles squares_[kChains];
  Floats min_;
  Floats max_;
  Floats low_;
  Floats high_;
  const float* first_aside_;
  float* aside_;
  Key* begin_;
  Key* out_;
};

template <class Simd, SweepOptions kOptions>
int64_t sweep_vectors(std::span<const FrameRun> runs, Gap gap, Key* out, Moments* moments) {
  return Simd::run([=] {
    const float first = first_value(runs);
    alignas(64) float aside[kSweptFrames];
    VectorSweep<Simd, kOptions> sweep(first, gap, aside, out);
    int64_t count = 0;
    for (const FrameRun& run : runs) {
      if (run.skipped == 0) [[likely]] {
        run.repeats ? sweep.template add<true>(run, first) : sweep.template add<false>(run, first);
      } else {
        run.repeats ? sweep.template add_starts<true>(run, first)
                    : sweep.template add_starts<false>(run, first);
      }
      count += run.values();
    }
    const int64_t kept = sweep.finish(first);
    if constexpr (kOptions.sums) *moments = sweep.moments(count, first);
    return kept;
  });
}

/// The loop is bound by its vector operations, and `seen` usually spares it a quarter of them.
template <class Simd>
auto* summing_sweep(const Moments& seen, Gap gap) {
  if (gap.high < gap.low) return sweep_vectors<Simd, SweepOptions{true, true, true, false}>;
  if (seen.min > gap.low || seen.max < gap.high)
    return sweep_vectors<Simd, SweepOptions{true, true, true}>;
  // With the mean within four deviations of 0, sums around 0 cancel some four bits.
  const bool is_centred =
      seen.mean * seen.mean * static_cast<double>(seen.count) < 16 * seen.squares;
  return is_centred ? sweep_vectors<Simd, SweepOptions{true, false, false}>
                    : sweep_vectors<Simd, SweepOptions{true, true, false}>;
}

}  // namespace

int64_t sweep(std::span<const FrameRun> runs, Gap gap, Key* out) {
  return with_widest_simd(
      [&]<class Simd>(Simd) {
        return sweep_vectors<Simd, SweepOptions{false, false, false}>(runs, gap, out, nullptr);
      },
      [&] { return sweep_plainly<false>(runs, gap, out, nullptr); });
}

int64_t sweep(std::span<const FrameRun> runs, Gap gap, Key* out, const Moments& seen,
              Moments& added) {
  return with_widest_simd(
      [&]<class Simd>(Simd) { return summing_sweep<Simd>(seen, gap)(runs, gap, out, &added); },
      [&] { return sweep_plainly<true>(runs, gap, out, &added); });
}

}  // namespace stepform::kernels::cpu
