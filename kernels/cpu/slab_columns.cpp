#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/slab_columns.hpp"
#include "kernels/cpu/start_runs.hpp"
#include "runtime/host_memory.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

constexpr int64_t kRowsPerTask = 1024;
/// Sweeping this many frames that start no chunk costs about as much as beginning another run.
constexpr int64_t kLongestSweptGap = 32;

Fault take_columns(const Series& series, bool in_state, std::span<const int64_t> rows,
                   std::span<const TakenColumn> columns, int64_t at) {
  transpose(in_state ? series.state : series.values, rows, columns, at);
  Fault fault = kNoFault;
  for (const auto [column, out] : columns) {
    const int64_t bad = first_not_finite({out + at, rows.size()});
    if (bad < std::ssize(rows)) fault = std::min(fault, fault_at(rows[bad], in_state, column));
  }
  return fault;
}

}  // namespace

SlabColumns::SlabColumns(const Series& series, std::vector<Part> parts, int64_t frames)
    : series_(series), stride_(ceil_div<int64_t>(Slab::max_rows(series, frames), 32) * 32 + 16) {
  set_parts(std::move(parts));
}

void SlabColumns::set_parts(std::vector<Part> parts) {
  parts_ = std::move(parts);
  has_bases_.clear();
  actions_.clear();
  bases_.clear();
  for (Part& part : parts_) {
    part.slot = static_cast<int>(has_bases_.size());
    has_bases_.insert(has_bases_.end(), part.is_pose() ? kPoseValues : 1, part.reads_state());
  }
  if (const int64_t count = 2 * std::ssize(has_bases_) + 1; count > columns_held_) {
    memory_ = std::static_pointer_cast<float>(
        runtime::allocate_host((count * stride_ + kSweepSlack) * sizeof(float)));
    columns_held_ = count;
    std::fill_n(memory_.get(), stride_, 0.0F);
  }
  for (const Part& part : parts_) {
    for (int i = 0; i < (part.is_pose() ? kPositionWidth : 1); ++i) {
      actions_.push_back({part.stored.column + i, column(part.slot + i)});
      if (part.reads_state()) bases_.push_back({part.state.column + i, bases(part.slot + i)});
    }
  }
  // Neighbouring columns are transposed together, in whatever order their parts are scanned.
  std::ranges::sort(actions_, {}, &TakenColumn::column);
  std::ranges::sort(bases_, {}, &TakenColumn::column);
}

Fault SlabColumns::load(const Slab& slab, const Context& context) {
  frames_ = slab.frames;
  rows_ = slab.rows;
  find_stretches();
  std::vector<Fault> faults(ceil_div(rows_.end - rows_.begin, kRowsPerTask), kNoFault);
  runtime::run_tasks(std::ssize(faults), runtime::thread_limit(context),
                     [&](int64_t task, int /*worker*/) {
                       const int64_t begin = rows_.begin + task * kRowsPerTask;
                       faults[task] = load_rows(begin, std::min(begin + kRowsPerTask, rows_.end));
                     });
  return std::ranges::min(faults);
}

void SlabColumns::find_stretches() {
  stretches_.clear();
  for_each_episode(series_, frames_, [&](Episode episode, Episode own) {
    const std::size_t earlier = stretches_.size();
    for_each_start_run(series_, own, [&](Episode run) {
      if (stretches_.size() > earlier &&
          run.begin - stretches_.back().frames.end <= kLongestSweptGap) {
        stretches_.back().frames.end = run.end;
      } else {
        stretches_.push_back({episode, run});
      }
    });
  });
  if (series_.starts == nullptr) return;
  const int64_t frames = frames_.end - frames_.begin;
  starts_.resize(frames + kSweepSlack);
  starts_before_.resize(frames + 1);
  for (int64_t i = 0; i < frames; ++i) {
    starts_[i] = series_.is_start(frames_.begin + i) ? 1 : 0;
    starts_before_[i + 1] = starts_before_[i] + starts_[i];
  }
}

Fault SlabColumns::load_rows(int64_t begin, int64_t end) {
  std::array<int64_t, kRowsPerTask> storage;
  const std::span rows(storage.data(), end - begin);
  const int64_t at = begin - rows_.begin;
  Fault fault = kNoFault;
  const auto take = [&](bool in_state) {
    fault =
        std::min(fault, take_columns(series_, in_state, rows, in_state ? bases_ : actions_, at));
    for (const Part& part : parts_) {
      if (!part.is_pose() || (in_state && !part.reads_state())) continue;
      fault = std::min(fault, load_rotation(part, in_state, rows, at));
    }
  };
  std::iota(rows.begin(), rows.end(), begin);
  take(true);
  if (series_.rows.hold.divisor() > 1) {
    int64_t episode = find_episode(series_.offsets, series_.episode_count, begin);
    for (int64_t& row : rows) {
      while (series_.offsets[episode + 1] <= row) ++episode;
      row = series_.rows.held(series_.episode(episode), row);
    }
  }
  take(false);
  return fault;
}

Fault SlabColumns::load_rotation(const Part& pose, bool in_state, std::span<const int64_t> rows,
                                 int64_t at) const {
  const Placement& in = in_state ? pose.state : pose.stored;
  const int first = in.column + kPositionWidth;
  float values[kMostRead][kRowsPerTask]{};
  std::array<TakenColumn, kMostRead> taken;
  for (int i = 0; i < kMostRead; ++i) taken[i] = {first + i, values[i]};
  const Fault fault =
      take_columns(series_, in_state, rows, std::span(taken).first(in.form.read_width()), 0);

  const int64_t slot = pose.slot + kPositionWidth;
  const Columns<float> quaternions{(in_state ? bases(slot) : column(slot)) + at, 2 * stride_};
  decode_columns<float>(in.form, {values[0], kRowsPerTask}, quaternions, std::ssize(rows));
  const int64_t bad = first_not_finite({quaternions[3], rows.size()});
  return bad < std::ssize(rows) ? std::min(fault, fault_at(rows[bad], in_state, first, true))
                                : fault;
}

void SlabColumns::make_values(const Part& part, const FrameRun& run, Columns<float> out) const {
  Columns<const float> action{run.actions, 2 * stride_};
  float repeated[kPoseValues][kLanes];
  if (run.repeats) {
    for (int i = 0; i < (part.is_pose() ? kPoseValues : 1); ++i)
      std::fill_n(repeated[i], kLanes, *action[i]);
    action = {repeated[0], kLanes, 0};
  }
  const Columns<const float> base{run.bases, part.reads_state() ? 2 * stride_ : 0};
  make_relative(part, PartColumns<float>::of(part, action), PartColumns<float>::of(part, base), out,
                run.count);
}

FrameRun SlabColumns::from_first_start(FrameRun run, int64_t frame) const {
  const int64_t at = frame - frames_.begin;
  const int values = starts_before_[at + run.count] - starts_before_[at];
  if (values == 0) return {};
  for (run.starts = &starts_[at]; *run.starts == 0; ++run.starts, ++run.bases, --run.count)
    run.actions += run.repeats ? 0 : 1;
  run.skipped = run.count - values;
  return run;
}

std::span<const FrameRun> SlabColumns::read(int64_t slot, int64_t step, Cursor& cursor,
                                            int64_t room, std::span<FrameRun> runs) const {
  // This loop meets every episode for every cell, so what it needs is taken once.
  const int64_t shift = series_.rows.offset(step);
  const Episode margins = series_.counted({0, 0}, step);
  const float* const actions = column(slot);
  const float* const base = bases(slot);
  const int64_t first_row = rows_.begin;
  const bool has_starts = !starts_.empty();
  const std::span stretches(stretches_);
  Cursor next = cursor;
  std::size_t used = 0;
  const auto emit = [&](int64_t begin, int64_t end, int64_t row, bool repeats) {
    if (begin >= end) return;
    FrameRun& run = runs[used] = {actions + (row - first_row), base + (begin - first_row),
                                  static_cast<int>(end - begin), repeats};
    if (has_starts) run = from_first_start(run, begin);
    used += run.count > 0 ? 1 : 0;
    room -= run.count;
  };
  while (room > 0 && used + 3 <= runs.size() && next.stretch < stretches.size()) {
    const auto [episode, frames] = stretches[next.stretch];
    const int64_t begin = std::max({next.frame, episode.begin + margins.begin, frames.begin});
    const int64_t last = std::min(episode.end + margins.end, frames.end);
    const int64_t end = std::min(last, begin + room);
    // Frames `[from, to)` read their own row. Those before and after repeat the nearest one.
    const int64_t from = clamp(episode.begin - shift, begin, std::max(begin, end));
    const int64_t to = clamp(episode.end - shift, from, std::max(begin, end));
    emit(begin, from, episode.begin, true);
    emit(from, to, from + shift, false);
    emit(to, end, episode.end - 1, true);
    next = end == last ? Cursor{next.stretch + 1, frames.end} : Cursor{next.stretch, end};
  }
  cursor = next;
  return runs.first(used);
}

}  // namespace stepform::kernels::cpu
