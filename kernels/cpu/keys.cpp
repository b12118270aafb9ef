#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {
namespace {

/// How many keys a filter has read, and how many of them it has kept.
struct Filtered {
  int64_t done = 0;
  int64_t kept = 0;
};

/// Filters the keys that make whole vectors, without a branch.
template <class Simd, bool kInside>
STEPFORM_VECTOR_CODE Filtered filter_vectors(std::span<const Key> keys, Key low, Key high,
                                             Key* out) {
  using Ints = typename Simd::Ints;
  static_assert(Simd::kLanes <= kFilterSlack);
  constexpr unsigned kFlipped = kInside ? (1U << Simd::kLanes) - 1 : 0;
  const int64_t count = std::ssize(keys) / Simd::kLanes * Simd::kLanes;
  const Ints lows = Ints::all(low);
  const Ints highs = Ints::all(high);
  int64_t kept = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += Simd::kLanes) {
    const Ints vector = Ints::load(keys.data() + i);
    const unsigned lanes = vector.outside(lows, highs).bits() ^ kFlipped;
    vector.store_compacted(out + kept, lanes);
    kept += std::popcount(lanes);
  }
  return {count, kept};
}

template <bool kInside>
int64_t filter(std::span<const Key> keys, Key low, Key high, Key* out) {
  auto [done, kept] = with_simd(
      [&]<class Simd>(Simd) {
        return Simd::run([&] { return filter_vectors<Simd, kInside>(keys, low, high, out); });
      },
      [] { return Filtered{}; });
  for (const Key key : keys.subspan(done)) {
    out[kept] = key;
    kept += (distance(low, key) <= distance(low, high)) == kInside ? 1 : 0;
  }
  return kept;
}

std::pair<Key, Key> range_of(std::span<const Key> keys) {
  Key min = kMaxKey;
  Key max = -kMaxKey;
  vectorized([&, keys] {
    Key low = kMaxKey;
    Key high = -kMaxKey;
    for (const Key key : keys) {
      low = std::min(low, key);
      high = std::max(high, key);
    }
    min = low;
    max = high;
  });
  return {min, max};
}

/// Ranks that are all near the ends, as a sample's for q01 and q99 are, need only the keys beyond
/// two pivots. Returns false if the ranks are others, or the pivots cut off too few.
bool select_from_tails(std::span<const Key> keys, std::span<const int64_t> ranks, Key* answers) {
  constexpr int64_t kProbes = 48;
  constexpr int64_t kPivot = 3;  // About a twelfth of the keys lie beyond each.
  const int64_t size = std::ssize(keys);
  const auto in_a_tail = [&](int64_t rank) { return std::min(rank, size - rank) < size / 32; };
  if (size < 32 * kProbes || !std::ranges::all_of(ranks, in_a_tail)) return false;

  std::array<Key, kPivot + 1> lowest;
  std::array<Key, kPivot + 1> highest;
  lowest.fill(kMaxKey);
  highest.fill(-kMaxKey);
  for (int64_t probe = 0; probe < kProbes; ++probe) {
    Key low = keys[probe * size / kProbes];
    Key high = low;
    for (int i = 0; i <= kPivot; ++i) {
      low = std::max(low, std::exchange(lowest[i], std::min(lowest[i], Key{low})));
      high = std::min(high, std::exchange(highest[i], std::max(highest[i], Key{high})));
    }
  }
  const auto tails = std::make_unique_for_overwrite<Key[]>(size + kFilterSlack);
  const std::span kept(tails.get(), keep_outside(keys, lowest.back(), highest.back(), tails.get()));
  const int64_t below = std::ranges::count_if(kept, [&](Key key) { return key < lowest.back(); });
  const int64_t dropped = size - std::ssize(kept);
  std::vector<int64_t> inner_ranks;
  for (const int64_t rank : ranks) {
    if (rank >= below && rank < below + dropped) return false;
    inner_ranks.push_back(rank < below ? rank : rank - dropped);
  }
  select(kept, inner_ranks, answers);
  return true;
}

}  // namespace

int64_t keep_inside(std::span<const Key> keys, Key low, Key high, Key* out) {
  return filter<true>(keys, low, high, out);
}

int64_t keep_outside(std::span<const Key> keys, Key low, Key high, Key* out) {
  return filter<false>(keys, low, high, out);
}

IntervalCounts count_against(std::span<const Key> keys, Key low, Key high) {
  IntervalCounts counts;
  vectorized([=, &counts] {
    int below = 0;
    int at_low = 0;
    int at_high = 0;
    int above = 0;
    for (const Key key : keys) {
      below += key < low ? 1 : 0;
      at_low += key == low ? 1 : 0;
      at_high += key == high ? 1 : 0;
      above += key > high ? 1 : 0;
    }
    if (low == high) at_high = 0;
    counts = {below, at_low, std::ssize(keys) - below - at_low - at_high - above, at_high};
  });
  return counts;
}

int64_t first_not_finite(std::span<const float> values) {
  bool all_finite = true;
  vectorized([values, &all_finite] {
    Key largest = 0;
    for (const float value : values) largest = std::max(largest, bit_cast<Key>(value) & kMaxKey);
    all_finite = is_finite(largest);
  });
  if (all_finite) return std::ssize(values);
  return std::ranges::find_if_not(values, is_finite, key_of) - values.begin();
}

// A histogram over the keys' own range finds each rank's bin, and the few keys in that bin are
// selected from in turn. Unlike quickselect, no loop here branches on the data.
void select(std::span<Key> keys, std::span<const int64_t> ranks, Key* answers) {
  constexpr int kBits = 8;
  if (select_from_tails(keys, ranks, answers)) return;
  if (keys.size() <= 24) {
    std::ranges::sort(keys);
    std::ranges::transform(ranks, answers, [&](int64_t rank) { return keys[rank]; });
    return;
  }
  const auto [min, max] = range_of(keys);
  if (min == max) {
    std::fill_n(answers, ranks.size(), min);
    return;
  }
  const int shift = std::max(static_cast<int>(std::bit_width(distance(min, max))) - kBits, 0);
  // Two sets of bins halve the chains of dependent increments that ties would make.
  std::array<std::array<int64_t, 1 << kBits>, 2> bins{};
  for (std::size_t i = 0; i + 1 < keys.size(); i += 2) {
    ++bins[0][distance(min, keys[i]) >> shift];
    ++bins[1][distance(min, keys[i + 1]) >> shift];
  }
  if (keys.size() % 2 != 0) ++bins[0][distance(min, keys.back()) >> shift];

  std::vector<int64_t> inner_ranks;
  for (int64_t bin = 0, before = 0; !ranks.empty(); ++bin) {
    const int64_t count = bins[0][bin] + bins[1][bin];
    if (ranks[0] < before + count) {
      inner_ranks.clear();
      for (; !ranks.empty() && ranks[0] < before + count; ranks = ranks.subspan(1)) {
        inner_ranks.push_back(ranks[0] - before);
      }
      const int64_t low = min + (bin << shift);
      const int64_t high = std::min<int64_t>(low + (int64_t{1} << shift) - 1, max);
      const auto inner = std::make_unique_for_overwrite<Key[]>(count + kFilterSlack);
      keep_inside(keys, static_cast<Key>(low), static_cast<Key>(high), inner.get());
      select({inner.get(), static_cast<std::size_t>(count)}, inner_ranks, answers);
      answers += inner_ranks.size();
    }
    before += count;
  }
}

}  // namespace stepform::kernels::cpu
