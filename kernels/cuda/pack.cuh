#pragma once

// 16-byte accesses to global memory, for data of any width and alignment.

#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tuning.hpp"
#include "kernels/portable.hpp"

namespace stepform::kernels::cuda {

inline constexpr int kPackBytes = 16;

inline constexpr int kTileSize = kTileThreads * kTileElements;

/// The elements that one access moves.
template <class T>
struct alignas(kPackBytes) Pack {
  static constexpr int kSize = kPackBytes / sizeof(T);
  T values[kSize];
};

/// How many elements lie between the last 16-byte boundary and `pointer`.
template <class T>
STEPFORM_SHARED int misalignment(const T* pointer) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(pointer) % kPackBytes / sizeof(T));
}

// Going through uint4 makes the access one instruction whatever the element type. The store needs
// the intrinsic too: nvcc splits a plain one whose elements were computed one by one.

template <class T>
__device__ __forceinline__ Pack<T> load_pack(const T* aligned) {
  const uint4 bits = *reinterpret_cast<const uint4*>(aligned);
  return bit_cast<Pack<T>>(bits);
}

template <class T>
__device__ __forceinline__ void store_pack(T* aligned, const Pack<T>& pack) {
  __stcg(reinterpret_cast<uint4*>(aligned), bit_cast<uint4>(pack));
}

/// Moves `count` elements from shared memory to `out`, with all of a block's `threads`. Both
/// pointers must have the same misalignment: whole packs move at once, and the elements before and
/// after them singly. With `kClear` it leaves zeros behind.
template <bool kClear, class T>
__device__ __forceinline__ void store_tile(T* tile, int count, T* out, int threads) {
  constexpr unsigned kSize = Pack<T>::kSize;
  const int thread = thread_in_block();
  const int head = lesser(count, static_cast<int>((kSize - misalignment(out)) % kSize));
  const auto packs = static_cast<int>((count - head) / kSize);
  auto* from = reinterpret_cast<uint4*>(tile + head);
  auto* to = reinterpret_cast<uint4*>(out + head);
#pragma unroll 1
  for (int i = thread; i < packs; i += threads) {
    __stcg(to + i, from[i]);
    if constexpr (kClear) from[i] = {};
  }
  const int edge = thread < head ? thread : thread + packs * Pack<T>::kSize;
  if (edge < count) {
    out[edge] = tile[edge];
    if constexpr (kClear) tile[edge] = {};
  }
}

/// One buffer for each element type, however many ways a kernel has of filling it.
template <class T>
__device__ __forceinline__ T* tile_buffer() {
  __shared__ Pack<T> packs[kTileSize / Pack<T>::kSize + 1];
  return reinterpret_cast<T*>(packs);
}

/// Writes `value_at(i)` to `out[i]` for up to `kTileSize` elements. Call it once per block, from
/// all of its `kTileThreads`.
///
/// Neighbouring threads compute neighbouring elements, so the loads behind `value_at` coalesce
/// however they are indexed. Shared memory then regroups the results into 16-byte stores.
template <class T, class ValueAt>
__device__ __forceinline__ void write_tile(T* out, int count, const ValueAt& value_at) {
  T* tile = tile_buffer<T>() + misalignment(out);
#pragma unroll 4
  for (int i = thread_in_block(); i < count; i += kTileThreads) tile[i] = value_at(i);
  __syncthreads();
  store_tile<false>(tile, count, out, kTileThreads);
}

}  // namespace stepform::kernels::cuda
