// What is stored of a selection and a tally. This is a stored format: engine.cpp has its version.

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

/// Each window's place follows from the sizes before it, so it is not stored.
void transfer_plan(ByteStream& stream, kernels::Plan& plan, int64_t workspace) {
  stream.flag(plan.wants_moments);
  stream.list(plan.starts, [&](int64_t& start) { stream.numbers(start); });
  plan.bin_count = plan.key_count = 0;
  stream.list(plan.windows, [&](kernels::Window& window) {
    stream.numbers(window.low, window.high, window.shift, window.quantile, window.size);
    ByteStream::expect(-kernels::kMaxKey <= window.low && window.low <= window.high &&
                       window.shift >= kernels::Window::kCollects && window.shift < 32);
    const int64_t span = kernels::distance(window.low, window.high);
    ByteStream::expect(window.collects()
                           ? window.size >= 0 && window.size <= workspace - plan.key_count
                           : window.size == (span >> window.shift) + 1 &&
                                 window.size <= 1 << kernels::kMaxBinBits);
    int64_t& used = window.collects() ? plan.key_count : plan.bin_count;
    window.first = std::exchange(used, used + window.size);
  });
  ByteStream::expect(std::ssize(plan.starts) == plan.groups.count() + 1 &&
                     plan.starts.front() == 0 && plan.starts.back() == std::ssize(plan.windows) &&
                     std::ranges::is_sorted(plan.starts));
}

}  // namespace

void Selection::transfer(ByteStream& stream) {
  stream.same(groups_.horizon);
  stream.same(groups_.width);
  stream.same(std::ssize(quantiles_));
  for (const double quantile : quantiles_) stream.same(quantile);
  stream.same<std::uint8_t>(may_collect_ ? 1 : 0);

  kernels::Plan plan = *plan_;
  transfer_plan(stream, plan, workspace_);
  stream.flag(guessed_);
  transfer_moments(stream, moments_);
  ByteStream::expect(std::ssize(moments_) == (plan.wants_moments ? 0 : groups_.count()));
  for (Target& target : targets_) {
    stream.counts(target.rank);
    stream.numbers(target.low, target.high);
    stream.counts(target.below, target.inside);
    stream.numbers(target.window);
    ByteStream::expect(-kernels::kMaxKey <= target.low && target.low <= target.high);
    ByteStream::expect(target.window >= -1 && target.window < std::ssize(plan.windows));
  }
  if (stream.reads()) plan_ = std::make_shared<const kernels::Plan>(std::move(plan));
}

void Tally::transfer(ByteStream& stream) {
  const std::size_t cells = moments_.size();
  transfer_moments(stream, moments_);
  ByteStream::expect(moments_.size() == cells);
  for (int64_t index = 0; index < std::ssize(counts_); ++index) {
    kernels::WindowCounts& counts = counts_[index];
    const kernels::Window& window = plan_->windows[index];
    stream.counts(counts.below, counts.at_low, counts.between, counts.at_high);
    ByteStream::expect(counts.between == 0 || kernels::distance(window.low, window.high) > 1);
    if (!window.collects()) continue;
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
