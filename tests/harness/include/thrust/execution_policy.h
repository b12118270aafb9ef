#pragma once

// Thrust's own CPU systems run at once, on the host. This one queues on a stream, as CUDA's does.

#include <cuda_runtime.h>

namespace thrust::cuda {

struct NoSyncPolicy {
  cudaStream_t stream = nullptr;

  NoSyncPolicy on(cudaStream_t other) const {
    NoSyncPolicy policy = *this;
    policy.stream = other;
    return policy;
  }
};

inline constexpr NoSyncPolicy par_nosync{};

}  // namespace thrust::cuda
