// The kernel that reads the data. A warp sweeps one cell at a time, with a run of frames for each
// lane. Neighbouring frames are alike, so they come near a bracket together, and most rounds meet
// none. Sums are added in an order that depends only on the shape, so a rerun gives the same bits.

#include <cmath>

#include "kernels/cuda/stats_tile.cuh"
#include "kernels/cuda/stats_zones.cuh"

namespace stepform::kernels::cuda {
namespace {

constexpr int kWarps = kFusedThreads / kWarpSize;
/// The zones that a sweep watches: those of two quantiles. More quantiles take more blocks.
constexpr int kZones = 2;
/// Threads that must fit a multiprocessor, which leaves each 80 registers, or 128 with parts.
constexpr int kResidentThreads = 768;
constexpr int kResidentThreadsWithParts = 512;

static_assert(kPatchCells <= kFusedThreads && kRoundFrames < kQueueSize);
static_assert(kMostTileFrames < 1 << 16, "two counts of a tile share a word");

/// What a sweep finds of a cell in one tile, whose values are few enough to sum about the first.
struct Sums {
  double sum;
  double squares;
  double shift;
  float min;
  float max;
  int count;
  uint32_t below_and_ties[kZones];  ///< In the low half, and the high.

  __device__ __forceinline__ Moments moments() const {
    if (count == 0) return {0, 0, 0, kMaxKey, -kMaxKey};
    return Moments::of_shifted(count, shift, sum, squares, key_of(min), key_of(max));
  }

  /// Makes the lanes' own sums those of the warp.
  __device__ __forceinline__ void reduce() {
    sum = warp_sum(sum);
    squares = warp_sum(squares);
    min = warp_reduce(min, [](float a, float b) { return std::fmin(a, b); });
    max = warp_reduce(max, [](float a, float b) { return std::fmax(a, b); });
#pragma unroll
    for (uint32_t& counts : below_and_ties) counts = warp_sum(counts);
  }
};

struct alignas(16) Queue {
  float values[kQueueRoom];
};

using Queues = Queue[kZones];

/// One warp's sweep of a cell through a tile. Unless it `kMasks`, every frame counts, and they fill
/// their last round.
template <bool kParts, bool kMasks>
class Sweep {
  using Cell = typename Tile<kParts>::Cell;
  using Run = typename Tile<kParts>::template Run<float>;
  static constexpr int kEach = Tile<kParts>::kEach;

 public:
  __device__ __forceinline__ static Sums run(Cell cell, int frames, const Zone* zones,
                                             Queues& queues, const ScanArrays& arrays) {
    int next = 0;
    float first = 0;
#pragma unroll 1
    for (; !find_counted(cell, first); cell.next_round()) {
      next += kEach * kWarpSize;
      if (next >= frames) return {};
    }
    Sweep sweep(zones, queues, first);
#pragma unroll 1
    do {
      sweep.stop_ = frames;
#pragma unroll 1
      do {
        sweep.take_round(cell);
        cell.next_round();
        next += kEach * kWarpSize;
      } while (next < sweep.stop_);
      sweep.drain_queues(zones, next >= frames, arrays);
    } while (next < frames);
    sweep.sums_.reduce();
    sweep.sums_.count = kMasks ? warp_sum(sweep.sums_.count) : frames;
    return sweep.sums_;
  }

 private:
  __device__ __forceinline__ Sweep(const Zone* zones, Queues& queues, float first)
      : zones_{zones[0], zones[1]}, queues_(queues), first_(first), sums_{0,     0, first, first,
                                                                          first, 0, {}} {}

  /// Gives every lane the same value of this round that counts, if there is one.
  __device__ __forceinline__ static bool find_counted(const Cell& cell, float& value) {
    float values[kEach];
    bool counts[kEach];
    cell.read(values, counts);
    bool has_one = !kMasks || counts[0];
    value = values[0];
#pragma unroll
    for (int i = 1; i < kEach; ++i) {
      value = has_one ? value : values[i];
      has_one = has_one || counts[i];
    }
    const unsigned lanes = kMasks ? __ballot_sync(kAllLanes, has_one) : kAllLanes;
    if (lanes != 0) value = __shfl_sync(kAllLanes, value, __ffs(static_cast<int>(lanes)) - 1);
    return lanes != 0;
  }

  __device__ __forceinline__ void take_round(const Cell& cell) {
    Run run;
    auto& values = run.at;
    bool counts[kEach];
    cell.read(values, counts);
    int count = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const bool is_masked = kMasks && !counts[i];
      const double deviation = double{is_masked ? first_ : values[i]} - sums_.shift;
      sums_.sum += deviation;
      sums_.squares = std::fma(deviation, deviation, sums_.squares);
      count += is_masked ? 0 : 1;
      if (is_masked) values[i] = NAN;  // No comparison below sees it.
    }
    float min = values[0];
    float max = values[0];
#pragma unroll
    for (int i = 1; i < kEach; ++i) {
      min = std::fmin(min, values[i]);
      max = std::fmax(max, values[i]);
    }
    // Most rounds lie wholly between the zones, and their range is enough to tell.
    if (__any_sync(kAllLanes, min <= zones_[0].high || max >= zones_[1].low) != 0) {
      meet_zones(run, min, max, count);
    } else {
      sums_.below_and_ties[1] += count;
    }
    sums_.min = std::fmin(sums_.min, min);
    sums_.max = std::fmax(sums_.max, max);
    sums_.count += count;
  }

  /// For each zone, a lane counts its run if that lies below or on the tie, and queues it if it may
  /// have a value inside.
  __device__ __forceinline__ void meet_zones(const Run& run, float min, float max, int count) {
#pragma unroll
    for (int z = 0; z < kZones; ++z) {
      const Zone& zone = zones_[z];
      const bool is_below = max < zone.low;
      const bool meets = !is_below && min <= zone.high;
      sums_.below_and_ties[z] += is_below ? count : 0;
      if (__any_sync(kAllLanes, meets) == 0) continue;
      const bool is_tie = min == zone.high && max == zone.low;  // Its brackets hold just this key.
      sums_.below_and_ties[z] += is_tie ? count << 16 : 0;
      queued_[z] += kEach * warp_append(meets && !is_tie, [&](int place) {
                      reinterpret_cast<Run*>(queues_[z].values + queued_[z])[place] = run;
                    });
      if (queued_[z] > kMostWaiting) stop_ = 0;
    }
  }

  /// Those that are nearly full, or `all`. It is a loop, so that the code to drain is there once.
  __device__ __forceinline__ void drain_queues(const Zone* zones, bool all,
                                               const ScanArrays& arrays) {
#pragma unroll 1
    for (int z = 0; z < kZones; ++z) {
      const int size = z == 0 ? queued_[0] : queued_[1];
      if (size <= (all ? 0 : kMostWaiting)) continue;
      drain(queues_[z].values, size, zones[z], arrays);
      if (z == 0) queued_[0] = 0;
      if (z == 1) queued_[1] = 0;
    }
  }

  static constexpr int kMostWaiting = kQueueSize - kEach * kWarpSize;

  Zone zones_[kZones];
  Queues& queues_;
  int queued_[kZones] = {};
  int stop_ = 0;  // The frame at which to drain the queues: 0 once one is nearly full.
  float first_;   // A value that counts.
  Sums sums_;
};

/// Neighbouring blocks take the patches and layers of one slice, whose rows they share in the
/// cache. The first threads each look after one cell, between the sweeps.
template <bool kParts>
__global__ void __launch_bounds__(kFusedThreads,
                                  (kParts ? kResidentThreadsWithParts : kResidentThreads) /
                                      kFusedThreads)
    fused_kernel(const __grid_constant__ Series series, const Episode range,
                 const __grid_constant__ Tiling tiling, const __grid_constant__ ScanArrays arrays) {
  __shared__ Zone zones[kPatchCells][kZones];
  __shared__ Sums found[kPatchCells];
  __shared__ Queues queues[kWarps];

  const auto across = tiling.patches_across.divide(static_cast<int>(block_in_grid()));
  const auto down = tiling.patches_down.divide(across.quotient);
  const auto [slice, layer] = tiling.layers.divide(down.quotient);
  const int first_step = down.remainder * tiling.steps.divisor();
  const int first_dimension = across.remainder * tiling.dimensions.divisor();
  const Patch patch{first_step, lesser(tiling.steps.divisor(), arrays.horizon - first_step),
                    first_dimension,
                    lesser(tiling.dimensions.divisor(), arrays.width - first_dimension)};
  const bool wants_moments = arrays.partials != nullptr && layer == 0;
  const auto is_wanted = [&](int place) {
    const Zone& first = zones[place][0];
    return wants_moments || first.own >= 0 || first.pooled >= 0;
  };

  // A cell's place in the patch is `step * tiling.dimensions + dimension`, both from the first.
  const int places = patch.steps * tiling.dimensions.divisor();
  const auto own = tiling.dimensions.divide(thread_in_block());
  const bool has_cell = own.quotient < patch.steps && own.remainder < patch.dimensions;
  const int own_cell = (first_step + own.quotient) * arrays.width + first_dimension + own.remainder;
  if (has_cell) {
#pragma unroll 1
    for (int z = 0; z < kZones; ++z) {
      zones[thread_in_block()][z] =
          Zone::of(arrays, own_cell, first_dimension + own.remainder, layer * kZones + z);
    }
  }
  const bool has_work = has_cell && is_wanted(thread_in_block());
  if (__syncthreads_or(has_work) == 0) return;

  const Tile<kParts> tile(series, tiling, patch);
  const int warp = warp_in_block();
  const int64_t begin = range.begin + slice * tiling.slice_frames;
  const int64_t end = lesser(begin + tiling.slice_frames, range.end);
#pragma unroll 1
  for (int64_t first = begin; first < end; first += tiling.tile_frames) {
    const auto frames = static_cast<int>(lesser<int64_t>(tiling.tile_frames, end - first));
    tile.stage(first, frames, arrays.fault);
    __syncthreads();
    const bool masks = kParts || series.edge != Edge::kRepeat || series.starts != nullptr ||
                       frames % kRoundFrames != 0;
#pragma unroll 1
    for (int place = warp; place < places; place += kWarps) {
      const auto [step, dimension] = tiling.dimensions.divide(place);
      if (dimension >= patch.dimensions || !is_wanted(place)) continue;
      const typename Tile<kParts>::Cell cell(tile, first_step + step, first_dimension + dimension);
      const Sums sums =
          masks ? Sweep<kParts, true>::run(cell, frames, zones[place], queues[warp], arrays)
                : Sweep<kParts, kParts>::run(cell, frames, zones[place], queues[warp], arrays);
      if (lane_in_warp() == 0) found[place] = sums;
    }
    __syncthreads();
    if (!has_work) continue;

    const Sums& sums = found[thread_in_block()];
#pragma unroll 1
    for (int z = 0; z < kZones; ++z) {
      const uint32_t counts = sums.below_and_ties[z];
      zones[thread_in_block()][z].add_counts(arrays, sums.count, counts & 0xFFFF, counts >> 16);
    }
    if (!wants_moments) continue;
    Moments& partial = arrays.partials[int64_t{own_cell} * tiling.slices + slice];
    const Moments added = sums.moments();
    partial = range.begin == 0 && first == begin ? added : partial.merged(added);
  }
}

/// The size of the fewest equal pieces, of at most `most`, that cover `total`.
int even_piece(int64_t total, int64_t most) {
  return static_cast<int>(ceil_div(total, ceil_div(total, most)));
}

/// The most slots of the parts that give so many neighbouring dimensions.
constexpr int most_slots(int dimensions) {
  // A pose has one slot more than its fewest dimensions, and a patch may cut one at each end.
  constexpr int kFewest = kPoseValues - 1;
  return dimensions == 1 ? kPoseValues : dimensions + dimensions / kFewest + 2 * kFewest;
}

static_assert(sizeof(float) * (2 * most_slots(kPatchDimensions) + 2) * kRoundFrames <= kTileBytes,
              "a patch of one step must have room for a round");

int64_t blocks_per_slice(const Tiling& tiling) {
  return int64_t{tiling.patches_across.divisor()} * tiling.patches_down.divisor() *
         tiling.layers.divisor();
}

}  // namespace

Tiling::Tiling(const Series& series, int64_t frames, int brackets)
    : layers(greater(ceil_div(brackets, +kZones), 1)), sides(series.rows.first_step < 0 ? 2 : 1) {
  const ChunkRows& rows = series.rows;
  // A patch has only the dimensions that give each warp a cell, which leaves room for the most
  // frames. The rows that a stride adds may take half of a tile: past that, it has fewer steps.
  int most_frames = 0;
  for (int64_t most_steps = kPatchCells;; most_steps /= 2) {
    steps = Divider<int>(even_piece(rows.horizon, most_steps));
    dimensions = Divider<int>(even_piece(
        series.relative.width, lesser(ceil_div(+kWarps, steps.divisor()), +kPatchDimensions)));
    const auto between_steps = static_cast<int>((steps.divisor() - 1) * rows.stride);
    further_rows = ceil_div(between_steps, +kSweptAtOnce) * kSweptAtOnce;  // To align the columns.
    slots = series.parts.poses == 0
                ? dimensions.divisor()
                : lesser(most_slots(dimensions.divisor()), series.parts.slots());
    most_frames = kTileBytes / row_bytes() - further_rows;
    if (most_frames >= greater(further_rows, +kRoundFrames)) break;
  }
  patches_across =
      Divider<int>(ceil_div(static_cast<int>(series.relative.width), dimensions.divisor()));
  patches_down = Divider<int>(ceil_div(static_cast<int>(rows.horizon), steps.divisor()));
  const int64_t earlier = rows.steps_before(0);
  skips_rows =
      earlier == rows.horizon || (rows.offset(earlier) != 0 && earlier % steps.divisor() == 0);

  tile_frames = kRoundFrames * even_piece(ceil_div<int64_t>(frames, kRoundFrames),
                                          lesser(most_frames, +kMostTileFrames) / kRoundFrames);
  const int64_t tiles = ceil_div<int64_t>(frames, tile_frames);
  const int64_t wanted = greater<int64_t>(kFusedBlocks / blocks_per_slice(*this), 1);
  slice_frames = ceil_div(tiles, wanted) * tile_frames;
  slices = static_cast<int>(ceil_div(frames, slice_frames));
}

void scan_tiles(const Series& series, Episode frames, const Tiling& tiling,
                const ScanArrays& arrays, const Context& context) {
  launch(series.parts.empty() ? fused_kernel<false> : fused_kernel<true>,
         tiling.slices * blocks_per_slice(tiling),
         {kFusedThreads, tiling.tile_rows() * tiling.row_bytes()}, context, series, frames, tiling,
         arrays);
}

}  // namespace stepform::kernels::cuda
