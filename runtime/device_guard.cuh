#pragma once

#include <cuda_runtime.h>

#include "stepform/context.hpp"
#include "stepform/error.hpp"

namespace stepform::runtime {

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

}  // namespace stepform::runtime
