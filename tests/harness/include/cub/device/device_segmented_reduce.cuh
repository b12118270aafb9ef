#pragma once

// CUB needs nvcc. This has its interface, and like it needs a byte of temporary storage.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace cub {

struct DeviceSegmentedReduce {
  template <class T, class Offset, class Merge>
  static cudaError_t Reduce(void* temporary, std::size_t& bytes, const T* in, T* out, int segments,
                            const Offset* begins, const Offset* ends, Merge merge, T initial,
                            cudaStream_t stream) {
    if (temporary == nullptr) {
      bytes = 1;
      return cudaSuccess;
    }
    if (bytes < 1) return cudaErrorInvalidValue;
    return harness::launch_each(stream, segments, sizeof(T), [=](std::int64_t segment) {
      T value = initial;
      for (Offset i = begins[segment]; i < ends[segment]; ++i) value = merge(value, in[i]);
      out[segment] = value;
    });
  }
};

}  // namespace cub
