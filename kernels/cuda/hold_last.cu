#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/hold_last.hpp"

namespace stepform::kernels::cuda {
namespace {

/// Splits an index into `y`, in units, into where it is in its sequence and its block.
template <class Index>
struct Grid {
  Index size;
  Divider<Index> row;
  Divider<Index> steps;
  Divider<Index> hold_window;

  Grid(const HoldLastArgs& args, int64_t sequences)
      : size(static_cast<Index>(sequences * args.steps * args.row.size())),
        row(static_cast<Index>(args.row.size())),
        steps(static_cast<Index>(args.steps)),
        hold_window(static_cast<Index>(args.hold_window)) {}

  /// How far before a row its block's first row lies, in units.
  __device__ __forceinline__ Index lag(Index row_number) const {
    return hold_window.divide(steps.divide(row_number).remainder).remainder * row.divisor();
  }
};

/// The pack of `y` that starts at unit `first`. Rows are `kWide` if a pack lies in at most two.
template <bool kWide, class Unit>
__device__ __forceinline__ Pack<Unit> held_pack(const Unit* x, const Grid<int>& grid, int first) {
  Pack<Unit> pack;
  if constexpr (kWide) {
    const auto [row, column] = grid.row.divide(first);
    const Unit* own = x + (first - grid.lag(row));
    const Unit* next = x + (first - grid.lag(row + 1));
    const int left = grid.row.divisor() - column;
#pragma unroll
    for (int i = 0; i < Pack<Unit>::kSize; ++i)
      pack.values[i] = (i == 0 || i < left ? own : next)[i];
  } else {
#pragma unroll
    for (int i = 0; i < Pack<Unit>::kSize; ++i) {
      pack.values[i] = x[first + i - grid.lag(grid.row.divide(first + i).quotient)];
    }
  }
  return pack;
}

/// Dense `x` and aligned `y`. Stores are 16 bytes; loads are one unit, and all but the first of a
/// block's rows come from the cache.
template <class Unit, bool kWide>
__global__ void __launch_bounds__(kHoldThreads)
    hold_last_dense_kernel(const Unit* __restrict__ x, Unit* __restrict__ y, const Grid<int> grid) {
  constexpr int kSize = Pack<Unit>::kSize;
  constexpr int kStride = kHoldThreads * kSize;
  const int first =
      (static_cast<int>(block_in_grid()) * kHoldPacks * kHoldThreads + thread_in_block()) * kSize;
  Pack<Unit> packs[kHoldPacks];
#pragma unroll
  for (int i = 0; i < kHoldPacks; ++i) {
    const int at = first + i * kStride;
    if (at + kSize <= grid.size) packs[i] = held_pack<kWide>(x, grid, at);
  }
#pragma unroll
  for (int i = 0; i < kHoldPacks; ++i) {
    const int at = first + i * kStride;
    if (at + kSize <= grid.size) store_pack(y + at, packs[i]);
  }

  const int tail = grid.size - grid.size % kSize + thread_in_block();
  if (block_in_grid() == 0 && tail < grid.size) {
    y[tail] = x[tail - grid.lag(grid.row.divide(tail).quotient)];
  }
}

template <class Unit>
__global__ void __launch_bounds__(kTileThreads)
    hold_last_strided_kernel(const __grid_constant__ HoldLastArgs args, const Grid<int64_t> grid) {
  const int64_t first = block_in_grid() * kTileSize;
  const auto count = static_cast<int>(lesser<int64_t>(kTileSize, grid.size - first));
  write_tile(reinterpret_cast<Unit*>(args.y) + first, count, [&](int i) {
    const auto [row, column] = grid.row.divide(first + i);
    const auto [sequence, step] = grid.steps.divide(row);
    const int64_t held = step - grid.hold_window.divide(step).remainder;
    return *reinterpret_cast<const Unit*>(args.x + args.sequences.offset(sequence) +
                                          held * args.step_stride + args.row.offset(column));
  });
}

/// Takes `sequences` at a time, which must keep `y` aligned, and the indices within 32 bits.
template <class Unit>
void launch_dense(const HoldLastArgs& args, int64_t sequences, const Context& context) {
  constexpr int kPerBlock = kHoldThreads * kHoldPacks * Pack<Unit>::kSize;
  // One short of a pack is wide enough, since a pack has at least one unit in its first row.
  const bool wide = args.row.size() >= Pack<Unit>::kSize - 1;
  const auto kernel = wide ? hold_last_dense_kernel<Unit, true>
                           : hold_last_dense_kernel<Unit, (Pack<Unit>::kSize <= 2)>;
  for (int64_t first = 0; first < args.sequences.size(); first += sequences) {
    const Grid<int> grid(args, lesser(sequences, args.sequences.size() - first));
    const int64_t offset = first * args.steps * args.row.size();
    launch(kernel, ceil_div(grid.size, kPerBlock), kHoldThreads, context,
           reinterpret_cast<const Unit*>(args.x) + offset, reinterpret_cast<Unit*>(args.y) + offset,
           grid);
  }
}

template <class Unit>
void launch_hold_last(const HoldLastArgs& args, const Context& context) {
  const bool dense = args.row.has_stride(args.unit) &&
                     (args.steps == 1 || args.step_stride == args.row_bytes()) &&
                     args.sequences.has_stride(args.steps * args.row_bytes());
  int64_t at_once = kMostHoldUnits / (args.steps * args.row.size());
  if (at_once < args.sequences.size()) at_once -= at_once % Pack<Unit>::kSize;
  if (dense && misalignment(args.y) == 0 && at_once > 0)
    return launch_dense<Unit>(args, at_once, context);
  const Grid<int64_t> grid(args, args.sequences.size());
  launch(hold_last_strided_kernel<Unit>, ceil_div<int64_t>(grid.size, kTileSize), kTileThreads,
         context, args, grid);
}

}  // namespace

void hold_last(const HoldLastArgs& args, const Context& context) {
  switch (args.unit) {
    case 1: return launch_hold_last<uint8_t>(args, context);
    case 2: return launch_hold_last<uint16_t>(args, context);
    case 4: return launch_hold_last<uint32_t>(args, context);
    case 8: return launch_hold_last<uint64_t>(args, context);
    default: return launch_hold_last<uint4>(args, context);
  }
}

}  // namespace stepform::kernels::cuda
