#pragma once

// CUB needs nvcc. This has its interface, and like it gives the result only to thread 0.

#include <cuda_runtime.h>

namespace cub {

template <class T, int kThreads>
class BlockReduce {
 public:
  struct TempStorage {
    T values[kThreads];
  };

  explicit BlockReduce(TempStorage& storage) : storage_(storage) {}

  template <class Merge>
  T Reduce(T value, Merge merge) {
    storage_.values[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x != 0) return T{};
    for (int thread = 1; thread < kThreads; ++thread) value = merge(value, storage_.values[thread]);
    return value;
  }

 private:
  TempStorage& storage_;
};

}  // namespace cub
