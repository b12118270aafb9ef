#pragma once

// What the kernels of `gather_chunks` share.

#include "kernels/cuda/launch.cuh"
#include "kernels/gather_chunks.hpp"

namespace stepform::kernels::cuda {

/// `find_episode` by a group of `2^lane_bits` neighbouring lanes, which each probe one offset at a
/// time. A whole warp takes three rounds of latency for 32,768 episodes, and one thread fifteen.
class EpisodeSearch {
 public:
  static constexpr int kWarpBits = 5;

  EpisodeSearch(int64_t episode_count, int lane_bits) : lane_bits_(lane_bits) {
    while ((episode_count - 1) >> first_shift_ >> lane_bits != 0) first_shift_ += lane_bits;
  }

  STEPFORM_SHARED int lane_bits() const { return lane_bits_; }

  /// Call it from every lane of a warp, with one `frame` for each group.
  __device__ __forceinline__ Episode find(const GatherChunksArgs& args, int64_t frame) const {
    const int lane = thread_in_block() % kWarpSize;
    const int member = lane & ((1 << lane_bits_) - 1);
    const unsigned group = kAllLanes >> (kWarpSize - (1 << lane_bits_)) << (lane - member);
    int64_t low = 0;
#pragma unroll 1
    for (int shift = first_shift_; shift >= 0; shift -= lane_bits_) {
      const int64_t probe = low + (int64_t{member} << shift);
      const bool passed = member > 0 && probe < args.episode_count && args.offsets[probe] <= frame;
      low += int64_t{__popc(__ballot_sync(kAllLanes, passed) & group)} << shift;
    }
    return args.episode(low);
  }

 private:
  int lane_bits_;
  int first_shift_ = 0;
};

/// Writes the states of a block's chunks, and their padding flags. Neighbouring threads write
/// neighbouring values, whatever chunk and step they belong to, so a history adds no round of
/// latency while the block has threads to spare.
class StateWriter {
 public:
  /// It counts values in 32 bits, and takes at most this many at once.
  static constexpr int kMostValues = 1 << 30;

  static int most_chunks(const GatherChunksArgs& args) {
    return kMostValues /
           greater(args.state_steps.count * static_cast<int>(args.out_state_width), 1);
  }

  explicit StateWriter(const GatherChunksArgs& args)
      : width_(static_cast<int>(greater<int64_t>(args.out_state_width, 1))),
        steps_(args.state_steps.count) {}

  /// Call it from every thread. `history_of(i)` gives the `History` of chunk `first_chunk + i`.
  template <class T, class Out, bool kFloat32, class HistoryOf>
  __device__ __forceinline__ void write(const GatherChunksArgs& args, int64_t first_chunk,
                                        int chunks, const HistoryOf& history_of) const {
    const int* offsets = args.state_steps.offsets;
    const int64_t first_row = first_chunk * steps_.divisor();
    const int rows = chunks * steps_.divisor();
    Out* state = static_cast<Out*>(args.out_state) + first_row * args.out_state_width;
    const int values = rows * static_cast<int>(args.out_state_width);
#pragma unroll 1
    for (int i = thread_in_block(); i < values; i += threads_in_block()) {
      const auto [row, column] = width_.divide(i);
      const auto [chunk, step] = steps_.divide(row);
      const History history = history_of(chunk);
      state[i] = convert<Out>(
          history.exists() ? args.state_value<T, kFloat32>(history.row(offsets[step]), column)
                           : static_cast<T>(NAN));
    }
    if (args.out_state_is_pad == nullptr) return;
#pragma unroll 1
    for (int row = thread_in_block(); row < rows; row += threads_in_block()) {
      const auto [chunk, step] = steps_.divide(row);
      args.out_state_is_pad[first_row + row] =
          static_cast<uint8_t>(history_of(chunk).is_pad(offsets[step]));
    }
  }

 private:
  Divider<int> width_;  ///< Of the output, or 1 without one.
  Divider<int> steps_;
};

/// Records a frame that is in no episode. Call it from one thread for each such chunk.
__device__ __forceinline__ void record_fault(const GatherChunksArgs& args, int64_t frame) {
  if (args.faults == nullptr) return;
  auto* faults = reinterpret_cast<unsigned long long*>(args.faults);
  atomicAdd(faults, 1ULL);
  atomicExch(faults + 1, static_cast<unsigned long long>(frame));
}

/// Launches the kernel for the usual case, float32 rows, or returns false if this is another.
bool gather_dense_chunks(const GatherChunksArgs& args, const Context& context);

/// Launches the one for rows that have poses or angles.
void gather_parts(const GatherChunksArgs& args, const Context& context);

}  // namespace stepform::kernels::cuda
