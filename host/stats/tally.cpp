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

namespace {

Array zeros(DType dtype, int64_t size, const Context& context) {
  Array array(dtype, {size}, context.device);
  runtime::zero(array.data<void>(), size * size_of(dtype), context);
  return array;
}

}  // namespace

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
    move_keys_to_host();
    return {moments_.data(), counts_.data(), host_bins(), keys_.data<Key>(), shared_.data()};
  }
  for (const std::optional<Array>& held : {device_bins_, device_keys_}) {
    if (held && held->view().device != context.device)
      fail("this pass has run on ", held->view().device, ": fork the engine for ", context.device);
  }
  if (!device_bins_) device_bins_ = zeros(DType::kInt64, plan_->bin_count, context);
  if (!device_keys_) {
    const Array keys = zeros(dtype_of<Key>(), plan_->key_count, context);
    copy_keys(keys, keys_, context);
    device_keys_ = keys;
  }
  return {.moments = moments_.data(),
          .counts = counts_.data(),
          .bins = device_bins_->data<int64_t>(),
          .keys = device_keys_->data<Key>(),
          .narrowed = narrowed_ ? narrowed_->intervals.data() : nullptr};
}

void Tally::copy_keys(const Array& to, const Array& from, const Context& context) const {
  constexpr int64_t kLeastGap = 1 << 15;  // Copying fewer unused keys costs less than another call.
  std::vector<std::pair<int64_t, int64_t>> spans;
  for (int64_t index = 0; index < std::ssize(counts_); ++index) {
    const kernels::Interval& interval = plan_->intervals[index];
    const int64_t count = counts_[index].between;
    if (!interval.collects() || count == 0 || count > interval.size) continue;
    if (spans.empty() || interval.first - spans.back().second >= kLeastGap)
      spans.emplace_back(interval.first, 0);
    spans.back().second = interval.first + count;
  }
  for (const auto& [begin, end] : spans) {
    runtime::copy(to.data<Key>() + begin, from.data<Key>() + begin, (end - begin) * sizeof(Key),
                  context);
  }
  if (!spans.empty()) runtime::synchronize(context);
}

void Tally::read_gpu_keys() const {
  if (device_keys_) copy_keys(keys_, *device_keys_, {device_keys_->view().device});
}

void Tally::move_keys_to_host() {
  read_gpu_keys();
  device_keys_.reset();
}

void Tally::add_bins(const std::optional<Array>& bins) {
  if (!bins) return;
  const Array added = bins->view().device.is_cuda() ? copy_to(bins->view(), Device::cpu()) : *bins;
  int64_t* own = host_bins();
  std::transform(own, own + plan_->bin_count, added.data<int64_t>(), own, std::plus());
}

void Tally::merge(const Tally& other) {
  move_keys_to_host();
  other.read_gpu_keys();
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
