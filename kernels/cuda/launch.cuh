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

/// Queues `kernel` on the context's device and stream, as a one-dimensional grid.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, const Context& context,
            const Arguments&... arguments) {
  if (blocks > std::numeric_limits<std::int32_t>::max()) {
    throw ArgumentError("the input needs more blocks than one CUDA launch can have; split it");
  }
  const runtime::Range range("stepform launch");
  const runtime::DeviceGuard guard(context.device);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(static_cast<unsigned>(threads));
  config.stream = runtime::stream_of(context);
  runtime::check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

__device__ __forceinline__ int thread_in_block() { return static_cast<int>(threadIdx.x); }

__device__ __forceinline__ int64_t block_in_grid() { return blockIdx.x; }

}  // namespace stepform::kernels::cuda
