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
  std::vector<int64_t> changes(horizon_ + 1);  // From each step to the next, of the running count.
  for (int64_t i = 0; i < std::ssize(keys_.edges); ++i) {
    if (i % block_ == 0) {
      std::partial_sum(changes.begin(), changes.end() - 1, std::back_inserter(edges_before_));
      edges_before_.push_back(std::reduce(edges_before_.end() - horizon_, edges_before_.end()));
    }
    const kernels::StepWeights& weights = keys_.edges[i].weights;
    if (weights.shape == kernels::StepWeights::Shape::kOnce) {
      ++changes[weights.begin];
      --changes[weights.end];
      continue;
    }
    changes[0] += weights.at(0);
    const int slope = weights.shape == kernels::StepWeights::Shape::kRising ? 1 : -1;
    for (int64_t step = weights.begin; step < std::min<int64_t>(weights.end, horizon_); ++step)
      changes[step + 1] += slope;
  }
}

std::optional<Key> SharedRanks::find(int64_t rank, int64_t step) const {
  const bool is_pooled = step == horizon_;
  const int64_t steps = is_pooled ? horizon_ : 1;
  const int64_t edges = std::ssize(keys_.edges);
  const auto edges_before = [&](int64_t block) {
    return edges_before_[block * (horizon_ + 1) + step];
  };
  // The last block that starts at or before the rank, or else the first.
  int64_t block = 0;
  for (int64_t count = (edges + block_ - 1) / block_; count > 1; count -= count / 2) {
    const int64_t middle = block + count / 2;
    if (inner_before_[middle * block_] * steps + edges_before(middle) <= rank) block = middle;
  }
  // Each edge key that is passed comes off the rank, which leaves one among the inner keys.
  if (edges > 0) rank -= edges_before(block);
  for (int64_t i = block * block_; i < edges && rank >= inner_before_[i] * steps; ++i) {
    const kernels::StepWeights& weights = keys_.edges[i].weights;
    rank -= is_pooled ? weights.total(horizon_) : weights.at(step);
    if (rank < inner_before_[i] * steps) return keys_.edges[i].key;
  }
  if (rank < 0 || rank / steps >= std::ssize(keys_.inner)) return std::nullopt;
  return keys_.inner[rank / steps];
}

}  // namespace stepform::host
