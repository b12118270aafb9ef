#pragma once

// CUB needs nvcc. This has its interface.

#include <cuda_runtime.h>

namespace cub {

template <class T, int kThreads>
class BlockScan {
 public:
  struct TempStorage {
    T sums[kThreads + 1];
  };

  explicit BlockScan(TempStorage& storage) : storage_(storage) {}

  void ExclusiveSum(T value, T& before, T& total) {
    storage_.sums[threadIdx.x + 1] = value;
    __syncthreads();
    if (threadIdx.x == 0) {
      storage_.sums[0] = T{};
      for (int thread = 0; thread < kThreads; ++thread)
        storage_.sums[thread + 1] += storage_.sums[thread];
    }
    __syncthreads();
    before = storage_.sums[threadIdx.x];
    total = storage_.sums[kThreads];
  }

 private:
  TempStorage& storage_;
};

}  // namespace cub
