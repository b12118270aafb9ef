// Order statistics of a sample, and of the keys that a pass collected.
//
// CUB has no segmented selection. Its segmented sort waits for the stream, and its segmented radix
// sort moves every key five times or more. A block here reads its keys up to three times, from the
// cache after the first, and writes none.

#include <cub/block/block_scan.cuh>

#include "kernels/cuda/stats_steps.cuh"
#include "kernels/cuda/tuning.hpp"
#include "kernels/stats/narrowing.hpp"

namespace stepform::kernels::cuda {
namespace {

constexpr int kBins = 1 << kMaxBinBits;
constexpr int kStretch = kBins / kSelectThreads;

template <class T>
struct Pair {
  T first;
  T second;
};

/// A key lies from `low` to `low + span`, and has `rank` keys of that range before it.
struct Search {
  Key low;
  uint32_t span;
  uint32_t rank;

  __device__ __forceinline__ int shift() const {
    return greater(32 - __clz(static_cast<int>(span)) - kMaxBinBits, 0);
  }

  __device__ __forceinline__ void count(Key key, unsigned* bins) const {
    const uint32_t offset = distance(low, key);
    if (offset <= span) atomicAdd(bins + (offset >> shift()), 1U);
  }

  /// Sets `narrower` if the rank lies in this thread's stretch of the bins, which holds `sum` keys.
  __device__ __forceinline__ void narrow(const unsigned* bins, uint32_t before, uint32_t sum,
                                         Search& narrower) const {
    if (rank < before || rank >= before + sum) return;
    uint32_t bin = thread_in_block() * kStretch;
    for (; before + bins[bin] <= rank; ++bin) before += bins[bin];
    const uint32_t offset = bin << shift();
    narrower = {static_cast<Key>(static_cast<uint32_t>(low) + offset),
                lesser((1U << shift()) - 1, span - offset), rank - before};
  }
};

/// The whole block finds two order statistics of those keys that lie from `low` to `high`, at the
/// ranks that `ranks_among(their number)` gives. A rank outside them gives `-kMaxKey` or `kMaxKey`.
template <class RanksAmong>
__device__ __forceinline__ Pair<Key> select(const Key* keys, int size, Key low, Key high,
                                            const RanksAmong& ranks_among) {
  using Scan = cub::BlockScan<uint64_t, kSelectThreads>;
  __shared__ typename Scan::TempStorage storage;
  __shared__ unsigned bins[2 * kBins];
  __shared__ Pair<Search> narrower;

  Search a{low, distance(low, high), 0};
  Search b = a;
  Pair<int64_t> ranks{};
  int64_t count = -1;
  do {
    // Until the two ranks part, one histogram serves both.
    const bool is_shared = a.low == b.low && a.span == b.span;
    unsigned* b_bins = is_shared ? bins : bins + kBins;
    for (int bin = thread_in_block(); bin < (is_shared ? 1 : 2) * kBins; bin += kSelectThreads) {
      bins[bin] = 0;
    }
    __syncthreads();
#pragma unroll 4
    for (int i = thread_in_block(); i < size; i += kSelectThreads) {
      const Key key = keys[i];
      a.count(key, bins);
      if (!is_shared) b.count(key, b_bins);
    }
    __syncthreads();

    Pair<uint32_t> sums{};
    for (int bin = thread_in_block() * kStretch, i = 0; i < kStretch; ++i) {
      sums.first += bins[bin + i];
      sums.second += b_bins[bin + i];
    }
    uint64_t before = 0;
    uint64_t total = 0;
    Scan(storage).ExclusiveSum(uint64_t{sums.second} << 32 | sums.first, before, total);
    if (count < 0) {
      count = static_cast<uint32_t>(total);
      if (count == 0) return {-kMaxKey, kMaxKey};
      ranks = ranks_among(count);
      a.rank = static_cast<uint32_t>(clamp<int64_t>(ranks.first, 0, count - 1));
      b.rank = static_cast<uint32_t>(clamp<int64_t>(ranks.second, 0, count - 1));
    }
    a.narrow(bins, static_cast<uint32_t>(before), sums.first, narrower.first);
    b.narrow(b_bins, static_cast<uint32_t>(before >> 32), sums.second, narrower.second);
    __syncthreads();
    a = narrower.first;
    b = narrower.second;
  } while (a.span != 0 || b.span != 0);
  return {ranks.first < 0 ? -kMaxKey : a.low, ranks.second >= count ? kMaxKey : b.low};
}

/// A block takes one quantile of one group.
__global__ void __launch_bounds__(kSelectThreads)
    find_brackets_kernel(const __grid_constant__ OnePassArrays arrays,
                         const Divider<int> quantiles) {
  const int cells = arrays.cells();
  const auto [group, number] = quantiles.divide(static_cast<int>(block_in_grid()));
  const WantedQuantile& wanted = arrays.quantiles[number];
  const Pair<Key> ends = select(arrays.keys + int64_t{group} * arrays.sample_size,
                                arrays.sample_size, -kInfinityKey, kInfinityKey, [&](int64_t size) {
                                  const SampleRanks ranks =
                                      SampleRanks::around(wanted.quantile, size);
                                  return Pair<int64_t>{ranks.low, ranks.high};
                                });
  if (thread_in_block() != 0) return;
  KeyRoom room = group < cells ? wanted.cells : wanted.pooled;
  room.first += (group < cells ? group : group - cells) * room.size;
  arrays.brackets[block_in_grid()] = {{ends.first, ends.second, Interval::kCollects,
                                       static_cast<float>(wanted.quantile), room.first, room.size},
                                      {},
                                      0};
}

/// Which of five ranges holds a rank: below a bracket, one of its ends, between them, or above it.
__device__ __forceinline__ Located range_of(const Bracket& bracket, int64_t rank) {
  const Key low = bracket.interval.low;
  const Key high = bracket.interval.high;
  const int64_t below = bracket.counts.below;
  const int64_t to_low = below + bracket.counts.at_low;
  const int64_t under_high = to_low + bracket.counts.between;
  const int64_t to_high = under_high + bracket.counts.at_high;
  if (rank < below) return {-kMaxKey, low - 1, 0, below};
  if (rank < to_low) return {low, low, below, to_low - below};
  if (rank < under_high) return {low + 1, high - 1, to_low, under_high - to_low};
  if (rank < to_high) return {high, high, under_high, to_high - under_high};
  // A NaN lies above even a bracket with no upper end. The job is then refused.
  return {lesser(high, kMaxKey - 1) + 1, kMaxKey, to_high, bracket.total - to_high};
}

/// A block takes one bracket. The pooled groups have the most keys, so they start first.
__global__ void __launch_bounds__(kSelectThreads)
    locate_ranks_kernel(const __grid_constant__ OnePassArrays arrays,
                        const Divider<int> quantiles) {
  const int index =
      arrays.group_count * arrays.quantile_count - 1 - static_cast<int>(block_in_grid());
  const Bracket bracket = arrays.brackets[index];
  if (bracket.total == 0) return;
  const double position =
      position_of(arrays.quantiles[quantiles.divide(index).remainder].quantile, bracket.total);
  const Pair<int64_t> ranks{static_cast<int64_t>(std::floor(position)),
                            static_cast<int64_t>(std::ceil(position))};
  Located lower = range_of(bracket, ranks.first);
  Located upper = range_of(bracket, ranks.second);

  const auto is_collected = [&](const Located& range) {
    return bracket.interval.low < range.low && range.high < bracket.interval.high &&
           range.inside <= bracket.interval.size;
  };
  if (is_collected(lower) || is_collected(upper)) {
    const Located between = is_collected(lower) ? lower : upper;
    const Pair<Key> found =
        select(arrays.keys + bracket.interval.first, static_cast<int>(between.inside), between.low,
               between.high, [&](int64_t /*size*/) {
                 return Pair<int64_t>{ranks.first - between.below, ranks.second - between.below};
               });
    if (is_collected(lower)) lower.low = lower.high = found.first;
    if (is_collected(upper)) upper.low = upper.high = found.second;
  }
  if (thread_in_block() != 0) return;
  arrays.ranks[2 * int64_t{index}] = lower;
  arrays.ranks[2 * int64_t{index} + 1] = upper;
}

/// The whole block counts keys about new ends, and moves those between the ends to the front.
__device__ __forceinline__ IntervalCounts split(Key* keys, int size, Key low, Key high) {
  constexpr int kEach = 4;
  __shared__ int below;
  __shared__ int at_low;
  __shared__ int between;
  __shared__ int at_high;
  if (thread_in_block() == 0) below = at_low = between = at_high = 0;
#pragma unroll 1
  for (int first = 0; first < size; first += kEach * kSelectThreads) {
    Key own[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int at = first + i * kSelectThreads + thread_in_block();
      own[i] = at < size ? keys[at] : 0;
    }
    __syncthreads();  // A key may now take the place of any that has been read.
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const Key key = own[i];
      if (first + i * kSelectThreads + thread_in_block() >= size || key > high) continue;
      if (low < key && key < high) {
        keys[atomicAdd(&between, 1)] = key;
      } else {
        atomicAdd(key < low ? &below : key == low ? &at_low : &at_high, 1);
      }
    }
  }
  __syncthreads();
  return {below, at_low, between, at_high};
}

/// A block takes one bracket, and leaves it room for the values of `frames` more frames.
__global__ void __launch_bounds__(kSelectThreads)
    narrow_kernel(const __grid_constant__ ScanArrays arrays, int64_t frames) {
  const Bracket bracket = arrays.brackets[block_in_grid()];
  const Interval& interval = bracket.interval;
  const bool is_pooled = block_in_grid() >= arrays.starts[arrays.cells()];
  const int64_t most =
      most_keys_to_keep(interval, bracket.total, is_pooled ? frames * arrays.horizon : frames);
  const int64_t size = bracket.counts.between;
  if (!interval.collects() || size <= most || size > lesser(interval.size, +KeyRoom::kMostSize))
    return;

  Key* keys = arrays.keys + interval.first;
  const KeptRanks kept(interval, bracket.counts, bracket.total, most);
  const Pair<Key> found =
      select(keys, static_cast<int>(size), interval.low, interval.high,
             [&](int64_t /*size*/) { return Pair<int64_t>{kept.first, kept.last}; });
  const Interval narrower = kept.between(interval, found.first, found.second);
  const IntervalCounts counts = split(keys, static_cast<int>(size), narrower.low, narrower.high);
  if (thread_in_block() != 0) return;
  arrays.brackets[block_in_grid()] = {
      narrower, with_uncollected(counts, narrower, bracket.counts, interval), bracket.total};
}

}  // namespace

void find_brackets(const OnePassArrays& arrays, const Context& context) {
  launch(find_brackets_kernel, int64_t{arrays.group_count} * arrays.quantile_count, kSelectThreads,
         context, arrays, Divider<int>(arrays.quantile_count));
}

void narrow_brackets(const ScanArrays& arrays, int64_t count, int64_t frames,
                     const Context& context) {
  launch(narrow_kernel, count, kSelectThreads, context, arrays, frames);
}

void locate_ranks(const OnePassArrays& arrays, const Context& context) {
  launch(locate_ranks_kernel, int64_t{arrays.group_count} * arrays.quantile_count, kSelectThreads,
         context, arrays, Divider<int>(arrays.quantile_count));
}

}  // namespace stepform::kernels::cuda
