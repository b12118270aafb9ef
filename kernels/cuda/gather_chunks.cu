#include "kernels/cuda/chunk_tiles.cuh"

namespace stepform::kernels::cuda {
namespace {

/// Any dtype, strides, width and hold window. Neighbouring threads read neighbouring elements.
/// Asking for only four resident blocks leaves it the registers that it needs.
template <class T, class Out>
__global__ void __launch_bounds__(kTileThreads, 4)
    gather_chunks_kernel(const __grid_constant__ GatherChunksArgs args, const Tiling tiling) {
  const ChunkTile<kTileThreads> tile(args, tiling);
  tile.write_frame<T, Out, false>(args);
  Out* out = static_cast<Out*>(args.out_actions) + tile.chunk * tiling.chunk_size + tile.first;
  write_tile(out, tile.count, [&](int i) {
    const auto [step, column] = tiling.width.divide(tile.first + i);
    if (!tile.found) return convert<Out>(NAN);
    if (column >= args.actions.width) return Out{};
    const T action = args.actions.at<T>(args.rows.row(tile.episode, tile.frame, step), column);
    const T delta = args.subtract(action, args.delta_base<T, false>(tile.frame, column));
    return convert<Out>(args.action_table.apply(delta, step, column));
  });
}

}  // namespace

void gather_chunks(const GatherChunksArgs& args, const Context& context) {
  if (gather_dense_chunks(args, context)) return;
  const Tiling tiling(args, kTileThreads);
  with_gather_types(args, [&](auto compute, auto out, auto /*is_float32*/) {
    launch(gather_chunks_kernel<decltype(compute), decltype(out)>,
           args.batch * tiling.tiles.divisor(), kTileThreads, context, args, tiling);
  });
}

}  // namespace stepform::kernels::cuda
