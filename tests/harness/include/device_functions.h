#pragma once

// What a kernel sees of CUDA, for a C++ compiler. `grid.cpp` runs it.

#include <cstddef>
#include <cstdint>
#include <cstring>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

// ThreadSanitizer runs blocks on two threads, each with its own shared memory. Elsewhere they run
// in turn, and a plain static gets AddressSanitizer's red zones, which a thread-local does not.
#ifdef __SANITIZE_THREAD__
#define __shared__ static thread_local
#else
#define __shared__ static
#endif

#pragma GCC visibility push(default)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

namespace harness {

struct Position {
  unsigned thread;
  unsigned block;
  unsigned threads;
  unsigned blocks;
};

Position position();
/// Waits for the whole block, and counts its true predicates.
int barrier(bool predicate);

// Each of these waits for the lanes of `mask` that have not returned. Only the last orders memory.
std::uint64_t shuffle(unsigned mask, std::uint64_t value, unsigned source_lane);
unsigned ballot(unsigned mask, bool predicate);
void warp_barrier(unsigned mask);

/// Stands for `extern __shared__`, which no macro can give a meaning here.
void* dynamic_shared_memory();

inline unsigned lane() { return position().thread % 32; }

template <class T>
T shuffled(unsigned mask, T value, unsigned source_lane) {
  static_assert(sizeof(T) <= sizeof(std::uint64_t));
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = shuffle(mask, bits, source_lane);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

/// `blockDim` and `gridDim` cannot be macros, since a launch's configuration has such members.
template <unsigned Position::* kMember>
struct Extent {
  struct {
    operator unsigned() const { return position().*kMember; }
  } x;
};

}  // namespace harness

#define threadIdx dim3(::harness::position().thread, 0, 0)
#define blockIdx dim3(::harness::position().block, 0, 0)
inline constexpr harness::Extent<&harness::Position::threads> blockDim{};
inline constexpr harness::Extent<&harness::Position::blocks> gridDim{};

inline void __syncthreads() { harness::barrier(false); }
inline int __syncthreads_count(bool predicate) { return harness::barrier(predicate); }
inline int __syncthreads_or(bool predicate) { return harness::barrier(predicate) != 0 ? 1 : 0; }
inline void __syncwarp(unsigned mask = ~0U) { harness::warp_barrier(mask); }

inline unsigned __ballot_sync(unsigned mask, bool predicate) {
  return harness::ballot(mask, predicate);
}
inline int __any_sync(unsigned mask, bool predicate) {
  return __ballot_sync(mask, predicate) != 0 ? 1 : 0;
}
inline int __all_sync(unsigned mask, bool predicate) {
  return __ballot_sync(mask, !predicate) == 0 ? 1 : 0;
}
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits == 0 ? 32 : __builtin_clz(static_cast<unsigned>(bits)); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

// A shuffle divides the warp into sections of `width` lanes.

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return harness::shuffled(mask, value, (harness::lane() & -width) | (source & (width - 1)));
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = harness::lane();
  return harness::shuffled(mask, value, lane % width >= delta ? lane - delta : lane);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = harness::lane();
  const bool inside = lane % width + delta < static_cast<unsigned>(width);
  return harness::shuffled(mask, value, inside ? lane + delta : lane);
}

/// It may read from an earlier section, but not from a later one.
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const unsigned lane = harness::lane();
  const unsigned source = lane ^ bits;
  return harness::shuffled(mask, value, source / width <= lane / width ? source : lane);
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

inline void __stcg(uint4* address, uint4 value) { *address = value; }

template <class T>
T atomicAdd(T* address, T value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

template <class T>
T atomicExch(T* address, T value) {
  return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);
}

inline long long atomicMin(long long* address, long long value) {
  long long old = __atomic_load_n(address, __ATOMIC_RELAXED);
  while (value < old && !__atomic_compare_exchange_n(address, &old, value, true, __ATOMIC_RELAXED,
                                                     __ATOMIC_RELAXED)) {
  }
  return old;
}

#pragma GCC visibility pop
