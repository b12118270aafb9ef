#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/sweep.hpp"

namespace stepform::kernels::cpu {

/// Counts the values in the gaps between some intervals, and lets only the others meet them.
///
/// With q01 and q99 one gap has some 97% of the values, and the sweep drops those. Other gaps take
/// a filter over what is left.
class Sieve {
 public:
  static constexpr int64_t kRun = kSweptFrames;

  /// Finds the gaps that the quantiles make the fullest. Sorts `intervals` by their low ends. `T`
  /// is `Interval`, or derives from it.
  template <class T>
  void aim(std::span<T*> intervals) {
    std::ranges::sort(intervals, {}, &Interval::low);
    gaps_.clear();
    int64_t low = -kMaxKey;
    float below = 0;
    for (const Interval* interval : intervals) {
      consider_gap(low, int64_t{interval->low} - 1, interval->quantile - below);
      low = std::max(low, int64_t{interval->high} + 1);
      below = std::max(below, interval->quantile);
    }
    consider_gap(low, kMaxKey, 1 - below);
  }

  /// Takes up to `kRun` frames, unless it `is_full`.
  void add(std::span<const FrameRun> runs);
  /// Also gives their moments, as `sweep` does.
  Moments add(std::span<const FrameRun> runs, const Moments& seen);

  bool is_full() const { return waiting_count_ >= kRun / 2; }

  /// Calls `body(interval, counts, keys between its ends)` for each of the `intervals` that it was
  /// aimed at, with the values since the last time.
  template <class T, class Body>
  void drain(std::span<T*> intervals, const Body& body) {
    drain_part(intervals, std::span(waiting_).first(std::exchange(waiting_count_, 0)),
               spare_.data(), 0, body);
    for (CountedGap& gap : gaps_) gap.count = 0;
  }

 private:
  static constexpr std::size_t kLeastHalved = 128;

  /// Halves the intervals, and the keys with them, so that each key meets only those near it.
  /// `spare` has room for the keys, and `below` others were cut off from under them.
  template <class T, class Body>
  void drain_part(std::span<T*> intervals, std::span<Key> keys, Key* spare, int64_t below,
                  const Body& body) {
    // The middle is often between a cell's interval and the pooled one, which tend to overlap.
    for (const std::size_t half : {intervals.size() / 2, intervals.size() / 2 + 1}) {
      if (intervals.size() < 4 || keys.size() < kLeastHalved) break;
      const auto lower = intervals.first(half);
      const Key pivot = std::ranges::max(lower, {}, &Interval::high)->high;
      if (pivot < intervals[half]->low) {
        const Sides sides = cut_after(keys, pivot, keys.data(), spare);
        // Each side works in the part of the other's memory that is free.
        drain_part(lower, keys.first(sides.lower), spare + sides.upper, below, body);
        return drain_part(intervals.subspan(half), {spare, spare + sides.upper},
                          keys.data() + sides.lower, below + sides.lower, body);
      }
    }
    const Interval* last = nullptr;
    IntervalCounts found;
    for (T* interval : intervals) {
      // In a column of ties, which keeps all its keys, the intervals are mostly the same.
      if (last == nullptr || last->low != interval->low || last->high != interval->high) {
        found = split(keys, interval->low, interval->high, spare);
        found.below += below;
        for (const CountedGap& gap : gaps_) {
          if (gap.high < interval->low) found.below += gap.count;
        }
        last = interval;
      }
      body(*interval, found, std::span<const Key>(spare, found.between));
    }
  }

  void consider_gap(int64_t low, int64_t high, float share);
  /// A sweep drops the fullest gap only if that leaves few vectors with anything to keep.
  bool sweep_drops() const { return !gaps_.empty() && gaps_[0].share > 0.75F; }
  Gap swept_gap() const { return sweep_drops() ? Gap{gaps_[0].low, gaps_[0].high} : Gap{}; }
  /// Counts what a sweep of `runs` has dropped, and filters the keys that it has kept.
  void sift(std::span<const FrameRun> runs, int64_t kept);

  std::vector<CountedGap> gaps_;  // The fullest first.
  int64_t waiting_count_ = 0;
  alignas(64) std::array<Key, kRun / 2 + kRun + kFilterSlack> waiting_;
  alignas(64) std::array<Key, kRun / 2 + kRun + kFilterSlack> spare_;
};

}  // namespace stepform::kernels::cpu
