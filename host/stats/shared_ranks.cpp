#include <algorithm>
#include <array>
#include <functional>
#include <iterator>
#include <numeric>
#include <utility>

#include "host/stats/shared_ranks.hpp"

namespace stepform::host {
namespace {

using kernels::Key;
using std::int64_t;

/// A radix sort, on as many bytes as the keys' range needs.
template <class T, class KeyOf>
void sort_by_key(std::vector<T>& items, const KeyOf& key_of) {
  if (items.empty()) return;
  const auto [least, most] = std::ranges::minmax(items, {}, key_of);
  const Key low = std::invoke(key_of, least);
  const std::uint32_t span = kernels::distance(low, std::invoke(key_of, most));
  std::vector<T> sorted(items.size());
  for (int shift = 0; shift < 32 && span >> shift != 0; shift += 8) {
    const auto digit = [&](const T& item) {
      return kernels::distance(low, std::invoke(key_of, item)) >> shift & 0xFF;
    };
    std::array<std::size_t, 256> places{};
    for (const T& item : items) ++places[digit(item)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
    for (const T& item : items) sorted[places[digit(item)]++] = item;
    items.swap(sorted);
  }
}

/// Running counts of keys at each step, held as the changes from one step to the next.
class StepCounts {
 public:
  explicit StepCounts(int64_t horizon) : horizon_(horizon), changes_(horizon + 1) {}

  void add(const kernels::StepWeights& weights) {
    if (weights.shape == kernels::StepWeights::Shape::kOnce) {
      ++changes_[weights.begin];
      --changes_[weights.end];
      return;
    }
    changes_[0] += weights.at(0);
    const int slope = weights.shape == kernels::StepWeights::Shape::kRising ? 1 : -1;
    for (int64_t step = weights.begin; step < std::min<int64_t>(weights.end, horizon_); ++step)
      changes_[step + 1] += slope;
  }

  /// Each step's count, and then their sum.
  void append_to(std::vector<int64_t>& counts) const {
    std::partial_sum(changes_.begin(), changes_.end() - 1, std::back_inserter(counts));
    counts.push_back(std::reduce(counts.end() - horizon_, counts.end()));
  }

 private:
  int64_t horizon_;
  std::vector<int64_t> changes_;
};

int64_t count_at(const kernels::StepWeights& weights, int64_t step, int64_t horizon) {
  return step == horizon ? weights.total(horizon) : weights.at(step);
}

/// The last of `blocks` blocks that `begins_early`, or else the first.
template <class BeginsEarly>
int64_t last_block(int64_t blocks, const BeginsEarly& begins_early) {
  int64_t block = 0;
  for (int64_t count = blocks; count > 1; count -= count / 2) {
    if (begins_early(block + count / 2)) block += count / 2;
  }
  return block;
}

}  // namespace

SharedRanks::SharedRanks(kernels::SharedKeys keys, int64_t horizon)
    : keys_(std::move(keys)), horizon_(horizon), block_(std::max<int64_t>(horizon, 64)) {
  sort_by_key(keys_.inner, std::identity());
  sort_by_key(keys_.edges, &kernels::EdgeKey::key);
  int64_t before = 0;
  for (const kernels::EdgeKey& edge : keys_.edges) {
    while (before < std::ssize(keys_.inner) && keys_.inner[before] < edge.key) ++before;
    inner_before_.push_back(before);
  }
  sum_blocks();
}

void SharedRanks::sum_blocks() {
  StepCounts counts(horizon_);
  for (int64_t i = 0; i < std::ssize(keys_.edges); ++i) {
    if (i % block_ == 0) counts.append_to(edges_before_);
    counts.add(keys_.edges[i].weights);
  }
}

std::optional<Key> SharedRanks::find(int64_t rank, int64_t step) const {
  const int64_t steps = step == horizon_ ? horizon_ : 1;
  const int64_t edges = std::ssize(keys_.edges);
  const auto edges_before = [&](int64_t block) {
    return edges_before_[block * (horizon_ + 1) + step];
  };
  const int64_t block = last_block((edges + block_ - 1) / block_, [&](int64_t at) {
    return inner_before_[at * block_] * steps + edges_before(at) <= rank;
  });
  // Each edge key that is passed comes off the rank, which leaves one among the inner keys.
  if (edges > 0) rank -= edges_before(block);
  for (int64_t i = block * block_; i < edges && rank >= inner_before_[i] * steps; ++i) {
    rank -= count_at(keys_.edges[i].weights, step, horizon_);
    if (rank < inner_before_[i] * steps) return keys_.edges[i].key;
  }
  if (rank < 0 || rank / steps >= std::ssize(keys_.inner)) return std::nullopt;
  return keys_.inner[rank / steps];
}

MixedRanks::MixedRanks(std::span<const kernels::SharedKeys> sources, int64_t horizon)
    : horizon_(horizon),
      sources_(std::ssize(sources)),
      block_(std::max<int64_t>(horizon, 64) * (1 + sources_ / 8)) {
  if (std::ranges::any_of(sources, &kernels::SharedKeys::overflowed)) return;
  const kernels::StepWeights always{0, static_cast<int>(horizon),
                                    kernels::StepWeights::Shape::kOnce};
  std::size_t size = 0;
  for (const kernels::SharedKeys& keys : sources) size += keys.inner.size() + keys.edges.size();
  entries_.reserve(size);
  for (std::uint32_t source = 0; source < sources.size(); ++source) {
    for (const Key key : sources[source].inner) entries_.push_back({key, source, always});
    for (const auto& [key, weights] : sources[source].edges)
      entries_.push_back({key, source, weights});
  }
  sort_by_key(entries_, &Entry::key);
  std::vector counts(sources_, StepCounts(horizon));
  before_.reserve((size / block_ + 1) * sources_ * (horizon + 1));
  for (int64_t first = 0; first < std::ssize(entries_); first += block_) {
    for (const StepCounts& own : counts) own.append_to(before_);
    for (int64_t i = first; i < std::min(first + block_, std::ssize(entries_)); ++i)
      counts[entries_[i].source].add(entries_[i].weights);
  }
}

std::optional<Key> MixedRanks::find(const Goal& goal, std::vector<int64_t> counts,
                                    int64_t step) const {
  if (entries_.empty()) return std::nullopt;
  const auto before = [&](int64_t block, int64_t source) {
    return counts[source] + before_[(block * sources_ + source) * (horizon_ + 1) + step];
  };
  const int64_t block = last_block((std::ssize(entries_) + block_ - 1) / block_, [&](int64_t at) {
    return !goal.is_met_by([&](int64_t source) { return before(at, source); });
  });
  for (int64_t source = 0; source < sources_; ++source) counts[source] = before(block, source);
  // Weighing costs more than counting, so go past the goal in strides, and then back.
  constexpr int64_t kStride = 12;
  const auto is_met = [&] {
    return goal.is_met_by([&](int64_t source) { return counts[source]; });
  };
  int64_t next = block * block_;
  do {
    if (next == std::ssize(entries_)) return std::nullopt;
    for (const int64_t end = std::min(next + kStride, std::ssize(entries_)); next < end; ++next)
      counts[entries_[next].source] += count_at(entries_[next].weights, step, horizon_);
  } while (!is_met());
  do {
    --next;
    counts[entries_[next].source] -= count_at(entries_[next].weights, step, horizon_);
  } while (next > 0 && is_met());
  return entries_[next].key;
}

}  // namespace stepform::host
