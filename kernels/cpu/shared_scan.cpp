#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "kernels/cpu/shared_scan.hpp"
#include "kernels/cpu/sieve.hpp"
#include "kernels/cpu/start_runs.hpp"

namespace stepform::kernels::cpu {
namespace {

using Shape = StepWeights::Shape;

/// Moments and counts for each step, which a class reaches a range of in few additions. The counts
/// are kept as their changes from step to step. The moments would lose precision so, and are a
/// segment tree.
class StepTotals {
 public:
  StepTotals(int64_t horizon, int64_t intervals)
      : horizon_(horizon),
        intervals_(intervals),
        moments_(2 * horizon, kNoMoments),
        changes_((horizon + 1) * intervals) {}

  void add(StepWeights weights, const Moments& moments, std::span<const IntervalCounts> counts) {
    if (weights.shape != Shape::kOnce) {
      for (int64_t step = 0, before = 0; step < horizon_; ++step) {
        const int64_t times = weights.at(step);
        if (times > 0) merge(horizon_ + step, moments.repeated(times));
        if (times != before) change(step, counts, times - before);
        before = times;
      }
      return;
    }
    change(weights.begin, counts, 1);
    change(weights.end, counts, -1);
    int64_t end = horizon_ + weights.end;
    for (int64_t begin = horizon_ + weights.begin; begin < end; begin /= 2, end /= 2) {
      if (begin % 2 == 1) merge(begin++, moments);
      if (end % 2 == 1) merge(--end, moments);
    }
  }

  /// Calls `body(step, moments, counts)` for each step. Nothing may be added after it.
  template <class Body>
  void finish(const Body& body) {
    for (int64_t node = 2; node < 2 * horizon_; ++node) merge(node, moments_[node / 2]);
    for (int64_t step = 0; step < horizon_; ++step) {
      body(step, moments_[horizon_ + step], at(step));
      change(step + 1, at(step), 1);
    }
  }

 private:
  std::span<IntervalCounts> at(int64_t step) {
    return std::span(changes_).subspan(step * intervals_, intervals_);
  }

  void merge(int64_t node, const Moments& moments) {
    moments_[node] = moments_[node].merged(moments);
  }

  void change(int64_t step, std::span<const IntervalCounts> counts, int64_t times) {
    for (int64_t i = 0; i < intervals_; ++i) at(step)[i] += counts[i].repeated(times);
  }

  int64_t horizon_;
  int64_t intervals_;
  std::vector<Moments> moments_;
  std::vector<IntervalCounts> changes_;
};

/// Copies the rows' values into `values`, and calls `body(count)` for up to a sweep's worth.
template <class Body>
void gather(const SlabColumns& columns, const Part& part, const RowClass& rows, float* values,
            const Body& body) {
  int64_t count = 0;
  for (std::span<const int64_t> left = rows.single_rows; !left.empty();) {
    count = std::min(std::ssize(left), Sieve::kRun);
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) values[i] = *columns.actions_at(part.slot, left[i]);
    left = left.subspan(count);
    if (count == Sieve::kRun) body(std::exchange(count, 0));
  }
  for (Episode run : rows.runs) {
    while (run.begin < run.end) {
      const int64_t taken = std::min(run.end - run.begin, Sieve::kRun - count);
      std::copy_n(columns.actions_at(part.slot, run.begin), taken, values + count);
      run.begin += taken;
      count += taken;
      if (count == Sieve::kRun) body(std::exchange(count, 0));
    }
  }
  if (count > 0) body(count);
}

/// Sorts rows by the steps at which runs of starts reach them.
class RowClassifier {
 public:
  explicit RowClassifier(const ChunkRows& rows) : rows_(rows) {
    class_of(0, rows.horizon, Shape::kOnce);
  }

  /// Padding aside, a row counts at a step if the frame that reaches it there is one of `starts`.
  void add_rows(Episode starts, Episode own) {
    int64_t row = std::max(own.begin, starts.begin + rows_.first_step);
    const int64_t stop = std::min(own.end, starts.end + rows_.offset(rows_.horizon - 1));
    int64_t begin = rows_.steps_before(row - starts.end + 1);
    int64_t end = rows_.steps_before(row - starts.begin + 1);
    while (row < stop) {
      // The rows at which the range of steps loses its first, and gains another.
      const int64_t loses = starts.end + rows_.offset(begin);
      const int64_t gains = end < rows_.horizon ? starts.begin + rows_.offset(end) : stop;
      const int64_t next = std::min({loses, gains, stop});
      if (begin < end) class_of(begin, end, Shape::kOnce).add({row, next});
      begin += next == loses ? 1 : 0;
      end += next == gains ? 1 : 0;
      row = next;
    }
  }

  /// Of frames that lie a stride apart, one more runs past the episode's end with each step, and
  /// one fewer falls before its beginning.
  void add_padding(Episode starts, Episode episode, Episode own) {
    const int64_t length = starts.end - starts.begin;
    for (int64_t phase = 0; phase < std::min(rows_.stride, length); ++phase) {
      const int64_t frames = ceil_div(length - phase, rows_.stride);
      const int64_t before = episode.begin - (starts.begin + phase) - rows_.first_step;
      if (own.contains(episode.begin) && before > 0) {
        const int64_t end = ceil_div(before, rows_.stride);
        add_row(episode.begin, std::max<int64_t>(end - frames, 0), end, Shape::kFalling);
      }
      if (own.contains(episode.end - 1)) {
        const int64_t begin = rows_.steps_before(episode.end - (starts.end - 1 - phase)) - 1;
        add_row(episode.end - 1, begin, std::min(begin + frames, rows_.horizon - 1),
                Shape::kRising);
      }
    }
  }

  std::vector<RowClass> take() { return std::move(classes_); }

 private:
  RowClass& class_of(int64_t begin, int64_t end, Shape shape) {
    const int64_t name = (begin << 32) + (end << 2) + static_cast<int64_t>(shape);
    const auto [place, is_new] = places_.try_emplace(name, classes_.size());
    if (is_new) classes_.push_back({{static_cast<int>(begin), static_cast<int>(end), shape}});
    return classes_[place->second];
  }

  void add_row(int64_t row, int64_t begin, int64_t end, Shape shape) {
    if (begin < end) class_of(begin, end, shape).add({row, row + 1});
  }

  const ChunkRows& rows_;
  std::vector<RowClass> classes_;
  std::unordered_map<int64_t, std::size_t> places_;
};

}  // namespace

bool sharing_pays(const Series& series) {
  // A run adds a stride of rows for each step, and each costs as much as sweeping this many values.
  constexpr int64_t kRowCost = 16;
  if (series.starts == nullptr) return true;
  int64_t runs = 0;
  for_each_start_run(series, {0, series.frame_count}, [&](Episode /*run*/) { ++runs; });
  return runs * kRowCost <= series.frame_count / series.rows.stride;
}

std::vector<RowClass> classify_rows(const Series& series, Episode frames) {
  const ChunkRows& rows = series.rows;
  RowClassifier classifier(rows);
  for_each_episode(series, frames, [&](Episode episode, Episode own) {
    const Episode chunks = series.edge == Edge::kDrop ? series.counted(episode, 0) : episode;
    const int64_t ahead = std::max<int64_t>(rows.offset(rows.horizon - 1), 0);
    const Episode reaching{std::max(chunks.begin, own.begin - ahead),
                           std::min(chunks.end, own.end - rows.first_step)};
    for_each_start_run(series, reaching, [&](Episode starts) {
      classifier.add_rows(starts, own);
      if (series.edge == Edge::kRepeat) classifier.add_padding(starts, episode, own);
    });
  });
  return classifier.take();
}

void scan_shared(const SlabColumns& columns, const Part& part, const std::vector<RowClass>& classes,
                 const Plan& plan, const ScanOutput& out) {
  const int64_t dimension = part.model.column;
  const int64_t pooled = plan.starts[plan.groups.pooled(dimension)];
  const int64_t count = plan.starts[plan.groups.pooled(dimension) + 1] - pooled;
  std::vector<const Interval*> intervals(count);
  for (int64_t i = 0; i < count; ++i) intervals[i] = &plan.intervals[pooled + i];
  Sieve sieve;
  sieve.aim(std::span(intervals));

  StepTotals totals(plan.groups.horizon, count);
  std::vector<IntervalCounts> counts(count);
  std::array<float, Sieve::kRun + kSweepSlack> values{};
  Moments inner = kNoMoments;  // Every step has these, so a sweep may take them as seen.
  for (const RowClass& rows : classes) {
    const bool is_inner = &rows == classes.data();
    const auto keep = [&](const Interval& interval, const IntervalCounts& found,
                          std::span<const Key> keys) {
      const int64_t index = &interval - plan.intervals.data();
      counts[index - pooled] += found;
      SharedKeys& kept = out.shared[plan.shared_place(index)];
      const int64_t room = plan.shared_room[plan.shared_place(index)];
      if (!kept.admit(is_inner ? keys.size() : 0, is_inner ? 0 : keys.size(), room)) return;
      if (is_inner) {
        kept.inner.insert(kept.inner.end(), keys.begin(), keys.end());
      } else {
        for (const Key key : keys) kept.edges.push_back({key, rows.weights});
      }
    };
    std::ranges::fill(counts, IntervalCounts{});
    Moments moments = kNoMoments;
    gather(columns, part, rows, values.data(), [&](int64_t size) {
      const FrameRun run = columns.run_of(values.data(), size);
      moments = moments.merged(sieve.add({&run, 1}, is_inner ? moments : inner));
      if (sieve.is_full()) sieve.drain(std::span(intervals), keep);
    });
    sieve.drain(std::span(intervals), keep);
    totals.add(rows.weights, moments, counts);
    if (is_inner) inner = moments;
  }

  totals.finish([&](int64_t step, const Moments& moments, std::span<const IntervalCounts> found) {
    const int64_t cell = step * plan.groups.width + dimension;
    out.moments[cell] = out.moments[cell].merged(moments);
    for (int64_t i = 0; i < count; ++i) {
      out.counts[plan.starts[cell] + i] += found[i];
      out.counts[pooled + i] += found[i];
    }
  });
}

}  // namespace stepform::kernels::cpu
