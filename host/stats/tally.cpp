#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "host/message.hpp"
#include "host/stats/tally.hpp"
#include "runtime/gpu.hpp"

namespace stepform::host {

using kernels::Key;
using std::int64_t;

Tally::Tally(const kernels::Plan& plan)
    : narrowed_(plan.narrows ? std::make_shared<kernels::Plan>(plan) : nullptr),
      plan_(narrowed_ ? narrowed_.get() : &plan),
      moments_(plan.wants_moments ? plan.groups.cells() : 0, kernels::kNoMoments),
      counts_(plan.intervals.size()),
      keys_(dtype_of<Key>(), {plan.key_count}),
      shared_(plan.shared_room.size()) {}

int64_t* Tally::host_bins() {
  if (!host_bins_) {
    host_bins_.emplace(DType::kInt64, Dims{plan_->bin_count});
    std::fill_n(host_bins_->data<int64_t>(), plan_->bin_count, 0);
  }
  return host_bins_->data<int64_t>();
}

kernels::ScanOutput Tally::output(const Context& context) {
  if (!context.device.is_cuda()) {
    return {moments_.data(), counts_.data(), host_bins(), keys_.data<Key>(), shared_.data()};
  }
  if (!device_bins_) {
    device_bins_.emplace(DType::kInt64, Dims{plan_->bin_count}, context.device);
    runtime::zero(device_bins_->data<void>(), plan_->bin_count * sizeof(int64_t), context);
  }
  if (device_bins_->view().device != context.device) {
    fail("this pass has run on ", device_bins_->view().device, ": fork the engine for ",
         context.device);
  }
  return {moments_.data(), nullptr, device_bins_->data<int64_t>(), nullptr};
}

void Tally::add_bins(const std::optional<Array>& bins) {
  if (!bins) return;
  const Array added = bins->view().device.is_cuda() ? copy_to(bins->view(), Device::cpu()) : *bins;
  int64_t* own = host_bins();
  std::transform(own, own + plan_->bin_count, added.data<int64_t>(), own, std::plus());
}

void Tally::merge(const Tally& other) {
  std::ranges::transform(moments_, other.moments_, moments_.begin(), &kernels::Moments::merged);
  for (int64_t index = 0, group = 0; index < std::ssize(counts_); ++index) {
    const kernels::Interval& interval = plan_->intervals[index];
    while (plan_->starts[group + 1] <= index) ++group;
    if (narrowed_ && interval.collects() && !plan_->shares(group % plan_->groups.width)) {
      merge_narrowed(other, group, index);
      continue;
    }
    const kernels::IntervalCounts& added = other.counts_[index];
    kernels::IntervalCounts& own = counts_[index];
    if (interval.collects() && own.between + added.between <= interval.size) {
      std::copy_n(other.keys_.data<Key>() + interval.first, added.between,
                  keys_.data<Key>() + interval.first + own.between);
    }
    own += added;
  }
  for (std::size_t i = 0; i < shared_.size(); ++i) {
    const kernels::SharedKeys& added = other.shared_[i];
    kernels::SharedKeys& own = shared_[i];
    if (added.overflowed) own = added;
    if (!own.admit(added.inner.size(), added.edges.size(), plan_->shared_room[i])) continue;
    own.inner.insert(own.inner.end(), added.inner.begin(), added.inner.end());
    own.edges.insert(own.edges.end(), added.edges.begin(), added.edges.end());
  }
  add_bins(other.host_bins_);
  add_bins(other.device_bins_);
}

std::optional<std::span<Key>> Tally::collected(int64_t interval) const {
  const int64_t count = counts_[interval].between;
  if (count > plan_->intervals[interval].size) return std::nullopt;
  return std::span(keys_.data<Key>() + plan_->intervals[interval].first, count);
}

const int64_t* Tally::bins() {
  add_bins(std::exchange(device_bins_, std::nullopt));
  return host_bins();
}

std::vector<kernels::BinAnswer> Tally::find_bins(const std::vector<kernels::BinQuery>& queries,
                                                 const Context& context) {
  if (queries.empty()) return {};
  if (device_bins_ && !host_bins_) {
    const Device device = device_bins_->view().device;
    return kernels::cuda::find_bins(device_bins_->data<int64_t>(), queries,
                                    device == context.device ? context : Context{device});
  }
  std::vector<kernels::BinAnswer> answers;
  for (const kernels::BinQuery& query : queries) {
    const int64_t* own = bins() + query.first;
    kernels::BinAnswer& answer = answers.emplace_back();
    answer.total = std::accumulate(own, own + query.size, int64_t{0});
    if (query.rank < 0 || query.rank >= answer.total) continue;
    while (answer.before + own[answer.bin] <= query.rank) answer.before += own[answer.bin++];
    answer.count = own[answer.bin];
  }
  return answers;
}

}  // namespace stepform::host
