#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/hold_last.hpp"

namespace stepform::kernels::cuda {
namespace {

/// Splits an index into `y`, in units, into where it is in its sequence and its block.
struct Grid {
  int64_t size;
  Divider<int64_t> row;
  Divider<int64_t> steps;
  Divider<int64_t> window;
};

/// The pack of `y` that starts at unit `first`. It divides once, then walks across rows.
template <class Unit>
__device__ __forceinline__ Pack<Unit> held_pack(const Unit* x, const Grid& grid, int64_t first) {
  const int64_t width = grid.row.divisor();
  auto [row, column] = grid.row.divide(first);
  const int64_t step = grid.steps.divide(row).remainder;
  const int64_t phase = grid.window.divide(step).remainder;
  int64_t left_in_sequence = grid.steps.divisor() - step;
  int64_t left_in_block = grid.window.divisor() - phase;
  int64_t source = (row - phase) * width;

  Pack<Unit> pack;
#pragma unroll
  for (int i = 0; i < Pack<Unit>::kSize; ++i) {
    pack.values[i] = x[source + column];
    if (++column < width) continue;
    column = 0;
    if (--left_in_sequence == 0) {
      left_in_sequence = grid.steps.divisor();
      left_in_block = 1;
    }
    if (--left_in_block == 0) {
      left_in_block = grid.window.divisor();
      source = first + i + 1;
    }
  }
  return pack;
}

/// Dense `x` and aligned `y`. Stores are 16 bytes; loads are one unit, and all but the first of a
/// block's rows come from the cache.
template <class Unit>
__global__ void __launch_bounds__(kStreamThreads)
    hold_last_dense_kernel(const Unit* __restrict__ x, Unit* __restrict__ y, const Grid grid) {
  constexpr int kSize = Pack<Unit>::kSize;
  constexpr int64_t kStride = int64_t{kStreamThreads} * kSize;
  const int64_t first =
      (block_in_grid() * kPacksInFlight * kStreamThreads + thread_in_block()) * kSize;
  Pack<Unit> packs[kPacksInFlight];
#pragma unroll
  for (int i = 0; i < kPacksInFlight; ++i) {
    const int64_t at = first + i * kStride;
    if (at + kSize <= grid.size) packs[i] = held_pack(x, grid, at);
  }
#pragma unroll
  for (int i = 0; i < kPacksInFlight; ++i) {
    const int64_t at = first + i * kStride;
    if (at + kSize <= grid.size) store_pack(y + at, packs[i]);
  }

  const int64_t tail = grid.size - grid.size % kSize + thread_in_block();
  if (block_in_grid() == 0 && tail < grid.size) {
    const int64_t step = grid.steps.divide(grid.row.divide(tail).quotient).remainder;
    y[tail] = x[tail - grid.window.divide(step).remainder * grid.row.divisor()];
  }
}

template <class Unit>
__global__ void __launch_bounds__(kTileThreads)
    hold_last_strided_kernel(const __grid_constant__ HoldLastArgs args, const Grid grid) {
  const int64_t first = block_in_grid() * kTileSize;
  const auto count = static_cast<int>(lesser<int64_t>(kTileSize, grid.size - first));
  write_tile(reinterpret_cast<Unit*>(args.y) + first, count, [&](int i) {
    const auto [row, column] = grid.row.divide(first + i);
    const auto [sequence, step] = grid.steps.divide(row);
    const int64_t held = step - grid.window.divide(step).remainder;
    return *reinterpret_cast<const Unit*>(args.x + args.sequences.offset(sequence) +
                                          held * args.step_stride + args.row.offset(column));
  });
}

template <class Unit>
void launch_hold_last(const HoldLastArgs& args, const Context& context) {
  const Grid grid{args.sequences.size() * args.steps * args.row.size(),
                  Divider<int64_t>(args.row.size()), Divider<int64_t>(args.steps),
                  Divider<int64_t>(args.window)};
  const bool dense = args.row.has_stride(args.unit) &&
                     (args.steps == 1 || args.step_stride == args.row_bytes()) &&
                     args.sequences.has_stride(args.steps * args.row_bytes());
  if (dense && misalignment(args.y) == 0) {
    constexpr int64_t kPerBlock = int64_t{kStreamThreads} * kPacksInFlight * Pack<Unit>::kSize;
    launch(hold_last_dense_kernel<Unit>, ceil_div(grid.size, kPerBlock), kStreamThreads, context,
           reinterpret_cast<const Unit*>(args.x), reinterpret_cast<Unit*>(args.y), grid);
  } else {
    launch(hold_last_strided_kernel<Unit>, ceil_div<int64_t>(grid.size, kTileSize), kTileThreads,
           context, args, grid);
  }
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
