#pragma once

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/sweep.hpp"

namespace stepform::kernels::cpu {

/// Counts the values in the gaps between some intervals, and lets only the others meet them.
///
/// With q01 and q99 one gap has some 97% of the values, and the sweep drops those. Any further gap
/// takes a filter over what is left.
class Sieve {
 public:
  /// Values per sweep. If all of them are kept, their keys still fit the first-level cache.
  static constexpr int64_t kRun = 4096;

  /// Finds the gaps that the quantiles make the fullest. Sorts `intervals` by their low ends.
  void aim(std::span<const Interval*> intervals);

  /// Takes up to `kRun` frames, unless it `is_full`.
  void add(std::span<const FrameRun> runs);
  /// Also gives their moments, as `sweep` does.
  Moments add(std::span<const FrameRun> runs, const Moments& seen);

  bool is_full() const { return waiting_count_ >= kRun / 2; }

  /// Calls `body(interval, counts, keys between its ends)` for each of the `intervals` that it was
  /// aimed at, with the values since the last time.
  template <class Body>
  void drain(std::span<const Interval* const> intervals, const Body& body) {
    const std::span<const Key> keys(waiting_.data(), std::exchange(waiting_count_, 0));
    const Interval* last = nullptr;
    IntervalCounts found;
    for (const Interval* interval : intervals) {
      // In a column of ties, which keeps all its keys, the intervals are mostly the same.
      if (last == nullptr || last->low != interval->low || last->high != interval->high) {
        found = split(keys, interval->low, interval->high, between_.data());
        for (const CountedGap& gap : gaps_) {
          if (gap.keys.high < interval->low) found.below += gap.count;
        }
        last = interval;
      }
      body(*interval, found, std::span<const Key>(between_.data(), found.between));
    }
    for (CountedGap& gap : gaps_) gap.count = 0;
  }

 private:
  struct CountedGap {
    Gap keys;
    float share;
    int64_t count;
  };

  Gap fullest() const { return gaps_.empty() ? Gap{} : gaps_[0].keys; }
  /// Counts what a sweep of `runs` has dropped, and filters the keys that it has kept.
  void sift(std::span<const FrameRun> runs, int64_t kept);

  std::vector<CountedGap> gaps_;  // The fullest first.
  int64_t waiting_count_ = 0;
  alignas(64) std::array<Key, kRun / 2 + kRun + kFilterSlack> waiting_;
  alignas(64) std::array<Key, kRun / 2 + kRun + kFilterSlack> between_;
};

}  // namespace stepform::kernels::cpu
