#pragma once

// How an interval narrows when it has less room than it would fill. As the data goes by, it closes
// in on where its quantile of the values so far lies, and counts the keys that it lets go. The
// counts stay exact, so data that drifts away makes a miss, and never a wrong result.

#include "kernels/stats/moments.hpp"
#include "kernels/stats/plan.hpp"

namespace stepform::kernels {

/// How many values a group has had, by the moments of all the cells.
inline int64_t values_in(const Groups& groups, const Moments* cells, int64_t group) {
  if (group < groups.cells()) return cells[group].count;
  int64_t count = 0;
  for (int64_t cell = group % groups.width; cell < groups.cells(); cell += groups.width)
    count += cells[cell].count;
  return count;
}

/// The most keys that leave an interval room for its part of the `next` values, after `seen`.
STEPFORM_SHARED int64_t most_keys_to_keep(const Interval& interval, int64_t seen, int64_t next) {
  // What those may add for each key that is there, with half as much to spare.
  const double growth = static_cast<double>(3 * next) / static_cast<double>(2 * seen + next);
  return static_cast<int64_t>(0.95 * static_cast<double>(interval.size) / (1 + growth));
}

/// The ranks, among the collected keys, of the new ends of an interval that has over `most` keys.
/// It keeps two thirds of that many, round the quantile of the `seen` values.
struct KeptRanks {
  int64_t first;
  int64_t last;
  int64_t collected;

  STEPFORM_SHARED KeptRanks(const Interval& interval, const IntervalCounts& counts, int64_t seen,
                            int64_t most)
      : collected(counts.between) {
    const int64_t kept = most * 2 / 3;
    const auto rank = static_cast<int64_t>(interval.quantile * static_cast<double>(seen));
    first = clamp<int64_t>(rank - counts.below - counts.at_low - kept / 2, 0, collected - 1 - kept);
    last = first + kept;
  }

  /// The narrower interval, given the keys at these ranks. An end that stays may be a tie that
  /// holds the quantile.
  STEPFORM_SHARED Interval between(Interval interval, Key at_first, Key at_last) const {
    if (first > 0) interval.low = at_first;
    if (last < collected - 1) interval.high = at_last;
    return interval;
  }
};

/// The counts about `narrower`: `counts`, which are those of the keys that `wider` collected, and
/// what it had only counted.
STEPFORM_SHARED IntervalCounts with_uncollected(IntervalCounts counts, const Interval& narrower,
                                                const IntervalCounts& of_wider,
                                                const Interval& wider) {
  const auto add = [&](Key end, int64_t count) {
    if (end < narrower.low) {
      counts.below += count;
    } else if (end == narrower.low) {
      counts.at_low += count;
    } else if (end <= narrower.high) {
      counts.at_high += count;
    }
  };
  counts.below += of_wider.below;
  add(wider.low, of_wider.at_low);
  add(wider.high, of_wider.at_high);
  return counts;
}

}  // namespace stepform::kernels
