#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "kernels/cpu/heartbeat.hpp"
#include "kernels/cpu/shared_scan.hpp"
#include "kernels/cpu/sieve.hpp"
#include "kernels/cpu/slab_columns.hpp"
#include "kernels/stats/scan.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

constexpr int64_t kRun = Sieve::kRun;
constexpr int64_t kSlabValues = int64_t{1} << 22;
/// Frames for which a pose's values are made at a time: all of them fit the second-level cache.
constexpr int64_t kMadeFrames = 8192;
/// An odd number of cache lines, with room for the vectors that pass the last frame.
constexpr int64_t kMadeStride = kMadeFrames + 16;
static_assert(kMadeStride >= kMadeFrames + std::max(kLanes, kSweepSlack));

/// Scans cells of one slab. Only this task writes to its cells' intervals, but others may be at the
/// same dimension's pooled ones.
class CellScanner {
 public:
  CellScanner(const Plan& plan, const ScanOutput& out, std::span<std::mutex> pooled_mutexes)
      : plan_(plan), out_(out), pooled_mutexes_(pooled_mutexes) {}

  /// `next_runs()` gives up to `kRun` of the cell's frames, and none at the end.
  template <class NextRuns>
  void scan(int64_t cell, const NextRuns& next_runs) {
    intervals_.clear();
    plan_.for_each_interval(cell, [&](int64_t index, int64_t /*group*/) {
      intervals_.push_back(&plan_.intervals[index]);
    });
    if (intervals_.empty() && !plan_.wants_moments) return;
    sieve_.aim(std::span(intervals_));
    const auto drain = [&] {
      sieve_.drain(std::span(intervals_),
                   [&](const Interval& interval, const IntervalCounts& found,
                       std::span<const Key> keys) { tally(cell, interval, found, keys); });
    };

    Moments moments = kNoMoments;
    for (std::span<const FrameRun> runs = next_runs(); !runs.empty(); runs = next_runs()) {
      if (plan_.wants_moments) {
        moments = moments.merged(sieve_.add(runs, out_.moments[cell].merged(moments)));
      } else {
        sieve_.add(runs);
      }
      if (sieve_.is_full()) drain();
    }
    drain();
    if (plan_.wants_moments) out_.moments[cell] = out_.moments[cell].merged(moments);
  }

 private:
  void tally(int64_t cell, const Interval& interval, const IntervalCounts& found,
             std::span<const Key> keys) {
    const int64_t index = &interval - plan_.intervals.data();
    std::unique_lock lock(pooled_mutexes_[cell % plan_.groups.width], std::defer_lock);
    if (index >= plan_.starts[cell + 1]) lock.lock();
    IntervalCounts& counts = out_.counts[index];
    if (!interval.collects()) {
      int64_t* bins = out_.bins + interval.first;
      const Key low = interval.low;
      const int shift = interval.shift;
      bins[0] += found.at_low;
      bins[distance(low, interval.high) >> shift] += found.at_high;
      for (const Key key : keys) ++bins[distance(low, key) >> shift];
    } else if (counts.between + found.between <= interval.size) {
      std::copy_n(keys.data(), keys.size(), out_.keys + interval.first + counts.between);
    }
    counts += found;
  }

  const Plan& plan_;
  const ScanOutput& out_;
  std::span<std::mutex> pooled_mutexes_;
  std::vector<const Interval*> intervals_;
  Sieve sieve_;
};

/// Plain deltas are subtracted as they are swept.
void scan_plain(CellScanner& scanner, const SlabColumns& columns, const Part& part, int64_t step,
                int64_t first_cell) {
  std::array<FrameRun, 64> runs;
  SlabColumns::Cursor cursor = columns.start();
  scanner.scan(first_cell, [&] { return columns.read(part.slot, step, cursor, kRun, runs); });
}

/// The cells of a pose share their arithmetic. Its values, and an angle's, are made for a stretch
/// of frames, and then swept, `kRun` frames at a time: no run lies across a multiple of that.
void scan_made(CellScanner& scanner, const SlabColumns& columns, const Part& part, int64_t step,
               int64_t first_cell, std::unique_ptr<float[]>& memory) {
  if (!memory)
    memory = std::make_unique_for_overwrite<float[]>((kPositionWidth + kMostWritten) * kMadeStride);
  std::array<FrameRun, 64> runs;
  std::vector<FrameRun> made_runs;  // Of the part's first dimension.
  SlabColumns::Cursor cursor = columns.start();
  for (bool is_over = false; !is_over;) {
    made_runs.clear();
    for (int64_t made = 0; made < kMadeFrames && !is_over;) {
      const auto read = columns.read(part.slot, step, cursor, kRun - made % kRun, runs);
      is_over = read.empty();
      for (const FrameRun& run : read) {
        columns.make_values(part, run, {memory.get() + made, kMadeStride});
        if (made % kRun == 0 || run.skipped > 0 || made_runs.back().skipped > 0) {
          made_runs.push_back(columns.run_of(memory.get() + made, 0));
          made_runs.back().skipped = run.skipped;
          made_runs.back().starts = run.starts;
        }
        made_runs.back().count += run.count;
        made += run.count;
      }
    }
    for (int i = 0; i < part.width(part.model) && !made_runs.empty(); ++i) {
      auto next = made_runs.cbegin();
      scanner.scan(first_cell + i, [&] {
        const auto first = next;
        for (int64_t frames = 0; frames < kRun && next != made_runs.cend(); ++next)
          frames += next->count;
        return std::span(first, next);
      });
      for (FrameRun& run : made_runs) run.actions += kMadeStride;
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
  // Shared parts are a task each, and come last, since they are short.
  const bool shares_moments = plan.intervals.empty() && sharing_pays(series);
  const auto by_step = [&](const Part& part) {
    return !plan.wants_moments || !series.steps_share(part.model.column) ||
           !(plan.shares(part.model.column) || shares_moments);
  };
  const int64_t stepped = std::ranges::stable_partition(parts, by_step).begin() - parts.begin();
  // Any other task is some steps of one part. Sixteen tasks a thread even out their finish, and
  // none takes long.
  const int64_t steps_per_task = std::min<int64_t>(
      ceil_div(horizon, ceil_div(int64_t{16} * threads, std::max<int64_t>(stepped, 1))), 256);
  const int64_t step_tasks = stepped * ceil_div(horizon, steps_per_task);

  SlabColumns columns(series, std::move(parts), slab_frames);
  std::vector<std::mutex> pooled_mutexes(plan.groups.width);
  std::vector<std::unique_ptr<float[]>> made(threads);
  Heartbeat heartbeat(progress);
  for (int64_t first = 0; first < series.frame_count; first += slab_frames) {
    const Slab slab(series, first, slab_frames);
    if (const Fault fault = columns.load(slab, context); fault != kNoFault) return fault;
    const auto classes =
        stepped < count ? classify_rows(series, slab.frames) : std::vector<RowClass>();
    const auto scan_steps = [&](int64_t task, int worker) {
      heartbeat.beat(worker);
      if (task >= step_tasks) {
        return scan_shared(columns, columns.parts()[stepped + task - step_tasks], classes, plan,
                           out);
      }
      const Part& part = columns.parts()[task % stepped];
      const int64_t begin = task / stepped * steps_per_task;
      CellScanner scanner(plan, out, pooled_mutexes);
      for (int64_t step = begin; step < std::min(begin + steps_per_task, horizon); ++step) {
        const int64_t cell = step * plan.groups.width + part.model.column;
        if (part.kind == Part::Kind::kPlain) {
          scan_plain(scanner, columns, part, step, cell);
        } else {
          scan_made(scanner, columns, part, step, cell, made[worker]);
        }
      }
    };
    runtime::run_tasks(step_tasks + count - stepped, threads, scan_steps);
    if (progress) progress(slab.frames.end - first);
  }
  return kNoFault;
}

}  // namespace stepform::kernels::cpu
