#include <algorithm>
#include <array>
#include <memory>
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
/// Frames for which a pose's values are made at a time: all of them fit the second-level cache.
constexpr int64_t kMadeFrames = 8192;
constexpr int64_t kMadeStride = kMadeFrames + 2 * kLanes;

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
  CellScanner(const Plan& plan, const ScanOutput& out, std::span<std::mutex> pooled_mutexes)
      : plan_(plan), out_(out), pooled_mutexes_(pooled_mutexes) {}

  /// `next_runs()` gives up to `kRun` of the cell's values, and none at the end.
  template <class NextRuns>
  void scan(int64_t cell, const NextRuns& next_runs) {
    pooled_mutex_ = &pooled_mutexes_[cell % plan_.groups.width];
    targets_.clear();
    plan_.for_each_interval(cell, [&](int64_t interval, int64_t group) {
      targets_.push_back({interval, group != cell});
    });
    if (targets_.empty() && !plan_.wants_moments) return;
    gap_ = widest_gap(plan_, targets_);

    Moments moments = kNoMoments;
    // With q01 and q99 the gap has some 97% of the values. The others wait until there is a run of
    // them, and only they meet the intervals.
    while (true) {
      const std::span<const FrameRun> runs = next_runs();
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

      std::unique_lock lock(*pooled_mutex_, std::defer_lock);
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
  std::span<std::mutex> pooled_mutexes_;

  std::mutex* pooled_mutex_ = nullptr;
  std::vector<Target> targets_;
  Gap gap_;
  int64_t waiting_count_ = 0;
  int64_t in_gap_ = 0;
  alignas(64) std::array<Key, kRun / 2 + kRun + kFilterSlack> waiting_;
  alignas(64) std::array<Key, kRun / 2 + kRun + kFilterSlack> between_;
};

/// Plain deltas are subtracted as they are swept.
void scan_plain(CellScanner& scanner, const SlabColumns& columns, const Part& part, int64_t step,
                int64_t first_cell) {
  std::array<FrameRun, 64> runs;
  SlabColumns::Cursor cursor = columns.start();
  scanner.scan(first_cell, [&] { return columns.read(part.slot, step, cursor, kRun, runs); });
}

/// The cells of a pose share their arithmetic. Its values, and an angle's, are made for a stretch
/// of frames, and then swept.
void scan_made(CellScanner& scanner, const SlabColumns& columns, const Part& part, int64_t step,
               int64_t first_cell, std::unique_ptr<float[]>& memory) {
  if (!memory)
    memory = std::make_unique_for_overwrite<float[]>((kPositionWidth + kMostWritten) * kMadeStride);
  std::array<FrameRun, 64> runs;
  SlabColumns::Cursor cursor = columns.start();
  for (bool is_over = false; !is_over;) {
    int64_t made = 0;
    while (made < kMadeFrames && !is_over) {
      const auto read = columns.read(part.slot, step, cursor, kMadeFrames - made, runs);
      is_over = read.empty();
      for (const FrameRun& run : read) {
        columns.make_values(part, run, {memory.get() + made, kMadeStride});
        made += run.count;
      }
    }
    for (int i = 0; i < part.width(part.model) && made > 0; ++i) {
      int64_t swept = 0;
      scanner.scan(first_cell + i, [&] {
        runs[0] =
            columns.run_of(memory.get() + i * kMadeStride + swept, std::min(kRun, made - swept));
        swept += runs[0].count;
        return std::span(runs).first(runs[0].count > 0 ? 1 : 0);
      });
    }
  }
}

/// The parts with a dimension that the plan still asks something of.
std::vector<Part> open_parts(const Series& series, const Plan& plan) {
  std::vector<Part> parts;
  for (int64_t dimension = 0; dimension < plan.groups.width; ++dimension) {
    bool open = plan.wants_moments;
    for (int64_t group = dimension; group < plan.groups.count(); group += plan.groups.width) {
      open = open || plan.starts[group] < plan.starts[group + 1];
    }
    if (!open) continue;
    const Part& part = parts.emplace_back(series.part_of(dimension));
    dimension = part.model.column + part.width(part.model) - 1;
  }
  return parts;
}

}  // namespace

Fault scan(const Series& series, const Plan& plan, const ScanOutput& out, const Progress& progress,
           const Context& context) {
  std::vector<Part> parts = open_parts(series, plan);
  const int64_t count = std::ssize(parts);
  if (count == 0) return kNoFault;
  const int64_t slots = count + (kPoseValues - 1) * std::ranges::count_if(parts, &Part::is_pose);
  const int64_t horizon = plan.groups.horizon;
  const int threads = runtime::thread_limit(context);
  const int64_t slab_frames = std::clamp<int64_t>(kSlabValues / slots, 64, kSlabFrames);
  // A task is some steps of one part. Sixteen tasks a thread even out their finish, and
  // none takes long.
  const int64_t steps_per_task =
      std::min<int64_t>(ceil_div(horizon, ceil_div(int64_t{16} * threads, count)), 256);

  SlabColumns columns(series, std::move(parts), slab_frames);
  std::vector<std::mutex> pooled_mutexes(plan.groups.width);
  std::vector<std::unique_ptr<float[]>> made(threads);
  Heartbeat heartbeat(progress);
  for (int64_t first = 0; first < series.frame_count; first += slab_frames) {
    const Slab slab(series, first, slab_frames);
    if (const Fault fault = columns.load(slab, context); fault != kNoFault) return fault;
    const auto scan_steps = [&](int64_t task, int worker) {
      const Part& part = columns.parts()[task % count];
      const int64_t begin = task / count * steps_per_task;
      CellScanner scanner(plan, out, pooled_mutexes);
      heartbeat.beat(worker);
      for (int64_t step = begin; step < std::min(begin + steps_per_task, horizon); ++step) {
        const int64_t cell = step * plan.groups.width + part.model.column;
        if (part.kind == Part::Kind::kPlain) {
          scan_plain(scanner, columns, part, step, cell);
        } else {
          scan_made(scanner, columns, part, step, cell, made[worker]);
        }
      }
    };
    runtime::run_tasks(count * ceil_div(horizon, steps_per_task), threads, scan_steps);
    if (progress) progress(slab.frames.end - first);
  }
  return kNoFault;
}

}  // namespace stepform::kernels::cpu
