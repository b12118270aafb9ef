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
