#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Which keys a filter keeps, of those below, inside and above a range.
enum class Keep : std::uint8_t { kInside, kOutside, kEachSide };

/// How many keys a filter has read, and what has become of them.
struct Filtered {
  int64_t done = 0;
  int64_t below = 0;
  int64_t kept = 0;  ///< With `kEachSide`, those above, while those below go to `lower`.
};

/// Filters the keys that make whole vectors, without a branch. It never stores past the place that
/// it has read up to.
template <class Simd, Keep kKeep>
STEPFORM_VECTOR_CODE Filtered filter_vectors(std::span<const Key> keys, Key low, Key high, Key* out,
                                             Key* lower) {
  using Ints = typename Simd::Ints;
  static_assert(Simd::kLanes <= kFilterSlack);
  constexpr unsigned kAll = (1U << Simd::kLanes) - 1;
  const int64_t count = std::ssize(keys) / Simd::kLanes * Simd::kLanes;
  const Ints lows = Ints::all(low);
  const Ints highs = Ints::all(high);
  int64_t below = 0;
  int64_t kept = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += Simd::kLanes) {
    const Ints vector = Ints::load(keys.data() + i);
    const unsigned less = lows.above(vector).bits();
    const unsigned more = vector.above(highs).bits();
    const unsigned lanes = kKeep == Keep::kEachSide ? more
                           : kKeep == Keep::kInside ? (less | more) ^ kAll
                                                    : vector.outside(lows, highs).bits();
    vector.store_compacted(out + kept, lanes);
    kept += std::popcount(lanes);
    if constexpr (kKeep == Keep::kEachSide) vector.store_compacted(lower + below, less);
    if constexpr (kKeep != Keep::kOutside) below += std::popcount(less);
  }
  return {count, below, kept};
}

template <Keep kKeep>
Filtered filter(std::span<const Key> keys, Key low, Key high, Key* out, Key* lower = nullptr) {
  auto [done, below, kept] = with_widest_simd(
      [&]<class Simd>(Simd) {
        return Simd::run([&] { return filter_vectors<Simd, kKeep>(keys, low, high, out, lower); });
      },
      [] { return Filtered{}; });
  for (const Key key : keys.subspan(done)) {
    const bool is_inside = distance(low, key) <= distance(low, high);
    out[kept] = key;
    kept += (kKeep == Keep::kEachSide ? key > high : is_inside == (kKeep == Keep::kInside)) ? 1 : 0;
    if constexpr (kKeep == Keep::kEachSide) lower[below] = key;
    below += key < low ? 1 : 0;
  }
  return {std::ssize(keys), below, kept};
}

/// As many gaps as AVX2 has registers for.
constexpr std::size_t kGapsAtOnce = 4;

/// `drop_gaps` for the keys that make whole vectors, with one compaction for all the gaps.
template <class Simd>
STEPFORM_VECTOR_CODE Filtered drop_from_vectors(std::span<Key> keys,
                                                std::span<CountedGap, kGapsAtOnce> gaps) {
  using Ints = typename Simd::Ints;
  // A signed comparison is that of distances from a gap's low end, once both have their top bit
  // turned over.
  const auto turned = [](auto bits) { return static_cast<Key>(bits ^ 0x80000000U); };
  Ints lows[kGapsAtOnce];
  Ints spans[kGapsAtOnce];
  Ints outside[kGapsAtOnce];
  for (std::size_t g = 0; g < kGapsAtOnce; ++g) {
    lows[g] = Ints::all(turned(gaps[g].low));
    spans[g] = Ints::all(turned(distance(gaps[g].low, gaps[g].high)));
    outside[g] = Ints::all(0);
  }
  Key* const data = keys.data();
  const int64_t count = std::ssize(keys) / Simd::kLanes * Simd::kLanes;
  int64_t kept = 0;
  for (int64_t i = 0; i < count; i += Simd::kLanes) {
    const Ints vector = Ints::load(data + i);
    auto lanes = Simd::Mask::first(Simd::kLanes);
#pragma GCC unroll 4
    for (std::size_t g = 0; g < kGapsAtOnce; ++g) {
      const auto is_outside = (vector - lows[g]).above(spans[g]);
      outside[g] = outside[g].counting(is_outside);
      lanes = lanes & is_outside;
    }
    vector.store_compacted(data + kept, lanes.bits());
    kept += std::popcount(lanes.bits());
  }
#pragma GCC unroll 4
  for (std::size_t g = 0; g < kGapsAtOnce; ++g) {
    std::array<int, Simd::kLanes> counts;
    outside[g].store(counts.data());
    gaps[g].count += count - std::reduce(counts.begin(), counts.end());
  }
  return {.done = count, .kept = kept};
}

constexpr int kFewKeys = 32;

/// Selects among `kFewKeys` at most, by counting the keys below each. That has no branch to
/// mispredict, where quickselect has several for each of its last rounds.
void select_from_few(std::span<const Key> keys, std::span<const int64_t> ranks, int64_t skipped,
                     Key* answers) {
  vectorized([=] {
    alignas(64) Key padded[kFewKeys];
    alignas(64) int below[kFewKeys]{};
    std::fill_n(padded, kFewKeys, kMaxKey);
    std::ranges::copy(keys, padded);
    for (const Key key : keys) {
#pragma omp simd
      for (int i = 0; i < kFewKeys; ++i) below[i] += key < padded[i] ? 1 : 0;
    }
    for (std::size_t at = 0; at < ranks.size(); ++at) {
      const auto rank = static_cast<int>(ranks[at] - skipped);
      Key last = -kMaxKey;
#pragma omp simd reduction(max : last)
      for (int i = 0; i < kFewKeys; ++i) {
        const Key key = padded[i];
        last = greater(last, below[i] <= rank ? key : -kMaxKey);
      }
      answers[at] = last;
    }
  });
}

/// Quickselect, whose partitions are filters. `lower` and `upper` have room for the keys, and
/// `lower` may be where they are. `skipped` keys lie before these.
void quickselect(std::span<const Key> keys, Key* lower, Key* upper, std::span<const int64_t> ranks,
                 int64_t skipped, Key* answers, std::uint64_t random) {
  const auto draw = [&] {  // At random, so that no order of the keys is a bad one.
    random = random * 6364136223846793005U + 1442695040888963407U;
    return keys[static_cast<std::size_t>(static_cast<double>(static_cast<int64_t>(random >> 12)) *
                                         0x1p-52 * static_cast<double>(std::ssize(keys) - 1))];
  };
  while (!ranks.empty()) {
    if (keys.size() <= kFewKeys) return select_from_few(keys, ranks, skipped, answers);
    const Key a = draw();
    const Key b = draw();
    const Key pivot = std::max(std::min(a, b), std::min(std::max(a, b), draw()));
    const Filtered sides = filter<Keep::kEachSide>(keys, pivot, pivot, upper, lower);
    const int64_t not_above = std::ssize(keys) - sides.kept;
    const int64_t less = std::ranges::lower_bound(ranks, skipped + sides.below) - ranks.begin();
    const int64_t more = std::ranges::lower_bound(ranks, skipped + not_above) - ranks.begin();
    std::fill(answers + less, answers + more, pivot);
    // Each side works in the part of the other's memory that is free.
    if (more < std::ssize(ranks)) {
      quickselect({upper, upper + sides.kept}, upper, lower + sides.below, ranks.subspan(more),
                  skipped + not_above, answers + more, random);
    }
    keys = {lower, lower + sides.below};
    ranks = ranks.first(less);
  }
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

int64_t keep_outside(std::span<const Key> keys, Key low, Key high, Key* out) {
  return filter<Keep::kOutside>(keys, low, high, out).kept;
}

int64_t drop_gaps(std::span<Key> keys, std::span<CountedGap> gaps) {
  // A filter for each gap meets ever fewer keys, which is quicker if the first gaps are full.
  int64_t done = 0;
  int64_t kept = 0;
  if (gaps.size() >= kGapsAtOnce && gaps.front().share < 0.75F) {
    const auto together = gaps.first<kGapsAtOnce>();
    const Filtered found = with_widest_simd(
        [&]<class Simd>(Simd) {
          return Simd::run([&] { return drop_from_vectors<Simd>(keys, together); });
        },
        [] { return Filtered{}; });
    done = found.done;
    kept = drop_gaps(keys.first(found.kept), gaps.subspan(kGapsAtOnce));
  }
  Key* const out = keys.data() + kept;
  std::span<const Key> left = keys.subspan(done);
  for (CountedGap& gap : gaps) {
    const int64_t size = keep_outside(left, gap.low, gap.high, out);
    gap.count += std::ssize(left) - size;
    left = {out, out + size};
  }
  return kept + std::ssize(left);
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

IntervalCounts split(std::span<const Key> keys, Key low, Key high, Key* out) {
  if (keys.empty()) return {};
  const Filtered inside = filter<Keep::kInside>(keys, low, high, out);
  if (inside.kept == 0) return {.below = inside.below};
  const std::span kept(out, inside.kept);
  IntervalCounts counts = count_against(kept, low, high);
  counts.below = inside.below;
  if (counts.between > 0 && counts.between < inside.kept) {
    filter<Keep::kInside>(kept, low + 1, high - 1, out);
  }
  return counts;
}

Sides partition(std::span<const Key> keys, Key pivot, Key* lower, Key* upper) {
  const Filtered sides = filter<Keep::kEachSide>(keys, pivot, pivot, upper, lower);
  return {sides.below, sides.kept};
}

Sides cut_after(std::span<const Key> keys, Key pivot, Key* lower, Key* upper) {
  const Filtered sides = filter<Keep::kEachSide>(keys, pivot + 1, pivot, upper, lower);
  return {sides.below, sides.kept};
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

void select(std::span<const Key> keys, std::span<const int64_t> ranks, Key* answers) {
  if (ranks.empty() || select_from_tails(keys, ranks, answers)) return;
  const auto memory = std::make_unique_for_overwrite<Key[]>(2 * keys.size());
  quickselect(keys, memory.get(), memory.get() + keys.size(), ranks, 0, answers, keys.size());
}

std::vector<Key> keys_at(std::span<const Key> keys, const std::vector<int64_t>& ranks) {
  std::vector<int64_t> sorted = ranks;
  std::erase_if(sorted, [&](int64_t rank) { return rank < 0 || rank >= std::ssize(keys); });
  std::ranges::sort(sorted);
  std::vector<Key> found(sorted.size());
  select(keys, sorted, found.data());
  std::vector<Key> answers(ranks.size());
  std::ranges::transform(ranks, answers.begin(), [&](int64_t rank) {
    if (rank < 0 || rank >= std::ssize(keys)) return rank < 0 ? -kMaxKey : kMaxKey;
    return found[std::ranges::lower_bound(sorted, rank) - sorted.begin()];
  });
  return answers;
}

}  // namespace stepform::kernels::cpu
