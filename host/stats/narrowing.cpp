// A tally whose intervals have less room than they would fill. As the data goes by, each closes in
// on where its quantile of the values so far lies, and counts the keys that it lets go. The counts
// stay exact, so data that drifts away makes a miss, and never a wrong result.

#include <algorithm>
#include <array>
#include <cmath>

#include "host/stats/tally.hpp"
#include "kernels/cpu/keys.hpp"
#include "runtime/threads.hpp"

namespace stepform::host {
namespace {

using kernels::Interval;
using kernels::IntervalCounts;
using kernels::Key;
using std::int64_t;

/// Moves an interval's ends inwards, and leaves the keys that are still between them at the front.
void move_ends(Interval& interval, IntervalCounts& counts, Key* keys, Key low, Key high) {
  IntervalCounts moved =
      kernels::cpu::split({keys, static_cast<std::size_t>(counts.between)}, low, high, keys);
  moved.below += counts.below;
  const auto add_end = [&](Key end, int64_t count) {
    if (end <= high) (end < low ? moved.below : end == low ? moved.at_low : moved.at_high) += count;
  };
  add_end(interval.low, counts.at_low);
  add_end(interval.high, counts.at_high);
  counts = moved;
  interval.low = low;
  interval.high = high;
}

/// Keeps some `wanted` keys, round the quantile of the `seen` values.
void close_in(Interval& interval, IntervalCounts& counts, Key* keys, int64_t seen, int64_t wanted) {
  const int64_t rank = std::llround(interval.quantile * static_cast<double>(seen));
  const int64_t first = std::clamp<int64_t>(rank - counts.below - counts.at_low - wanted / 2, 0,
                                            counts.between - 1 - wanted);
  const std::array<int64_t, 2> ranks{first, first + wanted};
  std::array<Key, 2> ends{};
  kernels::cpu::select({keys, static_cast<std::size_t>(counts.between)}, ranks, ends.data());
  // An end that stays may be a tie that holds the rank.
  move_ends(interval, counts, keys, first == 0 ? interval.low : ends[0],
            ranks[1] == counts.between - 1 ? interval.high : ends[1]);
}

}  // namespace

int64_t Tally::seen(int64_t group) const {
  const kernels::Groups& groups = plan_->groups;
  if (group < groups.cells()) return moments_[group].count;
  int64_t count = 0;
  for (int64_t cell = group % groups.width; cell < groups.cells(); cell += groups.width) {
    count += moments_[cell].count;
  }
  return count;
}

void Tally::make_room(const Context& context) {
  if (!narrowed_) return;
  const kernels::Groups& groups = plan_->groups;
  runtime::run_tasks(groups.count(), runtime::thread_limit(context), [&](int64_t task, int) {
    const int64_t group = groups.count() - 1 - task;
    const int64_t values = seen(group);
    const int64_t next = kernels::cpu::kSlabFrames * (group < groups.cells() ? 1 : groups.horizon);
    // What the next slab may add for each key that is there, with half as much to spare.
    const double growth = static_cast<double>(3 * next) / static_cast<double>(2 * values + next);
    for (int64_t index = plan_->starts[group]; index < plan_->starts[group + 1]; ++index) {
      Interval& interval = narrowed_->intervals[index];
      const auto most =
          static_cast<int64_t>(0.95 * static_cast<double>(interval.size) / (1 + growth));
      if (interval.collects() && counts_[index].between > most && collected(index)) {
        close_in(interval, counts_[index], keys_.data<Key>() + interval.first, values,
                 most * 2 / 3);
      }
    }
  });
}

void Tally::merge_narrowed(const Tally& other, int64_t group, int64_t index) {
  Interval& own = narrowed_->intervals[index];
  Interval theirs = other.plan().intervals[index];
  IntervalCounts& counts = counts_[index];
  IntervalCounts added = other.counts_[index];
  const Key low = std::max(own.low, theirs.low);
  const Key high = std::min(own.high, theirs.high);
  const auto own_keys = collected(index);
  const auto their_keys = other.collected(index);
  if (low > high || !own_keys || !their_keys) {
    // They share no counts. All that is known is that the keys are somewhere.
    own.low = -kernels::kMaxKey;
    own.high = kernels::kMaxKey;
    own.size = 0;
    counts = {.between = seen(group)};
    return;
  }
  std::vector<Key> keys(own_keys->size() + their_keys->size());
  std::ranges::copy(*own_keys, keys.begin());
  move_ends(own, counts, keys.data(), low, high);
  std::ranges::copy(*their_keys, keys.begin() + counts.between);
  move_ends(theirs, added, keys.data() + counts.between, low, high);
  counts += added;
  if (counts.between > own.size) close_in(own, counts, keys.data(), seen(group), own.size * 2 / 3);
  std::copy_n(keys.begin(), std::min(counts.between, own.size), keys_.data<Key>() + own.first);
}

}  // namespace stepform::host
