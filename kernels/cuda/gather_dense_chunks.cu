#include <type_traits>

#include "kernels/cuda/chunk_tiles.cuh"

namespace stepform::kernels::cuda {
namespace {

constexpr int kMostWidth = 128;

/// At the memory's speed an H100 has about 90 instructions for each element, and the general kernel
/// takes more. This one brings a tile's rows and state into shared memory, with all their loads in
/// flight at once, and then needs only 32-bit indices.
template <class Out, int kThreads>
__global__ void __launch_bounds__(kThreads)
    gather_dense_kernel(const __grid_constant__ GatherChunksArgs args, const Tiling tiling) {
  // A tile may start and end in the middle of a row, and its rows anywhere in a pack.
  __shared__ Pack<float> packs[(tile_size(kThreads) + 2 * kMostWidth) / Pack<float>::kSize + 1];
  __shared__ float bases[kMostWidth];
  const ChunkTile<kThreads> tile(args, tiling);
  Out* out = static_cast<Out*>(args.out_actions) + tile.chunk * tiling.chunk_size + tile.first;
  if (!tile.found) {
    tile.template write_frame<float, Out, true>(args);
#pragma unroll 1
    for (int i = thread_in_block(); i < tile.count; i += kThreads) out[i] = convert<Out>(NAN);
    return;
  }

  const auto width = static_cast<int>(args.actions.width);
  const Episode span = tile.row_span(args, tiling);
  const auto rows = static_cast<int>(span.end - span.begin);
  const float* source = static_cast<const float*>(args.actions.data) + span.begin * width;
  float* staged = reinterpret_cast<float*>(packs) + misalignment(source);
  block_copy<kThreads>(source, rows * width, staged);
#pragma unroll 1
  for (int column = thread_in_block(); column < width; column += kThreads) {
    bases[column] = args.delta_base<float, true>(tile.frame, column);
  }
  tile.template write_frame<float, Out, true>(args);
  __syncthreads();

  const auto shift = static_cast<int>(tile.frame + args.rows.first_step - span.begin);
  const Table table = args.action_table;
  const auto write = [&](const auto& apply) {
    write_tile<kThreads>(out, tile.count, [&](int i) {
      const auto [step, padded_column] = tiling.width.divide(tile.first + i);
      const int column = lesser(padded_column, width - 1);  // Not a branch, so that loads overlap.
      const float delta = staged[clamp(step + shift, 0, rows - 1) * width + column] - bases[column];
      const float value = apply(delta, step * static_cast<int>(table.step_stride) + column);
      return convert<Out>(padded_column < width ? value : 0.0F);
    });
  };
  if (table.data == nullptr) {
    write([](float delta, int /*cell*/) { return delta; });
  } else if (table.clamps) {
    write([&](float delta, int cell) { return table.cell<float, true>(cell).apply<true>(delta); });
  } else {
    write(
        [&](float delta, int cell) { return table.cell<float, false>(cell).apply<false>(delta); });
  }
}

/// A small chunk gets a small block. Its threads then have as much to do, after finding the
/// episode, and more chunks are in flight on each multiprocessor.
template <class Out, int kThreads = kDenseThreads>
void launch_dense(const GatherChunksArgs& args, const Context& context) {
  if constexpr (kThreads > kLeastDenseThreads) {
    if (args.rows.horizon * args.out_action_width <= tile_size(kThreads / 2)) {
      return launch_dense<Out, kThreads / 2>(args, context);
    }
  }
  const Tiling tiling(args, kThreads);
  launch(gather_dense_kernel<Out, kThreads>, args.batch * tiling.tiles.divisor(), kThreads, context,
         args, tiling);
}

}  // namespace

bool gather_dense_chunks(const GatherChunksArgs& args, const Context& context) {
  const Matrix& actions = args.actions;
  if (actions.dtype != DType::kFloat32 || args.out_dtype == DType::kFloat64 ||
      actions.column_stride != 1 || actions.row_stride != actions.width ||
      actions.width > kMostWidth || args.rows.hold.divisor() != 1 ||
      args.action_table.plane_size > INT32_MAX) {
    return false;
  }
  with_floating_type(args.out_dtype, [&](auto out) {
    if constexpr (!std::is_same_v<decltype(out), double>)
      launch_dense<decltype(out)>(args, context);
  });
  return true;
}

}  // namespace stepform::kernels::cuda
