#pragma once

// What the two kernels of `gather_chunks` share. A block of `kThreads` writes one tile of one
// chunk.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/gather_chunks.hpp"

namespace stepform::kernels::cuda {

struct Tiling {
  Divider<int> tiles;  ///< Per chunk.
  Divider<int> width;  ///< Of the output.
  int chunk_size;

  Tiling(const GatherChunksArgs& args, int threads)
      : width(static_cast<int>(args.out_action_width)),
        chunk_size(static_cast<int>(args.rows.horizon * args.out_action_width)) {
    tiles = Divider<int>(ceil_div(chunk_size, tile_size(threads)));
  }
};

/// A block's part of the work: `count` elements of a chunk, from `first` on.
template <int kThreads>
struct ChunkTile {
  int64_t chunk;
  int first;
  int count;
  int64_t frame;
  Episode episode;
  bool found;  ///< The same in every thread, as barriers need.

  __device__ __forceinline__ ChunkTile(const GatherChunksArgs& args, const Tiling& tiling) {
    const auto place = tiling.tiles.divide(static_cast<int>(block_in_grid()));
    chunk = place.quotient;
    first = place.remainder * tile_size(kThreads);
    count = lesser(tile_size(kThreads), tiling.chunk_size - first);
    frame = args.frames[chunk];
    episode = args.episode(search_episodes(args));
    found = episode.contains(frame);
  }

  /// The rows that the tile reads.
  __device__ __forceinline__ Episode row_span(const GatherChunksArgs& args,
                                              const Tiling& tiling) const {
    return {args.rows.row(episode, frame, tiling.width.divide(first).quotient),
            args.rows.row(episode, frame, tiling.width.divide(first + count - 1).quotient) + 1};
  }

  /// The state and the padding flags, and the record of a frame that is in no episode.
  template <class T, class Out, bool kFloat32>
  __device__ __forceinline__ void write_frame(const GatherChunksArgs& args) const {
    if (first != 0) return;
    Out* state = static_cast<Out*>(args.out_state) + chunk * args.out_state_width;
#pragma unroll 1
    for (int column = thread_in_block(); column < args.out_state_width; column += kThreads) {
      state[column] =
          convert<Out>(found ? args.state_value<T, kFloat32>(frame, column) : static_cast<T>(NAN));
    }
    uint8_t* is_pad = args.out_is_pad + chunk * args.rows.horizon;
#pragma unroll 1
    for (int step = thread_in_block(); step < args.rows.horizon; step += kThreads) {
      is_pad[step] = static_cast<uint8_t>(!found || args.rows.is_pad(episode, frame, step));
    }
    if (!found && args.faults != nullptr && thread_in_block() == 0) {
      auto* faults = reinterpret_cast<unsigned long long*>(args.faults);
      atomicAdd(faults, 1ULL);
      atomicExch(faults + 1, static_cast<unsigned long long>(frame));
    }
  }

 private:
  /// The block probes `kThreads` offsets at a time. With 128, that is two rounds of latency for
  /// 16,384 episodes, where one thread's binary search would take fourteen.
  __device__ __forceinline__ int64_t search_episodes(const GatherChunksArgs& args) const {
    uint64_t low = 0;
    for (uint64_t left = args.episode_count; left > 1;) {
      const auto spacing = ceil_div<uint64_t>(left, kThreads);
      const uint64_t probe = threadIdx.x * spacing;
      const int passed = __syncthreads_count(probe < left && args.offsets[low + probe] <= frame);
      const uint64_t skipped = greater(passed - 1, 0) * spacing;
      low += skipped;
      left = lesser(spacing, left - skipped);
    }
    return static_cast<int64_t>(low);
  }
};

/// Launches the kernel for the usual case, dense float32 rows, or returns false if this is another.
bool gather_dense_chunks(const GatherChunksArgs& args, const Context& context);

}  // namespace stepform::kernels::cuda
