// A tally whose intervals narrow, on the host. kernels/stats/narrowing.hpp has the rule.

#include <algorithm>
#include <array>

#include "host/stats/tally.hpp"
#include "kernels/cpu/keys.hpp"
#include "kernels/stats/narrowing.hpp"
#include "runtime/threads.hpp"

namespace stepform::host {
namespace {

using kernels::Interval;
using kernels::IntervalCounts;
using kernels::Key;
using std::int64_t;

/// Moves an interval's ends inwards, and leaves the keys that are still between them at the front.
void move_ends(Interval& interval, IntervalCounts& counts, Key* keys, Key low, Key high) {
  Interval narrower = interval;
  narrower.low = low;
  narrower.high = high;
  const IntervalCounts of_keys =
      kernels::cpu::split({keys, static_cast<std::size_t>(counts.between)}, low, high, keys);
  counts = kernels::with_uncollected(of_keys, narrower, counts, interval);
  interval = narrower;
}

/// Keeps fewer than `most` keys, round the quantile of the `seen` values.
void close_in(Interval& interval, IntervalCounts& counts, Key* keys, int64_t seen, int64_t most) {
  const kernels::KeptRanks kept(interval, counts, seen, most);
  const std::array<int64_t, 2> ranks{kept.first, kept.last};
  std::array<Key, 2> ends{};
  kernels::cpu::select({keys, static_cast<std::size_t>(counts.between)}, ranks, ends.data());
  const Interval narrower = kept.between(interval, ends[0], ends[1]);
  move_ends(interval, counts, keys, narrower.low, narrower.high);
}

}  // namespace

void Tally::make_room(const Context& context) {
  if (!narrowed_) return;
  const kernels::Groups& groups = plan_->groups;
  runtime::run_tasks(groups.count(), runtime::thread_limit(context), [&](int64_t task, int) {
    const int64_t group = groups.count() - 1 - task;
    const int64_t values = kernels::values_in(groups, moments_.data(), group);
    const int64_t next = kernels::cpu::kSlabFrames * (group < groups.cells() ? 1 : groups.horizon);
    for (int64_t index = plan_->starts[group]; index < plan_->starts[group + 1]; ++index) {
      Interval& interval = narrowed_->intervals[index];
      const int64_t most = kernels::most_keys_to_keep(interval, values, next);
      if (interval.collects() && counts_[index].between > most && collected(index)) {
        close_in(interval, counts_[index], keys_.data<Key>() + interval.first, values, most);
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
  const int64_t seen = kernels::values_in(plan_->groups, moments_.data(), group);
  const auto own_keys = collected(index);
  const auto their_keys = other.collected(index);
  if (low > high || !own_keys || !their_keys) {
    // They share no counts. All that is known is that the keys are somewhere.
    own.low = -kernels::kMaxKey;
    own.high = kernels::kMaxKey;
    own.size = 0;
    counts = {.between = seen};
    return;
  }
  std::vector<Key> keys(own_keys->size() + their_keys->size());
  std::ranges::copy(*own_keys, keys.begin());
  move_ends(own, counts, keys.data(), low, high);
  std::ranges::copy(*their_keys, keys.begin() + counts.between);
  move_ends(theirs, added, keys.data() + counts.between, low, high);
  counts += added;
  if (counts.between > own.size) close_in(own, counts, keys.data(), seen, own.size);
  std::copy_n(keys.begin(), std::min(counts.between, own.size), keys_.data<Key>() + own.first);
}

}  // namespace stepform::host
