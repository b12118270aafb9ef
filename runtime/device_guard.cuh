#pragma once

#include <cuda_runtime.h>

#include <memory>

#include "stepform/context.hpp"
#include "stepform/error.hpp"

namespace stepform::runtime {

/// Throws `CudaError`, saying what was being done, unless `status` is success.
void check(cudaError_t status, const char* doing);

/// Clears an error that is dealt with, so that a later call does not report it again.
void forget(cudaError_t status);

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

/// Lets this thread wait for, or destroy, what no graph capture uses. By default CUDA refuses such
/// calls while any thread captures, and spoils that capture.
class OutsideCapture {
 public:
  OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Releases on the owning device. Errors are dropped: at exit the runtime may be gone already.
template <class Resource, class Release>
std::shared_ptr<void> own(Resource resource, Device device, Release release) {
  return std::shared_ptr<void>(resource, [release, device](Resource owned) {
    try {
      const DeviceGuard guard(device);
      const OutsideCapture outside;
      forget(release(owned));
    } catch (const CudaError&) {  // NOLINT(bugprone-empty-catch)
    }
  });
}

inline cudaStream_t stream_of(const Context& context) {
  return static_cast<cudaStream_t>(context.stream);
}

}  // namespace stepform::runtime
