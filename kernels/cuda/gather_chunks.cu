#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/gather_chunks.hpp"

namespace stepform::kernels::cuda {
namespace {

/// A block writes one tile of one chunk.
struct Tiling {
  Divider<int> tiles;  ///< Per chunk.
  Divider<int> width;  ///< Of the output.
  int chunk_size;
  int element_size;
  bool dense_actions;
};

/// The block probes `kTileThreads` offsets at a time: two rounds of latency for 16,384 episodes,
/// where one thread's binary search would take fourteen.
__device__ __forceinline__ Episode search_episodes(const GatherChunksArgs& args, int64_t frame) {
  int64_t first = 0;
  for (int64_t count = args.episode_count; count > 1;) {
    const auto spacing = ceil_div<int64_t>(count, kTileThreads);
    const int64_t probe = thread_in_block() * spacing;
    const int passed = __syncthreads_count(probe < count && args.offsets[first + probe] <= frame);
    const int64_t skipped = greater(passed - 1, 0) * spacing;
    first += skipped;
    count = lesser(spacing, count - skipped);
  }
  return args.episode(first);
}

/// Where a tile reads its actions: element `first` of the episodes is at `data`.
struct Source {
  const void* data;
  int64_t first;
};

/// Brings rows `[first_row, last_row]` into shared memory with 16-byte loads, all in flight at
/// once. Rows that are strided, or too many, stay where they are.
__device__ __forceinline__ Source stage_rows(const Matrix& actions, const Tiling& tiling,
                                             int64_t first_row, int64_t last_row) {
  __shared__ Pack<uint8_t> packs[kStagedBytes / kPackBytes + 1];
  const int64_t bytes = (last_row - first_row + 1) * actions.width * tiling.element_size;
  if (!tiling.dense_actions || bytes > kStagedBytes) return {actions.data, 0};
  const int64_t first = first_row * actions.width;
  const uint8_t* rows = static_cast<const uint8_t*>(actions.data) + first * tiling.element_size;
  uint8_t* staged = reinterpret_cast<uint8_t*>(packs) + misalignment(rows);
  block_copy(rows, static_cast<int>(bytes), staged);
  __syncthreads();
  return {staged, first};
}

/// The state and the padding flags, and the record of a frame that is in no episode.
template <class T, class Out, bool kFloat32>
__device__ __forceinline__ void write_frame(const GatherChunksArgs& args, int64_t chunk,
                                            Episode episode, int64_t frame) {
  const bool found = episode.contains(frame);
  Out* state = static_cast<Out*>(args.out_state) + chunk * args.out_state_width;
  for (int column = thread_in_block(); column < args.out_state_width; column += kTileThreads) {
    state[column] =
        convert<Out>(found ? args.state_value<T, kFloat32>(frame, column) : static_cast<T>(NAN));
  }
  uint8_t* is_pad = args.out_is_pad + chunk * args.rows.horizon;
  for (int step = thread_in_block(); step < args.rows.horizon; step += kTileThreads) {
    is_pad[step] = static_cast<uint8_t>(!found || args.rows.is_pad(episode, frame, step));
  }
  if (!found && args.faults != nullptr && thread_in_block() == 0) {
    auto* faults = reinterpret_cast<unsigned long long*>(args.faults);
    atomicAdd(faults, 1ULL);
    atomicExch(faults + 1, static_cast<unsigned long long>(frame));
  }
}

template <class T, class Out, bool kFloat32>
__global__ void __launch_bounds__(kTileThreads)
    gather_chunks_kernel(const __grid_constant__ GatherChunksArgs args, const Tiling tiling) {
  const auto place = tiling.tiles.divide(static_cast<int>(block_in_grid()));
  const int64_t chunk = place.quotient;
  const int first = place.remainder * kTileSize;
  const int count = lesser(kTileSize, tiling.chunk_size - first);
  const int64_t frame = args.frames[chunk];
  const Episode episode = search_episodes(args, frame);
  const bool found = episode.contains(frame);  // The same in every thread, as barriers need.

  Source source{};
  if (found) {
    const int first_step = tiling.width.divide(first).quotient;
    const int last_step = tiling.width.divide(first + count - 1).quotient;
    source = stage_rows(args.actions, tiling, args.rows.row(episode, frame, first_step),
                        args.rows.row(episode, frame, last_step));
  }
  if (first == 0) write_frame<T, Out, kFloat32>(args, chunk, episode, frame);

  Out* out = static_cast<Out*>(args.out_actions) + chunk * tiling.chunk_size + first;
  write_tile(out, count, [&](int i) {
    const auto [step, column] = tiling.width.divide(first + i);
    if (!found) return convert<Out>(NAN);
    if (column >= args.actions.width) return Out{};
    const int64_t at = args.actions.offset(args.rows.row(episode, frame, step), column);
    const T delta = args.subtract(args.load<T, kFloat32>(source.data, at - source.first),
                                  args.delta_base<T, kFloat32>(frame, column));
    return convert<Out>(args.action_table.apply(delta, step, column));
  });
}

}  // namespace

void gather_chunks(const GatherChunksArgs& args, const Context& context) {
  const auto chunk_size = static_cast<int>(args.rows.horizon * args.out_action_width);
  const Tiling tiling{
      Divider<int>(ceil_div(chunk_size, kTileSize)),
      Divider<int>(static_cast<int>(args.out_action_width)), chunk_size,
      static_cast<int>(size_of(args.actions.dtype)),
      args.actions.column_stride == 1 && args.actions.row_stride == args.actions.width};
  with_gather_types(args, [&](auto compute, auto out, auto is_float32) {
    launch(gather_chunks_kernel<decltype(compute), decltype(out), decltype(is_float32)::value>,
           args.batch * tiling.tiles.divisor(), kTileThreads, context, args, tiling);
  });
}

}  // namespace stepform::kernels::cuda
