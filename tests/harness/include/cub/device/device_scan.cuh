#pragma once

// CUB needs nvcc. This has its interface, and like it runs on the stream and uses its storage.

#include <cuda_runtime.h>

#include <numeric>

namespace cub {

struct DeviceScan {
  template <class T>
  static cudaError_t InclusiveSum(void* storage, std::size_t& bytes, T* in, T* out, int count,
                                  cudaStream_t stream) {
    if (storage == nullptr) {
      bytes = sizeof(T);
      return cudaSuccess;
    }
    return harness::launch({1, 1, 0, stream}, 0, [=] {
      *static_cast<T*>(storage) = {};
      std::inclusive_scan(in, in + count, out);
    });
  }
};

}  // namespace cub
