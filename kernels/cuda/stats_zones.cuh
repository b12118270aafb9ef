#pragma once

// How a cell's values reach its brackets. Few lie near one, so a lane tests only the range of its
// run of values, against a zone that spans them. A run that meets the zone waits in a queue, which
// the whole warp then takes to the brackets. NaN in a queue stands for a value that does not count.

#include <cmath>
#include <cstddef>

#include "kernels/cuda/stats_steps.cuh"
#include "kernels/cuda/warp.cuh"

namespace stepform::kernels::cuda {

/// The most values in a queue, so that a count of them fits a byte.
inline constexpr int kQueueSize = 255;
/// With room to fill up its last row of a warp's size.
inline constexpr int kQueueRoom = 256;
inline constexpr int kHalfWarp = kWarpSize / 2;

__device__ __forceinline__ int64_t add_to(int64_t& count, unsigned more) {
  using Word = unsigned long long;
  return static_cast<int64_t>(atomicAdd(reinterpret_cast<Word*>(&count), Word{more}));
}

/// Finite values compare with it as their keys do with `end`.
__device__ __forceinline__ float value_of_end(Key end) {
  return value_of(clamp(end, -kInfinityKey, +kInfinityKey));
}

/// Spans one bracket of a cell, and the one with the same number of its pooled dimension.
struct alignas(16) Zone {
  float low;
  float high;
  int own;  ///< The brackets' places, or -1.
  int pooled;

  /// One with no brackets lies above every value.
  __device__ __forceinline__ static Zone of(const ScanArrays& arrays, int cell, int dimension,
                                            int number) {
    Key low = kMaxKey;
    Key high = -kMaxKey;
    const auto place_in = [&](int group) {
      const int64_t place = arrays.starts[group] + number;
      if (place >= arrays.starts[group + 1]) return -1;
      const Interval& interval = arrays.brackets[place].interval;
      // A histogram takes its ties from the queue, so its zone must not look like one of ties.
      low =
          lesser(low, interval.collects() ? interval.low : greater(interval.low, 1 - kMaxKey) - 1);
      high = greater(high, interval.high);
      return static_cast<int>(place);
    };
    const int own = place_in(cell);
    const int pooled =
        arrays.horizon > 1 ? place_in(arrays.group_count - arrays.width + dimension) : -1;
    return {value_of_end(low), value_of_end(greater(low, high)), own, pooled};
  }

  /// Counts `total` values, of which so many lay below the zone, and so many on its tie.
  __device__ __forceinline__ void add_counts(const ScanArrays& arrays, unsigned total,
                                             unsigned below, unsigned ties) const {
#pragma unroll 1
    for (int turn = 0; turn < 2; ++turn) {
      const int place = turn == 0 ? own : pooled;
      if (place < 0) continue;
      Bracket& bracket = arrays.brackets[place];
      add_to(bracket.total, total);
      if (below > 0) add_to(bracket.counts.below, below);
      if (ties > 0) add_to(bracket.counts.at_low, ties);
    }
  }
};

/// The whole warp adds queued values to an interval's histogram. Neighbouring frames mostly share a
/// bin, so one lane adds for each run of them.
__device__ __forceinline__ void add_to_bins(const float* queue, int size, Key low, Key high,
                                            int shift, int64_t* bins) {
  const int lane = lane_in_warp();
#pragma unroll 1
  for (int first = 0; first < size; first += kWarpSize) {
    const float value = queue[first + lane];
    const uint32_t offset = distance(low, key_of(value));
    const bool is_inside = !std::isnan(value) && offset <= distance(low, high);
    const int bin = is_inside ? static_cast<int>(offset >> shift) : -1;
    const bool starts_run = __shfl_up_sync(kAllLanes, bin, 1) != bin || lane == 0;
    const unsigned later = __ballot_sync(kAllLanes, starts_run) >> lane >> 1;
    const int run = later == 0 ? kWarpSize - lane : __ffs(static_cast<int>(later));
    if (starts_run && bin >= 0) add_to(bins[bin], run);
  }
}

/// Where a value falls about two ends: a 1 in the byte of that member of `IntervalCounts`.
__device__ __forceinline__ uint32_t count_of(float value, float low, float high) {
  uint32_t count = value == high ? 1U << 24 : 0;
  count = value < high ? 1U << 16 : count;
  count = value == low ? 1U << 8 : count;
  return value < low ? 1U : count;
}

/// The whole warp stores the keys of the `count` queued values that lie between two ends.
__device__ __forceinline__ void collect(const float* queue, unsigned count, float low, float high,
                                        Key* out) {
  const float* own = queue + lane_in_warp();
#pragma unroll 1
  for (unsigned stored = 0; stored < count; own += kWarpSize) {
    const float value = *own;
    stored += warp_append(low < value && value < high,
                          [&](int place) { out[stored + place] = key_of(value); });
  }
}

/// The whole warp takes a zone's queue to its brackets, after which it may fill the queue anew. It
/// counts first, so that one atomic addition claims the room for all that a bracket collects.
__device__ __forceinline__ void drain(float* queue, int size, const Zone& zone,
                                      const ScanArrays& arrays) {
  constexpr int kCounts = sizeof(IntervalCounts) / sizeof(int64_t);
  constexpr int kBetween = offsetof(IntervalCounts, between) / sizeof(int64_t);
  static_assert(kCounts == 4 && kBetween == 2);
  struct alignas(8) TwoValues {
    float first;
    float second;
  };

  // Each half of the warp looks after one bracket. One that is missing stands for the other.
  const int lane = lane_in_warp();
  const int half = lane / kHalfWarp;
  const int place = half == 0 ? zone.own : zone.pooled;
  Bracket& bracket = arrays.brackets[place >= 0 ? place : greater(zone.own, zone.pooled)];
  const Interval interval = bracket.interval;
  const float low = value_of_end(interval.low);
  const float high = value_of_end(interval.high);
  if (size + lane < kQueueRoom) queue[size + lane] = NAN;
  __syncwarp();
  uint32_t counts = 0;
  const auto* own = reinterpret_cast<const TwoValues*>(queue) + lane % kHalfWarp;
#pragma unroll 1
  for (int left = size; left > 0; left -= kWarpSize, own += kHalfWarp) {
    const TwoValues pair = *own;
    counts += count_of(pair.first, low, high) + count_of(pair.second, low, high);
  }
  counts = warp_sum<kHalfWarp>(counts);

  const int member = lane % kHalfWarp;
  const unsigned count = place >= 0 && member < kCounts ? counts >> 8 * member & 0xFF : 0;
  int64_t claimed = 0;
  if (count > 0) claimed = add_to(reinterpret_cast<int64_t*>(&bracket.counts)[member], count);
  // The keys of a bracket that has overflowed are of no use.
  const bool collects = interval.collects() && claimed + count <= interval.size;
  const bool has_work =
      member == kBetween && (collects ? count > 0 : place >= 0 && !interval.collects());
#pragma unroll 1
  for (unsigned left = __ballot_sync(kAllLanes, has_work); left != 0; left &= left - 1) {
    const auto from = [&](auto value) {
      return __shfl_sync(kAllLanes, value, __ffs(static_cast<int>(left)) - 1);
    };
    const int shift = from(interval.shift);
    const int64_t first = from(interval.first + (collects ? claimed : 0));
    if (shift == Interval::kCollects) {
      collect(queue, from(count), from(low), from(high), arrays.keys + first);
    } else {
      add_to_bins(queue, size, from(interval.low), from(interval.high), shift, arrays.bins + first);
    }
  }
  __syncwarp();
}

}  // namespace stepform::kernels::cuda
