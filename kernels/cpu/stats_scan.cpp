#include <algorithm>
#include <array>
#include <mutex>
#include <span>
#include <vector>

#include "kernels/cpu/heartbeat.hpp"
#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/slab_columns.hpp"
#include "kernels/stats/scan.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Values per sweep. If all of them are kept, their keys still fit the first-level cache.
constexpr int64_t kRun = 4096;
/// Frames per slab: one dimension's two columns then fit the second-level cache.
constexpr int64_t kSlabFrames = 32768;
constexpr int64_t kSlabValues = int64_t{1} << 22;

struct Target {
  int64_t interval;
  bool is_pooled;
};

/// Sorts `targets`, and finds the gap that the intervals' quantiles make the fullest.
Gap widest_gap(const Plan& plan, std::vector<Target>& targets) {
  std::ranges::sort(targets, {},
                    [&](Target target) { return plan.intervals[target.interval].low; });
  Gap widest;
  float share = 0.25F;  // Less is not worth a pass over the keys.
  int64_t low = -kMaxKey;
  float below = 0;
  const auto consider = [&](int64_t high, float quantile) {
    if (low > high || quantile - below <= share) return;
    widest = {static_cast<Key>(low), static_cast<Key>(high)};
    share = quantile - below;
  };
  for (const Target target : targets) {
    const Interval& interval = plan.intervals[target.interval];
    consider(int64_t{interval.low} - 1, interval.quantile);
    low = std::max(low, int64_t{interval.high} + 1);
    below = std::max(below, interval.quantile);
  }
  consider(kMaxKey, 1);
  return widest;
}

/// Scans cells of one slab. Only this task writes to its cells' intervals, but others may be at the
/// same dimension's pooled ones.
class CellScanner {
 public:
  CellScanner(const Plan& plan, const ScanOutput& out, const SlabColumns& columns, int64_t slot,
              std::mutex& pooled_mutex)
      : plan_(plan), out_(out), columns_(columns), slot_(slot), pooled_mutex_(pooled_mutex) {}

  void scan(int64_t cell) {
    targets_.clear();
    plan_.for_each_interval(cell, [&](int64_t interval, int64_t group) {
      targets_.push_back({interval, group != cell});
    });
    if (targets_.empty() && !plan_.wants_moments) return;
    gap_ = widest_gap(plan_, targets_);

    Moments moments = kNoMoments;
    SlabColumns::Cursor cursor = columns_.start();
    const int64_t step = cell / plan_.groups.width;
    // With q01 and q99 the gap has some 97% of the values. The others wait until there is a run of
    // them, and only they meet the intervals.
    while (true) {
      const auto runs = columns_.read(slot_, step, cursor, kRun, runs_);
      if (runs.empty()) break;
      Key* const keys = &waiting_[waiting_count_];
      Moments added = kNoMoments;
      const int64_t kept = plan_.wants_moments
                               ? sweep(runs, gap_, keys, out_.moments[cell].merged(moments), added)
                               : sweep(runs, gap_, keys);
      moments = moments.merged(added);
      for (const FrameRun& run : runs) in_gap_ += run.count;
      in_gap_ -= kept;
      waiting_count_ += kept;
      if (waiting_count_ >= kRun / 2) flush();
    }
    flush();
    if (plan_.wants_moments) out_.moments[cell] = out_.moments[cell].merged(moments);
  }

 private:
  void flush() {
    if (waiting_count_ > 0 || in_gap_ > 0) {
      tally({waiting_.data(), static_cast<std::size_t>(waiting_count_)}, in_gap_);
    }
    waiting_count_ = in_gap_ = 0;
  }

  void tally(std::span<const Key> keys, int64_t in_gap) {
    const Interval* counted = nullptr;
    IntervalCounts found;
    for (const Target target : targets_) {
      const Interval& interval = plan_.intervals[target.interval];
      // In a column of ties, which keeps all its keys, the intervals are mostly the same.
      if (counted == nullptr || counted->low != interval.low || counted->high != interval.high) {
        found = count_against(keys, interval.low, interval.high);
        counted = &interval;
      }
      int64_t kept = 0;
      if (found.between > 0 && interval.size > 0) {
        kept = keep_inside(keys, interval.low + 1, interval.high - 1, between_.data());
      }

      std::unique_lock lock(pooled_mutex_, std::defer_lock);
      if (target.is_pooled) lock.lock();
      IntervalCounts& counts = out_.counts[target.interval];
      if (!interval.collects()) {
        int64_t* bins = out_.bins + interval.first;
        const Key low = interval.low;
        const int shift = interval.shift;
        bins[0] += found.at_low;
        bins[distance(low, interval.high) >> shift] += found.at_high;
        for (int64_t i = 0; i < kept; ++i) ++bins[distance(low, between_[i]) >> shift];
      } else if (counts.between + kept <= interval.size) {
        std::copy_n(between_.data(), kept, out_.keys + interval.first + counts.between);
      }
      counts += found;
      if (interval.low > gap_.high) counts.below += in_gap;
    }
  }

  const Plan& plan_;
  const ScanOutput& out_;
  const SlabColumns& columns_;
  int64_t slot_;
  std::mutex& pooled_mutex_;

  std::vector<Target> targets_;
  Gap gap_;
  int64_t waiting_count_ = 0;
  int64_t in_gap_ = 0;
  std::array<FrameRun, 64> runs_;
  alignas(64) std::array<Key, kRun / 2 + kRun + kFilterSlack> waiting_;
  alignas(64) std::array<Key, kRun / 2 + kRun + kFilterSlack> between_;
};

/// The dimensions that the plan still asks something of.
std::vector<int64_t> open_dimensions(const Plan& plan) {
  std::vector<int64_t> dimensions;
  for (int64_t dimension = 0; dimension < plan.groups.width; ++dimension) {
    bool open = plan.wants_moments;
    for (int64_t group = dimension; group < plan.groups.count(); group += plan.groups.width) {
      open = open || plan.starts[group] < plan.starts[group + 1];
    }
    if (open) dimensions.push_back(dimension);
  }
  return dimensions;
}

}  // namespace

Fault scan(const Series& series, const Plan& plan, const ScanOutput& out, const Progress& progress,
           const Context& context) {
  const std::vector<int64_t> dimensions = open_dimensions(plan);
  const int64_t slots = std::ssize(dimensions);
  if (slots == 0) return kNoFault;
  const int64_t horizon = plan.groups.horizon;
  const int threads = runtime::thread_limit(context);
  const int64_t slab_frames = std::clamp<int64_t>(kSlabValues / slots, 64, kSlabFrames);
  // A task is some steps of one dimension. Sixteen tasks a thread even out their finish, and
  // none takes long.
  const int64_t steps_per_task =
      std::min<int64_t>(ceil_div(horizon, ceil_div(int64_t{16} * threads, slots)), 256);

  SlabColumns columns(series, dimensions, slab_frames);
  std::vector<std::mutex> pooled_mutexes(slots);
  Heartbeat heartbeat(progress);
  for (int64_t first = 0; first < series.frame_count; first += slab_frames) {
    const Slab slab(series, first, slab_frames);
    if (const Fault fault = columns.load(slab, context); fault != kNoFault) return fault;
    const auto scan_steps = [&](int64_t task, int worker) {
      const int64_t slot = task % slots;
      const int64_t begin = task / slots * steps_per_task;
      CellScanner scanner(plan, out, columns, slot, pooled_mutexes[slot]);
      heartbeat.beat(worker);
      for (int64_t step = begin; step < std::min(begin + steps_per_task, horizon); ++step) {
        scanner.scan(step * plan.groups.width + dimensions[slot]);
      }
    };
    runtime::run_tasks(slots * ceil_div(horizon, steps_per_task), threads, scan_steps);
    if (progress) progress(slab.frames.end - first);
  }
  return kNoFault;
}

}  // namespace stepform::kernels::cpu
