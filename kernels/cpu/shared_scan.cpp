#include <algorithm>
#include <array>
#include <unordered_map>

#include "kernels/cpu/shared_scan.hpp"
#include "kernels/cpu/sieve.hpp"

namespace stepform::kernels::cpu {
namespace {

using Shape = StepWeights::Shape;

/// Moments and counts for each step. They are a segment tree, so that a class reaches a range of
/// steps in few additions, and nothing is ever subtracted.
class StepTotals {
 public:
  StepTotals(int64_t horizon, int64_t intervals)
      : horizon_(horizon),
        intervals_(intervals),
        moments_(2 * horizon, kNoMoments),
        counts_(2 * horizon * intervals) {}

  void add(StepWeights weights, const Moments& moments, std::span<const IntervalCounts> counts) {
    if (weights.shape != Shape::kOnce) {
      for (int64_t step = 0; step < horizon_; ++step) {
        if (const int64_t times = weights.at(step)) add_to(horizon_ + step, moments, counts, times);
      }
      return;
    }
    int64_t end = horizon_ + weights.end;
    for (int64_t begin = horizon_ + weights.begin; begin < end; begin /= 2, end /= 2) {
      if (begin % 2 == 1) add_to(begin++, moments, counts, 1);
      if (end % 2 == 1) add_to(--end, moments, counts, 1);
    }
  }

  /// Calls `body(step, moments, counts)` for each step. Nothing may be added after it.
  template <class Body>
  void finish(const Body& body) {
    for (int64_t node = 2; node < 2 * horizon_; ++node) {
      add_to(node, moments_[node / 2], counts_of(node / 2), 1);
      if (node >= horizon_) body(node - horizon_, moments_[node], counts_of(node));
    }
  }

 private:
  std::span<IntervalCounts> counts_of(int64_t node) {
    return std::span(counts_).subspan(node * intervals_, intervals_);
  }

  void add_to(int64_t node, const Moments& moments, std::span<const IntervalCounts> counts,
              int64_t times) {
    moments_[node] = moments_[node].merged(moments.repeated(times));
    for (int64_t i = 0; i < intervals_; ++i) counts_of(node)[i] += counts[i].repeated(times);
  }

  int64_t horizon_;
  int64_t intervals_;
  std::vector<Moments> moments_;
  std::vector<IntervalCounts> counts_;
};

/// Copies the rows' values into `values`, and calls `body(count)` for up to a sweep's worth.
template <class Body>
void gather(const SlabColumns& columns, const Part& part, const RowClass& rows, float* values,
            const Body& body) {
  int64_t count = 0;
  for (Episode run : rows.runs) {
    while (run.begin < run.end) {
      const int64_t taken = std::min(run.end - run.begin, Sieve::kRun - count);
      const float* from = columns.actions_at(part.slot, run.begin);
      if (taken == 1) {
        values[count] = *from;
      } else {
        std::copy_n(from, taken, values + count);
      }
      run.begin += taken;
      count += taken;
      if (count == Sieve::kRun) body(std::exchange(count, 0));
    }
  }
  if (count > 0) body(count);
}

}  // namespace

std::vector<RowClass> classify_rows(const Series& series, Episode frames) {
  const int64_t horizon = series.rows.horizon;
  const int64_t first = series.rows.first_step;
  std::vector<RowClass> classes{{{0, static_cast<int>(horizon), Shape::kOnce}, {}}};
  std::unordered_map<int64_t, std::size_t> places;
  const auto add = [&](int64_t row, int64_t begin, int64_t end, Shape shape) {
    if (begin >= end || !frames.contains(row)) return;
    const int64_t name = (begin << 32) + (end << 2) + static_cast<int64_t>(shape);
    const auto [place, is_new] = places.try_emplace(name, classes.size());
    if (is_new) classes.push_back({{static_cast<int>(begin), static_cast<int>(end), shape}, {}});
    classes[place->second].runs.push_back({row, row + 1});
  };

  for (int64_t index = find_episode(series.offsets, series.episode_count, frames.begin);
       index < series.episode_count && series.offsets[index] < frames.end; ++index) {
    const Episode episode = series.episode(index);
    // Padding aside, a row counts at a step if the frame that reaches it there is one of these.
    const Episode chunks = series.edge == Edge::kDrop ? series.counted(episode, 0) : episode;
    const Episode own{std::max(episode.begin, frames.begin), std::min(episode.end, frames.end)};
    const int64_t inner_begin = clamp(chunks.begin + first + horizon - 1, own.begin, own.end);
    const int64_t inner_end = clamp(chunks.end + first, inner_begin, own.end);
    if (inner_begin < inner_end) classes[0].runs.push_back({inner_begin, inner_end});
    for (const Episode edge : {Episode{own.begin, inner_begin}, Episode{inner_end, own.end}}) {
      for (int64_t row = edge.begin; row < edge.end; ++row) {
        add(row, std::max<int64_t>(row - first - chunks.end + 1, 0),
            std::min(row - first - chunks.begin + 1, horizon), Shape::kOnce);
      }
    }
    if (series.edge != Edge::kRepeat) continue;
    const int64_t length = episode.end - episode.begin;
    add(episode.begin, std::max<int64_t>(-first - length, 0), -first, Shape::kFalling);
    add(episode.end - 1, -first, std::min(length - first, horizon - 1), Shape::kRising);
  }
  return classes;
}

void scan_shared(const SlabColumns& columns, const Part& part, const std::vector<RowClass>& classes,
                 const Plan& plan, const ScanOutput& out) {
  const int64_t dimension = part.model.column;
  const int64_t pooled = plan.starts[plan.groups.pooled(dimension)];
  const int64_t count = plan.starts[plan.groups.pooled(dimension) + 1] - pooled;
  std::vector<const Interval*> intervals(count);
  for (int64_t i = 0; i < count; ++i) intervals[i] = &plan.intervals[pooled + i];
  Sieve sieve;
  sieve.aim(intervals);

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
      if (sieve.is_full()) sieve.drain(intervals, keep);
    });
    sieve.drain(intervals, keep);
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
