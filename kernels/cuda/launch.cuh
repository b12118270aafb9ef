#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <limits>

#include "kernels/portable.hpp"
#include "runtime/device_guard.cuh"
#include "runtime/range.hpp"
#include "stepform/context.hpp"
#include "stepform/error.hpp"

namespace stepform::kernels::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = ~0U;

/// A block's threads, and its dynamic shared memory.
struct Block {
  int threads;
  int shared_bytes;

  Block(int threads, int shared_bytes = 0) : threads(threads), shared_bytes(shared_bytes) {}
};

/// Queues `kernel` on the context's device and stream, as a one-dimensional grid.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, Block block, const Context& context,
            const Arguments&... arguments) {
  if (blocks > std::numeric_limits<std::int32_t>::max()) {
    throw ArgumentError("the input needs more blocks than one CUDA launch can have; split it");
  }
  const runtime::Range range("stepform launch");
  const runtime::DeviceGuard guard(context.device);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(static_cast<unsigned>(block.threads));
  config.dynamicSmemBytes = block.shared_bytes;
  config.stream = runtime::stream_of(context);
  runtime::check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

__device__ __forceinline__ int thread_in_block() { return static_cast<int>(threadIdx.x); }

__device__ __forceinline__ int64_t block_in_grid() { return blockIdx.x; }

__device__ __forceinline__ int threads_in_block() { return static_cast<int>(blockDim.x); }

__device__ __forceinline__ uint4* dynamic_shared_memory() {
#ifdef __CUDACC__
  extern __shared__ uint4 memory[];
  return memory;
#else
  return static_cast<uint4*>(harness::dynamic_shared_memory());
#endif
}

}  // namespace stepform::kernels::cuda
