#pragma once

// What the lanes of a whole warp do together.

#include "kernels/cuda/launch.cuh"

namespace stepform::kernels::cuda {

__device__ __forceinline__ int lane_in_warp() { return static_cast<int>(threadIdx.x % kWarpSize); }

/// The shuffle tells the compiler that the lanes agree, and so that branches on it keep them
/// together.
__device__ __forceinline__ int warp_in_block() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0);
}

/// Gives each `kLanes` neighbouring lanes one result, in an order that is always the same.
template <int kLanes = kWarpSize, class T, class Merge>
__device__ __forceinline__ T warp_reduce(T value, const Merge& merge) {
#pragma unroll
  for (int bit = kLanes / 2; bit > 0; bit /= 2)
    value = merge(value, __shfl_xor_sync(kAllLanes, value, bit));
  return value;
}

template <int kLanes = kWarpSize, class T>
__device__ __forceinline__ T warp_sum(T value) {
  return warp_reduce<kLanes>(value, [](T a, T b) { return a + b; });
}

/// Calls `store(place)` in the lanes that `have` something, with places from 0 on. Returns how
/// many.
template <class Store>
__device__ __forceinline__ int warp_append(bool have, const Store& store) {
  const unsigned lanes = __ballot_sync(kAllLanes, have);
  if (have) store(__popc(lanes & ((1U << lane_in_warp()) - 1)));
  return __popc(lanes);
}

}  // namespace stepform::kernels::cuda
