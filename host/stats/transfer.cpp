// What is stored of a selection and a tally. This is a stored format: bytes.hpp has its version.

#include <algorithm>
#include <cstdlib>

#include "host/stats/bytes.hpp"
#include "host/stats/selection.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

void transfer_moments(ByteStream& stream, std::vector<kernels::Moments>& all) {
  stream.list(all, [&](kernels::Moments& moments) {
    stream.counts(moments.count);
    stream.numbers(moments.mean, moments.squares, moments.min, moments.max);
    ByteStream::expect(std::min(moments.min, moments.max) >= -kernels::kMaxKey &&
                       (moments.count == 0 || moments.min <= moments.max));
  });
}

/// Whether each group of a dimension has as many intervals as the pooled one, and no room in them.
bool is_laid_out_to_share(const kernels::Plan& plan, int64_t dimension) {
  const auto intervals_of = [&](int64_t group) {
    return std::span(plan.intervals)
        .subspan(plan.starts[group], plan.starts[group + 1] - plan.starts[group]);
  };
  const auto same = [](const kernels::Interval& a, const kernels::Interval& b) {
    return a.low == b.low && a.high == b.high && a.size == 0;
  };
  const auto pooled = intervals_of(plan.groups.pooled(dimension));
  for (int64_t group = dimension; group < plan.groups.count(); group += plan.groups.width) {
    if (!std::ranges::equal(intervals_of(group), pooled, same)) return false;
  }
  return true;
}

void transfer_sharing(ByteStream& stream, kernels::Plan& plan) {
  stream.list(plan.shared_room, [&](int64_t& room) { stream.counts(room); });
  if (plan.shared_room.empty()) return;
  ByteStream::expect(plan.wants_moments &&
                     std::ssize(plan.shared_room) == plan.shared_place(std::ssize(plan.intervals)));
  for (int64_t dimension = 0; dimension < plan.groups.width; ++dimension) {
    ByteStream::expect(!plan.shares(dimension) || is_laid_out_to_share(plan, dimension));
  }
}

/// Each interval's place follows from the sizes before it, so it is not stored.
void transfer_plan(ByteStream& stream, kernels::Plan& plan, int64_t workspace) {
  stream.flag(plan.wants_moments);
  stream.list(plan.starts, [&](int64_t& start) { stream.numbers(start); });
  plan.bin_count = plan.key_count = 0;
  stream.list(plan.intervals, [&](kernels::Interval& interval) {
    stream.numbers(interval.low, interval.high, interval.shift, interval.quantile, interval.size);
    ByteStream::expect(-kernels::kMaxKey <= interval.low && interval.low <= interval.high &&
                       interval.shift >= kernels::Interval::kCollects && interval.shift < 32);
    const int64_t span = kernels::distance(interval.low, interval.high);
    ByteStream::expect(interval.collects()
                           ? interval.size >= 0 && interval.size <= workspace - plan.key_count
                           : interval.size == (span >> interval.shift) + 1 &&
                                 interval.size <= 1 << kernels::kMaxBinBits);
    int64_t& used = interval.collects() ? plan.key_count : plan.bin_count;
    interval.first = std::exchange(used, used + interval.size);
  });
  ByteStream::expect(std::ssize(plan.starts) == plan.groups.count() + 1 &&
                     plan.starts.front() == 0 && plan.starts.back() == std::ssize(plan.intervals) &&
                     std::ranges::is_sorted(plan.starts));
  if (stream.version() < 2) return;
  stream.flag(plan.narrows);
  ByteStream::expect(plan.wants_moments || !plan.narrows);
  transfer_sharing(stream, plan);
}

/// Whether the plans of a mixture's sources differ only in their room, and keep their intervals.
bool can_be_mixed(const kernels::Plan& plan, const kernels::Plan& first) {
  const auto same = [](const kernels::Interval& a, const kernels::Interval& b) {
    return a.low == b.low && a.high == b.high && a.shift == b.shift;
  };
  const auto shares = [](int64_t room) { return room > 0; };
  return !plan.narrows && plan.wants_moments == first.wants_moments &&
         plan.starts == first.starts && std::ranges::equal(plan.intervals, first.intervals, same) &&
         std::ranges::equal(plan.shared_room, first.shared_room, {}, shares, shares);
}

}  // namespace

void Selection::transfer(ByteStream& stream) {
  stream.same(groups_.horizon);
  stream.same(groups_.width);
  stream.same(std::ssize(quantiles_));
  for (const double quantile : quantiles_) stream.same(quantile);
  // Whether its passes may collect keys. All do, but a release whose GPUs do not must refuse them.
  std::uint8_t collects = 1;
  stream.numbers(collects);
  ByteStream::expect(collects <= 1);

  std::vector plans = stream.reads() ? std::vector(sources(), kernels::Plan{groups_}) : *plans_;
  const kernels::Plan& first = plans.front();
  for (kernels::Plan& plan : plans) {
    transfer_plan(stream, plan, workspace_);
    ByteStream::expect(!is_mixture() || can_be_mixed(plan, first));
    if (for_gpu_ && !plan.shared_room.empty())
      fail<DataError>("the saved statistics are in a pass that only the CPU can finish");
  }
  stream.flag(guessed_);
  transfer_moments(stream, moments_);
  ByteStream::expect(std::ssize(moments_) ==
                     (first.wants_moments ? 0 : groups_.count() * sources()));
  for (int64_t i = 0; i < std::ssize(targets_); ++i) {
    Target& target = targets_[i];
    stream.counts(target.rank);
    stream.numbers(target.low, target.high);
    for (Counted& own : counted(i)) stream.counts(own.below, own.inside);
    stream.numbers(target.interval);
    ByteStream::expect(-kernels::kMaxKey <= target.low && target.low <= target.high);
    ByteStream::expect(target.interval >= -1 && target.interval < std::ssize(first.intervals));
  }
  if (stream.reads()) plans_ = std::make_shared<const std::vector<kernels::Plan>>(std::move(plans));
}

void Tally::transfer_ends(ByteStream& stream) {
  for (kernels::Interval& interval : narrowed_->intervals) {
    if (!interval.collects()) continue;
    const int64_t room = interval.size;
    stream.numbers(interval.low, interval.high, interval.size);
    ByteStream::expect(-kernels::kMaxKey <= interval.low && interval.low <= interval.high &&
                       (interval.size == room || interval.size == 0) && interval.quantile >= 0 &&
                       interval.quantile <= 1);
  }
}

void Tally::transfer_shared(ByteStream& stream) {
  for (kernels::SharedKeys& keys : shared_) {
    stream.flag(keys.overflowed);
    stream.list(keys.inner, [&](kernels::Key& key) { stream.numbers(key); });
    stream.list(keys.edges, [&](kernels::EdgeKey& edge) {
      auto shape = static_cast<std::uint8_t>(edge.weights.shape);
      stream.numbers(edge.key, edge.weights.begin, edge.weights.end, shape);
      edge.weights.shape = static_cast<kernels::StepWeights::Shape>(shape);
      using enum kernels::StepWeights::Shape;
      const auto [begin, end, kind] = edge.weights;
      ByteStream::expect(begin >= 0 && begin < end &&
                         (kind == kOnce ? end <= plan_->groups.horizon : kind <= kFalling));
    });
  }
}

void Tally::transfer(ByteStream& stream) {
  read_gpu_keys();
  if (narrowed_) transfer_ends(stream);
  transfer_shared(stream);
  const std::size_t cells = moments_.size();
  transfer_moments(stream, moments_);
  ByteStream::expect(moments_.size() == cells);
  for (int64_t index = 0; index < std::ssize(counts_); ++index) {
    kernels::IntervalCounts& counts = counts_[index];
    const kernels::Interval& interval = plan_->intervals[index];
    stream.counts(counts.below, counts.at_low, counts.between, counts.at_high);
    ByteStream::expect(counts.between == 0 || kernels::distance(interval.low, interval.high) > 1);
    if (!interval.collects()) continue;
    if (const auto keys = collected(index)) stream.block(*keys);
  }
  bool has_bins = host_bins_ || device_bins_;
  stream.flag(has_bins);
  if (!has_bins) return;
  add_bins(std::exchange(device_bins_, std::nullopt));
  const std::span bins(host_bins(), plan_->bin_count);
  stream.block(bins);
  ByteStream::expect(!stream.reads() || std::ranges::all_of(bins, ByteStream::is_count));
}

}  // namespace stepform::host
