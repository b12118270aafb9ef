#pragma once

// 16-byte accesses to global memory, for data of any width and alignment.

#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tuning.hpp"
#include "kernels/portable.hpp"

namespace stepform::kernels::cuda {

inline constexpr int kPackBytes = 16;

STEPFORM_SHARED constexpr int tile_size(int threads) { return threads * kTileElements; }
inline constexpr int kTileSize = tile_size(kTileThreads);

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

/// Copies `count` elements with a block of `kThreads`. Both pointers must have the same
/// misalignment: whole packs move at once, and the elements before and after them singly.
template <int kThreads, class T>
__device__ __forceinline__ void block_copy(const T* source, int count, T* destination) {
  constexpr int kSize = Pack<T>::kSize;
  const int thread = thread_in_block();
  const int head = lesser(count, (kSize - misalignment(destination)) % kSize);
  const int packs = (count - head) / kSize;
  const auto* from = reinterpret_cast<const uint4*>(source + head);
  auto* to = reinterpret_cast<uint4*>(destination + head);
  for (int first = thread; first < packs; first += kCopyPacks * kThreads) {
    uint4 held[kCopyPacks];
#pragma unroll
    for (int i = 0, at = first; i < kCopyPacks; ++i, at += kThreads) {
      if (at < packs) held[i] = from[at];
    }
#pragma unroll
    for (int i = 0, at = first; i < kCopyPacks; ++i, at += kThreads) {
      if (at < packs) to[at] = held[i];
    }
  }
  const int edge = thread < head ? thread : thread + packs * kSize;
  if (edge < count) destination[edge] = source[edge];
}

/// Writes `value_at(i)` to `out[i]` for up to `tile_size` elements. Call it once per block, from
/// all of its `kThreads`.
///
/// Neighbouring threads compute neighbouring elements, so the loads behind `value_at` coalesce
/// however they are indexed. Shared memory then regroups the results into 16-byte stores.
template <int kThreads = kTileThreads, class T, class ValueAt>
__device__ __forceinline__ void write_tile(T* out, int count, const ValueAt& value_at) {
  __shared__ Pack<T> packs[tile_size(kThreads) / Pack<T>::kSize + 1];
  T* tile = reinterpret_cast<T*>(packs) + misalignment(out);
#pragma unroll 4
  for (int i = thread_in_block(); i < count; i += kThreads) tile[i] = value_at(i);
  __syncthreads();
  block_copy<kThreads, T>(tile, count, out);
}

}  // namespace stepform::kernels::cuda
