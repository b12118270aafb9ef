#pragma once

// What one pass over the data is asked to find out.

#include <algorithm>
#include <vector>

#include "kernels/portable.hpp"
#include "kernels/stats/key.hpp"

namespace stepform::kernels {

/// The most bits of a key that one histogram resolves.
inline constexpr int kMaxBinBits = 11;

/// Where a quantile falls among `count` sorted values, as NumPy's linear method has it.
STEPFORM_SHARED double position_of(double quantile, int64_t count) {
  return static_cast<double>(count - 1) * quantile;
}

/// The keys from `low` to `high`, among which a wanted rank lies. A pass either counts them into
/// `size` bins of `2^shift` keys, or collects up to `size` of those strictly between the ends.
struct Interval {
  static constexpr int kCollects = -1;

  Key low;
  Key high;
  int shift;
  float quantile;  ///< Roughly how much of the data lies below. Only speed depends on it.
  int64_t first;   ///< Its place among all the bins, or all the collected keys.
  int64_t size;

  STEPFORM_SHARED bool collects() const { return shift == kCollects; }
};

/// Ties are the usual case (grippers, padding), so an interval's ends are counted, not collected.
struct IntervalCounts {
  int64_t below = 0;
  int64_t at_low = 0;
  int64_t between = 0;
  int64_t at_high = 0;  ///< 0 if the ends are the same key.

  int64_t inside() const { return at_low + between + at_high; }

  IntervalCounts repeated(int64_t times) const {
    return {below * times, at_low * times, between * times, at_high * times};
  }

  void operator+=(const IntervalCounts& other) {
    below += other.below;
    at_low += other.at_low;
    between += other.between;
    at_high += other.at_high;
  }
};

/// A group is a set of values with statistics of its own: a cell, `step * width + dimension`, or
/// after the cells a dimension pooled over its steps. With one step, the cells serve as both.
struct Groups {
  int64_t horizon;
  int64_t width;

  int64_t cells() const { return horizon * width; }
  int64_t count() const { return cells() + (horizon > 1 ? width : 0); }
  int64_t pooled(int64_t dimension) const { return count() - width + dimension; }
};

struct Plan {
  Groups groups;
  bool wants_moments = false;
  std::vector<Interval> intervals{};
  /// Group `g` has intervals `starts[g]` to `starts[g + 1]`.
  std::vector<int64_t> starts{0};
  int64_t bin_count = 0;
  int64_t key_count = 0;

  // Only a first pass has what follows, and only one on the CPU shares keys.

  /// Whether intervals that fill up move their ends inwards.
  bool narrows = false;
  /// Empty, or for each pooled interval the room for its `SharedKeys`. Where that is not 0, all
  /// groups of the dimension have the same intervals, with no room of their own.
  std::vector<int64_t> shared_room{};

  int64_t shared_place(int64_t pooled_interval) const {
    return pooled_interval - starts[groups.cells()];
  }

  bool shares(int64_t dimension) const {
    const int64_t group = groups.pooled(dimension);
    return !shared_room.empty() && starts[group] < starts[group + 1] &&
           shared_room[shared_place(starts[group])] > 0;
  }

  bool asks_the_same(const Plan& other) const {
    const auto same = [](const Interval& a, const Interval& b) {
      return a.low == b.low && a.high == b.high && a.shift == b.shift && a.size == b.size;
    };
    return groups.horizon == other.groups.horizon && groups.width == other.groups.width &&
           wants_moments == other.wants_moments && starts == other.starts &&
           narrows == other.narrows && shared_room == other.shared_room &&
           std::equal(intervals.begin(), intervals.end(), other.intervals.begin(), same);
  }

  /// Calls `body(interval index, group)` for each interval that the values of a cell go to.
  template <class Body>
  void for_each_interval(int64_t cell, const Body& body) const {
    const auto visit = [&](int64_t group) {
      for (int64_t index = starts[group]; index < starts[group + 1]; ++index) body(index, group);
    };
    visit(cell);
    if (groups.horizon > 1) visit(groups.pooled(cell % groups.width));
  }
};

/// Asks which of a histogram's bins holds the key with `rank` keys of the interval before it.
struct BinQuery {
  int64_t first;
  int64_t size;
  int64_t rank;
};

/// `bin` means nothing if the rank is not below `total`.
struct BinAnswer {
  int64_t bin;
  int64_t before;
  int64_t count;
  int64_t total;
};

}  // namespace stepform::kernels
