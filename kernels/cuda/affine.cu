#include <numeric>

#include "kernels/affine.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"

namespace stepform::kernels::cuda {
namespace {

/// The packs of `y`, folded into lines that each hold a whole number of table periods.
///
/// Every pack in a column then meets the same cells. A thread loads those into registers once and
/// walks down its column, with no index arithmetic or table traffic left in the loop.
struct Folding {
  int64_t head;   ///< Elements before the first aligned pack.
  int64_t packs;  ///< Whole packs after them.
  Divider<int64_t> line;
  int64_t lines_per_thread;
  Divider<int64_t> period;
};

template <class T>
Folding fold(const FlatAffineArgs& args) {
  constexpr int64_t kSize = Pack<T>::kSize;
  constexpr int64_t kPacksPerCacheLine = 128 / kPackBytes;
  const int64_t head = lesser(args.size, (kSize - misalignment(static_cast<T*>(args.y))) % kSize);
  const int64_t packs = (args.size - head) / kSize;
  // Lines that are also whole cache lines keep each warp's accesses aligned.
  const int64_t repeat = std::lcm(args.period / std::gcd(args.period, kSize), kPacksPerCacheLine);
  const int64_t line = repeat * ceil_div<int64_t>(kAffineThreads, repeat);
  const int64_t lines_per_thread = packs >= kLargeAffinePacks
                                       ? int64_t{kAffineRounds} * kAffinePacks
                                       : clamp<int64_t>(packs / kThreadsToFill, 1, kAffinePacks);
  return {head, packs, Divider<int64_t>(clamp<int64_t>(packs, 1, line)), lines_per_thread,
          Divider<int64_t>(args.period)};
}

/// A view that is misaligned against `y` is read singly; the cache serves the rest of each line.
template <bool kAligned, class T>
__device__ __forceinline__ Pack<T> load_input(const T* x) {
  if constexpr (kAligned) {
    return load_pack(x);
  } else {
    Pack<T> pack;
#pragma unroll
    for (int i = 0; i < Pack<T>::kSize; ++i) pack.values[i] = x[i];
    return pack;
  }
}

/// `x` may be `y`, so neither is restricted: loading a round before storing it gives the overlap.
template <class T, bool kAligned, bool kClamp>
__global__ void __launch_bounds__(kAffineThreads)
    affine_flat_kernel(const FlatAffineArgs args, const Folding folding) {
  using Compute = ComputeType<T>;
  constexpr int kSize = Pack<T>::kSize;
  const T* x = static_cast<const T*>(args.x);
  T* y = static_cast<T*>(args.y);
  const int64_t thread = block_in_grid() * kAffineThreads + thread_in_block();

  const auto apply = [&](const Cell<Compute>& cell, T given) {
    const auto value = convert<Compute>(given);
    return convert<T>(cell.template apply<kClamp>(args.decodes ? finite_or_nan(value) : value));
  };

  const int64_t edge = thread < folding.head ? thread : thread + folding.packs * kSize;
  if (edge < args.size) {
    const auto cell = args.table.cell<Compute, kClamp>(folding.period.divide(edge).remainder);
    y[edge] = apply(cell, x[edge]);
  }

  const auto [band, column] = folding.line.divide(thread);
  const int64_t band_packs = folding.line.divisor() * folding.lines_per_thread;
  const int64_t stride = folding.line.divisor() * kSize;
  const int64_t begin = folding.head + (band * band_packs + column) * kSize;
  const int64_t end = folding.head + lesser(folding.packs, (band + 1) * band_packs) * kSize;
  if (begin >= end) return;

  Cell<Compute> cells[kSize];
  int64_t index = folding.period.divide(begin).remainder;
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    cells[i] = args.table.cell<Compute, kClamp>(index);
    if (++index == args.period) index = 0;
  }

#pragma unroll 1
  for (int64_t at = begin; at < end; at += kAffinePacks * stride) {
    Pack<T> packs[kAffinePacks];
#pragma unroll
    for (int line = 0; line < kAffinePacks; ++line) {
      if (at + line * stride < end) packs[line] = load_input<kAligned>(x + at + line * stride);
    }
#pragma unroll
    for (int line = 0; line < kAffinePacks; ++line) {
      if (at + line * stride >= end) break;
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        packs[line].values[i] = apply(cells[i], packs[line].values[i]);
      }
      store_pack(y + at + line * stride, packs[line]);
    }
  }
}

template <bool kDecodes, class T>
__global__ void __launch_bounds__(kTileThreads, 4)  // Left to itself, ptxas spills on sm_80.
    affine_strided_kernel(const __grid_constant__ StridedAffineArgs args,
                          const Divider<int64_t> width, const Divider<int64_t> steps) {
  const int64_t first = block_in_grid() * kTileSize;
  const int64_t count = lesser<int64_t>(kTileSize, args.rows.size() * args.y_width - first);
  write_tile(static_cast<T*>(args.y) + first, static_cast<int>(count), [&](int i) {
    const auto [row, column] = width.divide(first + i);
    if (!kDecodes && column >= args.width) return T{};
    const auto [chunk, step] = steps.divide(row);
    const auto value = load_as<ComputeType<T>>(args.x, args.x_dtype,
                                               args.rows.offset(row) + column * args.column_stride);
    const auto base = args.state.base<ComputeType<T>, kDecodes>(row, chunk, column);
    return convert<T>(
        kDecodes ? Relative::inverse(args.table.apply(finite_or_nan(value), step, column), base)
                 : args.table.apply(Relative::forward(value, base), step, column));
  });
}

template <class T>
void launch_flat(const FlatAffineArgs& args, const Context& context) {
  const Folding folding = fold<T>(args);
  const int64_t line = folding.line.divisor();
  const int64_t threads = line * ceil_div(folding.packs, line * folding.lines_per_thread);
  const int64_t blocks = greater<int64_t>(1, ceil_div<int64_t>(threads, kAffineThreads));
  const bool aligned =
      misalignment(static_cast<const T*>(args.x)) == misalignment(static_cast<T*>(args.y));
  const auto kernel =
      args.table.clamps
          ? (aligned ? affine_flat_kernel<T, true, true> : affine_flat_kernel<T, false, true>)
          : (aligned ? affine_flat_kernel<T, true, false> : affine_flat_kernel<T, false, false>);
  launch(kernel, blocks, kAffineThreads, context, args, folding);
}

}  // namespace

void affine(const FlatAffineArgs& args, const Context& context) {
  with_floating_type(args.dtype, [&](auto type) { launch_flat<decltype(type)>(args, context); });
}

void affine(const StridedAffineArgs& args, const Context& context) {
  with_floating_type(args.y_dtype, [&](auto type) {
    using T = decltype(type);
    launch(args.decodes ? affine_strided_kernel<true, T> : affine_strided_kernel<false, T>,
           ceil_div<int64_t>(args.rows.size() * args.y_width, kTileSize), kTileThreads, context,
           args, Divider<int64_t>(args.y_width), Divider<int64_t>(args.steps));
  });
}

}  // namespace stepform::kernels::cuda
