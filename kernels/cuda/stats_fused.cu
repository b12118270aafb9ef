// The kernel that reads the data. A thread keeps one cell's moments and counts in registers, so
// nothing is reduced across threads, and a rerun adds the same numbers in the same order.

#include <cmath>

#include "kernels/cuda/stats_sums.cuh"
#include "kernels/cuda/stats_tile.cuh"

namespace stepform::kernels::cuda {
namespace {

/// The frames that a thread scans before it collects: one for each bit of a mask.
constexpr int kRoundFrames = 32;
/// Threads that must fit a multiprocessor, which leaves each 128 registers.
constexpr int kResidentThreads = 512;
/// A thread counts in float32, which is exact this far. A comparison gives 1.0 in one instruction.
constexpr int64_t kMostSliceFrames = int64_t{1} << 24;

/// One thread's share of a bracket. With none to watch, no value lies above its low end.
struct Watch {
  int bracket = -1;
  float low = INFINITY;
  float high = INFINITY;
  float below = 0;
  float above_low = 0;
  int at_high = 0;

  __device__ __forceinline__ bool is_between(float value) const {
    return low < value && value < high;
  }
};

/// Finite values compare with it as their keys do with `end`.
__device__ __forceinline__ float value_of_end(Key end) {
  return value_of(clamp(end, -kInfinityKey, +kInfinityKey));
}

/// The brackets that a thread's values go to in one layer: of its cell, and then of its dimension.
class Watches {
 public:
  __device__ __forceinline__ Watches(const PassArrays& arrays, int layer, int cell, int dimension)
      : brackets_(arrays.brackets), keys_(arrays.keys) {
    const int quantiles = arrays.quantile_count;
    const int pooled = arrays.group_count - static_cast<int>(arrays.groups.width) + dimension;
    int number = layer * kFusedBrackets;
#pragma unroll
    for (Watch& watch : watches_) {
      if (number < (pooled == cell ? 1 : 2) * quantiles) {
        watch.bracket = (number < quantiles ? cell : pooled - 1) * quantiles + number;
        watch.low = value_of_end(brackets_[watch.bracket].low);
        watch.high = value_of_end(brackets_[watch.bracket].high);
      }
      ++number;
    }
  }

  /// Without a branch. Returns whether `collect` must see the value.
  __device__ __forceinline__ bool count(float value) {
    bool is_inside = false;
#pragma unroll
    for (Watch& watch : watches_) {
      watch.below += value < watch.low ? 1.0F : 0.0F;
      watch.above_low += value > watch.low ? 1.0F : 0.0F;
      is_inside |= value > watch.low && value <= watch.high;
    }
    return is_inside;
  }

  /// Takes `value_at(bit)` for each bit of `marked`. It goes through them twice, so that one atomic
  /// addition claims the room for all of a bracket's.
  template <class ValueAt>
  __device__ __forceinline__ void collect(unsigned marked, const ValueAt& value_at) {
    int between[kFusedBrackets] = {};
    unsigned kept = 0;
#pragma unroll 1
    for (; marked != 0; marked &= marked - 1) {
      const int bit = __ffs(static_cast<int>(marked)) - 1;
      const float value = value_at(bit);
#pragma unroll
      for (int i = 0; i < kFusedBrackets; ++i) {
        Watch& watch = watches_[i];
        watch.at_high += value > watch.low && value == watch.high ? 1 : 0;
        between[i] += watch.is_between(value) ? 1 : 0;
        kept |= watch.is_between(value) ? 1U << bit : 0;
      }
    }

    Bracket::Count claimed[kFusedBrackets] = {};  // All are requested before any is used.
#pragma unroll
    for (int i = 0; i < kFusedBrackets; ++i) {
      if (between[i] > 0) claimed[i] = add(brackets_[watches_[i].bracket].between, between[i]);
    }
    Key* out[kFusedBrackets] = {};  // Null once a bracket overflows: its keys are then of no use.
#pragma unroll
    for (int i = 0; i < kFusedBrackets; ++i) {
      if (between[i] == 0) continue;
      const KeyRoom room = brackets_[watches_[i].bracket].room;
      const auto at = static_cast<int64_t>(claimed[i]);
      if (at + between[i] <= room.size) out[i] = keys_ + room.first + at;
    }
#pragma unroll 1
    for (; kept != 0; kept &= kept - 1) {
      const float value = value_at(__ffs(static_cast<int>(kept)) - 1);
#pragma unroll
      for (int i = 0; i < kFusedBrackets; ++i) {
        if (out[i] != nullptr && watches_[i].is_between(value)) *out[i]++ = key_of(value);
      }
    }
  }

  /// Adds the counts of this thread's `total` values to the brackets'.
  __device__ __forceinline__ void finish(int total) const {
#pragma unroll
    for (const Watch& watch : watches_) {
      if (watch.bracket < 0) continue;
      Bracket& bracket = brackets_[watch.bracket];
      const auto below = static_cast<int>(watch.below);
      const int at_low = total - below - static_cast<int>(watch.above_low);
      add(bracket.total, total);
      add(bracket.below, below);
      if (at_low != 0) add(bracket.at_low, at_low);
      if (watch.at_high != 0) add(bracket.at_high, watch.at_high);
    }
  }

 private:
  __device__ __forceinline__ static Bracket::Count add(Bracket::Count& count, int more) {
    return atomicAdd(&count, static_cast<Bracket::Count>(more));
  }

  Watch watches_[kFusedBrackets];
  Bracket* brackets_;
  Key* keys_;
};

/// A bit for each of `count` frames, `ways` apart, that starts no chunk. The threads of a warp
/// mostly ask for the same bytes.
__device__ __forceinline__ unsigned skipped_frames(const Series& series, int64_t first, int count,
                                                   int ways) {
  unsigned skipped = 0;
  if (series.starts == nullptr) return skipped;
  const std::uint8_t* starts = series.starts + first;
#pragma unroll 4
  for (int i = 0; i < count; ++i, starts += ways) skipped |= *starts == 0 ? 1U << i : 0;
  return skipped;
}

/// Scans `count` frames, `ways` apart, but for the `skipped`. Returns a bit for each that `collect`
/// must see.
template <bool kParts>
__device__ __forceinline__ unsigned scan_round(const typename Tile<kParts>::Cell& cell, int first,
                                               int count, int ways, unsigned skipped, Sums& sums,
                                               Watches& watches) {
  unsigned marked = 0;
  const auto take = [&](int i, float value) {
    sums.add(value);
    marked |= watches.count(value) ? 1U << i : 0;
  };
  if (!kParts && skipped == 0 && cell.is_inner(first, first + (count - 1) * ways)) {
    sums.expect(count, cell.inner_value(first));
#pragma unroll 4
    for (int i = 0; i < count; ++i) take(i, cell.inner_value(first + i * ways));
    return marked;
  }
#pragma unroll 1
  for (unsigned left = (~0U >> (kRoundFrames - count)) & ~skipped; left != 0; left &= left - 1) {
    const int i = __ffs(static_cast<int>(left)) - 1;
    if (!cell.counts(first + i * ways)) continue;
    const float value = cell.value(first + i * ways);
    sums.expect(1, value);
    take(i, value);
  }
  return marked;
}

/// Where a thread works in its block's patch.
struct Seat {
  int step;
  int dimension;
  int way;
};

/// Neighbouring threads read neighbouring words of shared memory. With parts they take the steps of
/// one dimension instead, so that a warp seldom runs the code of two kinds of part.
template <bool kParts>
__device__ __forceinline__ Seat seat_of(const Tiling& tiling) {
  const auto inner = (kParts ? tiling.steps : tiling.dimensions).divide(thread_in_block());
  const auto outer = (kParts ? tiling.dimensions : tiling.steps).divide(inner.quotient);
  if constexpr (kParts) return {inner.remainder, outer.remainder, outer.quotient};
  return {outer.remainder, inner.remainder, outer.quotient};
}

/// Neighbouring blocks take the patches and layers of one slice, whose rows they share in the
/// cache.
template <bool kParts>
__global__ void __launch_bounds__(kFusedThreads, kResidentThreads / kFusedThreads)
    fused_kernel(const __grid_constant__ Series series, const __grid_constant__ Tiling tiling,
                 const __grid_constant__ PassArrays arrays) {
  const auto across = tiling.patches_across.divide(static_cast<int>(block_in_grid()));
  const auto down = tiling.patches_down.divide(across.quotient);
  const auto [slice, layer] = tiling.layers.divide(down.quotient);
  const auto horizon = static_cast<int>(arrays.groups.horizon);
  const auto width = static_cast<int>(arrays.groups.width);
  const int first_step = down.remainder * tiling.steps.divisor();
  const int first_dimension = across.remainder * tiling.dimensions.divisor();
  const Patch patch{first_step, lesser(tiling.steps.divisor(), horizon - first_step),
                    first_dimension, lesser(tiling.dimensions.divisor(), width - first_dimension)};

  // A thread with no cell only helps to stage.
  const Seat seat = seat_of<kParts>(tiling);
  const int ways = tiling.ways.divisor();
  const bool has_cell =
      seat.step < patch.steps && seat.dimension < patch.dimensions && seat.way < ways;
  const int step = first_step + (has_cell ? seat.step : 0);
  const int dimension = first_dimension + (has_cell ? seat.dimension : 0);
  const int index = step * width + dimension;

  const Tile<kParts> tile(series, tiling, patch);
  const typename Tile<kParts>::Cell cell(tile, step, dimension);
  Watches watches(arrays, layer, index, dimension);
  Moments moments{0, 0, 0, kMaxKey, -kMaxKey};

  const int64_t begin = slice * tiling.slice_frames;
  const int64_t end = lesser(begin + tiling.slice_frames, series.frame_count);
#pragma unroll 1
  for (int64_t first = begin; first < end; first += tiling.tile_frames) {
    const auto frames = static_cast<int>(lesser<int64_t>(tiling.tile_frames, end - first));
    tile.stage(first, frames, arrays.fault);
    if (!has_cell) continue;
    Sums sums;
#pragma unroll 1
    for (int round = seat.way; round < frames; round += kRoundFrames * ways) {
      const int count = lesser(tiling.ways.divide(frames - 1 - round).quotient + 1, +kRoundFrames);
      const unsigned skipped = skipped_frames(series, first + round, count, ways);
      const unsigned marked = scan_round<kParts>(cell, round, count, ways, skipped, sums, watches);
      if (marked == 0) continue;
      watches.collect(marked, [&](int at) { return cell.value(round + at * ways); });
    }
    moments = moments.merged(sums.moments());
  }

  if (!has_cell) return;
  watches.finish(static_cast<int>(moments.count));
  const int partial = slice * ways + seat.way;
  if (layer == 0) arrays.partials[int64_t{index} * tiling.partials_per_cell() + partial] = moments;
}

/// The size of the fewest equal pieces, of at most `most`, that cover `total`.
int even_piece(int64_t total, int64_t most) {
  return static_cast<int>(ceil_div(total, ceil_div(total, most)));
}

int pitch_of(const Parts& parts, int dimensions) {
  if (parts.empty()) return dimensions;
  // A pose has one slot more than its fewest dimensions, and a patch may cut one at each end.
  constexpr int kFewest = kPoseValues - 1;
  return lesser(dimensions + dimensions / kFewest + 2 * kFewest, parts.slots()) | 1;
}

int64_t blocks_per_slice(const Tiling& tiling) {
  return int64_t{tiling.patches_across.divisor()} * tiling.patches_down.divisor() *
         tiling.layers.divisor();
}

}  // namespace

Tiling::Tiling(const Series& series, int quantile_count)
    : layers(greater(ceil_div((series.rows.horizon > 1 ? 2 : 1) * quantile_count, +kFusedBrackets),
                     1)) {
  const ChunkRows& rows = series.rows;
  const auto bytes = [&](int frames) {
    return Tile<false>::bytes(frames, frames + further_rows, pitch);
  };
  // The rows that a stride adds to a tile may take half of it. Past that, a patch has fewer steps.
  for (int64_t most_steps = kPatchSteps;; most_steps /= 2) {
    steps = Divider<int>(even_piece(rows.horizon, most_steps));
    dimensions = Divider<int>(even_piece(
        series.relative.width, lesser(kFusedThreads / steps.divisor(), +kPatchDimensions)));
    further_rows = static_cast<int>((steps.divisor() - 1) * rows.stride);
    pitch = pitch_of(series.parts, dimensions.divisor());
    if (bytes(0) <= kFusedSharedBytes / 2) break;
  }
  ways = Divider<int>(kFusedThreads / (steps.divisor() * dimensions.divisor()));
  staged_at_once = kFusedThreads / dimensions.divisor();
  patches_across =
      Divider<int>(ceil_div(static_cast<int>(series.relative.width), dimensions.divisor()));
  patches_down = Divider<int>(ceil_div(static_cast<int>(rows.horizon), steps.divisor()));
  const int64_t earlier = rows.steps_before(0);
  skips_rows =
      earlier == rows.horizon || (rows.offset(earlier) != 0 && earlier % steps.divisor() == 0);

  tile_frames = lesser((kFusedSharedBytes - bytes(0)) / (bytes(1) - bytes(0)), +kMostTileFrames);
  const int round = kRoundFrames * ways.divisor();
  if (tile_frames > round) tile_frames -= tile_frames % round;

  const int64_t tiles = ceil_div<int64_t>(series.frame_count, tile_frames);
  const int64_t wanted = greater<int64_t>(kFusedBlocks / blocks_per_slice(*this), 1);
  slice_frames = lesser(ceil_div(tiles, wanted) * tile_frames, +kMostSliceFrames);
  slices = static_cast<int>(ceil_div(series.frame_count, slice_frames));
}

void scan_tiles(const Series& series, const Tiling& tiling, const PassArrays& arrays,
                const Context& context) {
  launch(series.parts.empty() ? fused_kernel<false> : fused_kernel<true>,
         tiling.slices * blocks_per_slice(tiling),
         {kFusedThreads, Tile<false>::bytes(tiling.tile_frames, tiling.tile_rows(), tiling.pitch)},
         context, series, tiling, arrays);
}

}  // namespace stepform::kernels::cuda
