#include "kernels/cuda/gather_chunks.cuh"
#include "kernels/cuda/pack.cuh"

namespace stepform::kernels::cuda {
namespace {

struct Tiling {
  Divider<int> width;  ///< Of the output.
  int chunk_size;
  Divider<int> tiles;  ///< Per chunk.
  StateWriter states;

  explicit Tiling(const GatherChunksArgs& args)
      : width(static_cast<int>(args.out_action_width)),
        chunk_size(static_cast<int>(args.rows.horizon * args.out_action_width)),
        tiles(ceil_div(chunk_size, kTileSize)),
        states(args) {}
};

/// A chunk's state and padding flags, and the record of a frame that is in no episode.
template <class T, class Out>
__device__ __forceinline__ void write_frame(const GatherChunksArgs& args, const Tiling& tiling,
                                            int64_t chunk, int64_t frame, Episode episode) {
  const bool found = episode.contains(frame);
  tiling.states.write<T, Out, false>(args, chunk, 1,
                                     [&](int) { return History::of(episode, frame); });
  uint8_t* is_pad = args.out_is_pad + chunk * args.rows.horizon;
#pragma unroll 1
  for (int step = thread_in_block(); step < args.rows.horizon; step += kTileThreads) {
    is_pad[step] = static_cast<uint8_t>(!found || args.rows.is_pad(episode, frame, step));
  }
  if (!found && thread_in_block() == 0) record_fault(args, frame);
}

/// Any dtype, strides, width and hold window. A block writes one tile of one chunk.
/// Asking for only four resident blocks leaves it the registers that it needs.
template <class T, class Out>
__global__ void __launch_bounds__(kTileThreads, 4)
    gather_chunks_kernel(const __grid_constant__ GatherChunksArgs args, const Tiling tiling,
                         const EpisodeSearch search) {
  const auto tile = tiling.tiles.divide(static_cast<int>(block_in_grid()));
  const int64_t chunk = tile.quotient;
  const int first = tile.remainder * kTileSize;
  const int64_t frame = args.frames[chunk];
  const Episode episode = search.find(args, frame);
  if (first == 0) write_frame<T, Out>(args, tiling, chunk, frame, episode);

  Out* out = static_cast<Out*>(args.out_actions) + chunk * tiling.chunk_size + first;
  write_tile(out, lesser(+kTileSize, tiling.chunk_size - first), [&](int i) {
    const auto [step, column] = tiling.width.divide(first + i);
    if (!episode.contains(frame)) return convert<Out>(NAN);
    const int dimension = args.slots.dimension_at(column, static_cast<int>(args.relative.width));
    if (dimension < 0) return Out{};
    const Relative::Source source = args.relative.source(dimension);
    const T action = args.actions.at<T>(args.rows.row(episode, frame, step), source.action_column);
    const T value =
        Relative::forward(action, args.base<T, false>(source, frame), args.actions.dtype);
    return convert<Out>(args.action_table.apply(value, step, dimension));
  });
}

}  // namespace

void gather_chunks(const GatherChunksArgs& args, const Context& context) {
  if (!args.parts.empty()) return gather_parts(args, context);
  if (gather_dense_chunks(args, context)) return;
  const Tiling tiling(args);
  const EpisodeSearch search(args.episode_count, EpisodeSearch::kWarpBits);
  with_gather_types(args, [&](auto compute, auto out, auto /*is_float32*/) {
    launch(gather_chunks_kernel<decltype(compute), decltype(out)>,
           args.batch * tiling.tiles.divisor(), kTileThreads, context, args, tiling, search);
  });
}

}  // namespace stepform::kernels::cuda
