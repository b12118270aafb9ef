#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <limits>

#include "kernels/cuda/range.hpp"
#include "kernels/portable.hpp"
#include "stepform/context.hpp"
#include "stepform/error.hpp"

namespace stepform::kernels::cuda {

/// Throws `CudaError`, saying what was being done, unless `status` is success.
void check(cudaError_t status, const char* doing);

/// `cudaGetDeviceCount`, but an error in a process that was forked after CUDA had started.
cudaError_t count_devices(int* count);

/// Makes a device current for a scope.
///
/// It puts the thread's context back, and not its device: a thread that has none reports device 0,
/// and selecting that would make a context there, with its memory, in every process of a job.
class DeviceGuard {
 public:
  explicit DeviceGuard(Device device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  void* previous_ = nullptr;
  int (*set_context_)(void*) = nullptr;  // Null if the device was current already.
};

inline cudaStream_t stream_of(const Context& context) {
  return static_cast<cudaStream_t>(context.stream);
}

/// Queues `kernel` on the context's device and stream, as a one-dimensional grid.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, const Context& context,
            const Arguments&... arguments) {
  if (blocks > std::numeric_limits<std::int32_t>::max()) {
    throw ArgumentError("the input needs more blocks than one CUDA launch can have; split it");
  }
  const Range range("stepform launch");
  const DeviceGuard guard(context.device);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(static_cast<unsigned>(threads));
  config.stream = stream_of(context);
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

__device__ __forceinline__ int thread_in_block() { return static_cast<int>(threadIdx.x); }

__device__ __forceinline__ int64_t block_in_grid() { return blockIdx.x; }

}  // namespace stepform::kernels::cuda
