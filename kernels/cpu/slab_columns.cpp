#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/runs.hpp"
#include "kernels/cpu/slab_columns.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Rows that stay in the first-level cache while each dimension is taken from them.
constexpr int64_t kRowsPerBlock = 128;
constexpr int64_t kRowsPerTask = 8 * kRowsPerBlock;

}  // namespace

SlabColumns::SlabColumns(const Series& series, std::vector<int64_t> dimensions, int64_t frames)
    : series_(series),
      dimensions_(std::move(dimensions)),
      stride_(Slab::max_rows(series, frames)),
      memory_(std::make_unique_for_overwrite<float[]>(2 * stride_ * dimensions_.size())) {}

Fault SlabColumns::load(const Slab& slab, const Context& context) {
  frames_ = slab.frames;
  rows_ = slab.rows;
  first_episode_ = find_episode(series_.offsets, series_.episode_count, frames_.begin);
  std::vector<Fault> faults(ceil_div(rows_.end - rows_.begin, kRowsPerTask), kNoFault);
  run_tasks(std::ssize(faults), thread_limit(context), [&](int64_t task, int /*worker*/) {
    const int64_t begin = rows_.begin + task * kRowsPerTask;
    const int64_t end = std::min(begin + kRowsPerTask, rows_.end);
    vectorized([&] {
      for (int64_t row = begin; row < end && faults[task] == kNoFault; row += kRowsPerBlock) {
        faults[task] = load_rows(row, std::min(row + kRowsPerBlock, end));
      }
    });
  });
  return std::ranges::min(faults);
}

Fault SlabColumns::load_rows(int64_t begin, int64_t end) {
  const Series series = series_;
  const int64_t count = end - begin;
  std::array<int64_t, kRowsPerBlock> held;
  int64_t episode = find_episode(series.offsets, series.episode_count, begin);
  for (int64_t row = begin; row < end; ++row) {
    while (series.offsets[episode + 1] <= row) ++episode;
    held[row - begin] = series.rows.held(series.episode(episode), row);
  }

  Fault fault = kNoFault;
  for (int64_t slot = 0; slot < std::ssize(dimensions_); ++slot) {
    const int64_t dimension = dimensions_[slot];
    float* values = column(slot) + (begin - rows_.begin);
    for (int64_t i = 0; i < count; ++i) values[i] = series.value(held[i], dimension);
    if (const int64_t bad = first_not_finite({values, values + count}); bad < count) {
      fault = std::min(fault, fault_at(held[bad], false, dimension));
    }
    const int64_t state_column = series.delta_column(dimension);
    values = bases(slot) + (begin - rows_.begin);
    for (int64_t i = 0; i < count; ++i) values[i] = series.base(begin + i, state_column);
    if (const int64_t bad = first_not_finite({values, values + count}); bad < count) {
      fault = std::min(fault, fault_at(begin + bad, true, state_column));
    }
  }
  return fault;
}

int64_t SlabColumns::read(int64_t slot, int64_t step, Cursor& cursor, float* out,
                          int64_t room) const {
  const int64_t shift = series_.rows.first_step + step;
  const auto action_at = [&](int64_t row) { return column(slot) + (row - rows_.begin); };
  float* const first = out;
  vectorized([&] {
    while (room > 0 && cursor.frame < frames_.end) {
      const Episode episode = series_.episode(cursor.episode);
      const Episode counted = series_.counted(episode, step);
      const int64_t begin = std::max(cursor.frame, counted.begin);
      const int64_t end = std::min({counted.end, frames_.end, begin + room});
      // Frames `[from, to)` read their own row. Those before and after repeat the nearest one.
      const int64_t from = clamp(episode.begin - shift, begin, std::max(begin, end));
      const int64_t to = clamp(episode.end - shift, from, std::max(begin, end));
      const auto emit = [&](int64_t frame, int64_t count, auto action) {
        const float* base = bases(slot) + (frame - rows_.begin);
        cover(count, [=, out = out](int64_t i) { out[i] = action(i) - base[i]; });
        out += count;
        room -= count;
      };
      if (begin < from)
        emit(begin, from - begin, [a = *action_at(episode.begin)](int64_t) { return a; });
      if (from < to)
        emit(from, to - from, [a = action_at(from + shift)](int64_t i) { return a[i]; });
      if (to < end) emit(to, end - to, [a = *action_at(episode.end - 1)](int64_t) { return a; });

      const bool episode_is_over = end >= std::min(counted.end, frames_.end);
      cursor =
          episode_is_over ? Cursor{cursor.episode + 1, episode.end} : Cursor{cursor.episode, end};
    }
  });
  return out - first;
}

}  // namespace stepform::kernels::cpu
