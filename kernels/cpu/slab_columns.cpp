#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/slab_columns.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

constexpr int64_t kRowsPerTask = 1024;

}  // namespace

SlabColumns::SlabColumns(const Series& series, std::vector<int64_t> dimensions, int64_t frames)
    : series_(series),
      dimensions_(std::move(dimensions)),
      stride_(ceil_div<int64_t>(Slab::max_rows(series, frames), 32) * 32 + 16),
      memory_(std::make_unique_for_overwrite<float[]>((2 * dimensions_.size() + 1) * stride_ +
                                                      kSweepSlack)) {
  std::fill_n(memory_.get(), stride_, 0.0F);
  for (int64_t slot = 0; slot < std::ssize(dimensions_); ++slot) {
    const Relative::Source source = series.relative.source(dimensions_[slot]);
    actions_.push_back({source.action_column, column(slot)});
    if (source.reads_state()) bases_.push_back({source.state_column, bases(slot)});
  }
}

Fault SlabColumns::load(const Slab& slab, const Context& context) {
  frames_ = slab.frames;
  rows_ = slab.rows;
  first_episode_ = find_episode(series_.offsets, series_.episode_count, frames_.begin);
  std::vector<Fault> faults(ceil_div(rows_.end - rows_.begin, kRowsPerTask), kNoFault);
  runtime::run_tasks(std::ssize(faults), runtime::thread_limit(context),
                     [&](int64_t task, int /*worker*/) {
                       const int64_t begin = rows_.begin + task * kRowsPerTask;
                       faults[task] = load_rows(begin, std::min(begin + kRowsPerTask, rows_.end));
                     });
  return std::ranges::min(faults);
}

Fault SlabColumns::load_rows(int64_t begin, int64_t end) {
  std::array<int64_t, kRowsPerTask> storage;
  const std::span rows(storage.data(), end - begin);
  const int64_t at = begin - rows_.begin;
  Fault fault = kNoFault;
  const auto take = [&](bool in_state) {
    const std::vector<TakenColumn>& columns = in_state ? bases_ : actions_;
    transpose(in_state ? series_.state : series_.values, rows, columns, at);
    for (const auto [column, out] : columns) {
      const int64_t bad = first_not_finite({out + at, rows.size()});
      if (bad < std::ssize(rows)) fault = std::min(fault, fault_at(rows[bad], in_state, column));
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

std::span<const FrameRun> SlabColumns::read(int64_t slot, int64_t step, Cursor& cursor,
                                            int64_t room, std::span<FrameRun> runs) const {
  const int64_t shift = series_.rows.first_step + step;
  std::size_t used = 0;
  const auto emit = [&](int64_t begin, int64_t end, int64_t row, bool repeats) {
    if (begin >= end) return;
    runs[used++] = {column(slot) + (row - rows_.begin), bases(slot) + (begin - rows_.begin),
                    static_cast<int>(end - begin), repeats};
    room -= end - begin;
  };
  while (room > 0 && used + 3 <= runs.size() && cursor.frame < frames_.end) {
    const Episode episode = series_.episode(cursor.episode);
    const Episode counted = series_.counted(episode, step);
    const int64_t begin = std::max(cursor.frame, counted.begin);
    const int64_t end = std::min({counted.end, frames_.end, begin + room});
    // Frames `[from, to)` read their own row. Those before and after repeat the nearest one.
    const int64_t from = clamp(episode.begin - shift, begin, std::max(begin, end));
    const int64_t to = clamp(episode.end - shift, from, std::max(begin, end));
    emit(begin, from, episode.begin, true);
    emit(from, to, from + shift, false);
    emit(to, end, episode.end - 1, true);

    const bool episode_is_over = end >= std::min(counted.end, frames_.end);
    cursor =
        episode_is_over ? Cursor{cursor.episode + 1, episode.end} : Cursor{cursor.episode, end};
  }
  return runs.first(used);
}

}  // namespace stepform::kernels::cpu
