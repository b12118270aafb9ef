#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <string>

#include "runtime/device_guard.cuh"
#include "runtime/gpu.hpp"
#include "runtime/range.hpp"

namespace stepform::runtime {
namespace {

std::string explain(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
      return "there is no NVIDIA driver, or it is too old for CUDA " +
             std::to_string(CUDART_VERSION / 1000);
    case cudaErrorNoDevice: return "there is no visible GPU";
    case cudaErrorInitializationError:
      return "CUDA could not start; it cannot be used in a child forked after its parent used it, "
             "so start workers with the 'spawn' method";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return "this build, for " STEPFORM_CUDA_ARCHITECTURES
             ", has no code that this GPU and driver "
             "can run; reinstall it with CUDAARCHS=native";
    default: return cudaGetErrorString(status);
  }
}

/// Clears an error, so that a later call does not report it again.
void forget(cudaError_t status) {
  if (status != cudaErrorInitializationError) cudaGetLastError();
}

/// Kernels may still be queued that use the memory, and `cudaFree` does not promise to wait.
cudaError_t free_when_idle(void* memory) {
  cudaDeviceSynchronize();
  return cudaFree(memory);
}

/// Releases on the owning device. Errors are dropped: at exit the runtime may be gone already.
template <class Resource>
Handle own(Resource resource, cudaError_t (*release)(Resource), Device device) {
  return Handle(resource, [release, device](Resource owned) {
    try {
      const DeviceGuard guard(device);
      check(release(owned), "releasing a resource");
    } catch (const CudaError&) {  // NOLINT(bugprone-empty-catch)
    }
  });
}

}  // namespace

void Range::push(const char* name) { nvtxRangePushA(name); }
void Range::pop() { nvtxRangePop(); }

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  forget(status);
  throw CudaError(std::string("CUDA failed while ") + doing + ": " + explain(status));
}

void describe(Backends& backends) {
  backends.cuda_runtime =
      std::to_string(CUDART_VERSION / 1000) + "." + std::to_string(CUDART_VERSION % 1000 / 10);
  backends.cuda_architectures = STEPFORM_CUDA_ARCHITECTURES;
  int count = 0;
  const cudaError_t status = count_devices(&count);
  if (status != cudaSuccess) {
    forget(status);
    backends.cuda_problem = explain(status);
    return;
  }
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "describing a GPU");
    backends.cuda_devices.push_back(std::string(properties.name) + " (sm_" +
                                    std::to_string(10 * properties.major + properties.minor) + ")");
  }
}

std::size_t free_bytes(Device device) {
  const DeviceGuard guard(device);
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for the free memory");
  return free;
}

Handle allocate(std::size_t bytes, Device device) {
  const DeviceGuard guard(device);
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), ("allocating " + std::to_string(bytes) + " bytes").c_str());
  return own(memory, free_when_idle, device);
}

Handle allocate_pinned(std::size_t bytes, Device device) {
  const DeviceGuard guard(device);
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "allocating pinned memory");
  return own(memory, cudaFreeHost, device);
}

void copy(void* destination, const void* source, std::size_t bytes, const Context& context) {
  if (bytes == 0) return;
  const Range range("stepform copy");
  const DeviceGuard guard(context.device);
  check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream_of(context)),
        "copying");
}

void zero(void* destination, std::size_t bytes, const Context& context) {
  if (bytes == 0) return;
  const DeviceGuard guard(context.device);
  check(cudaMemsetAsync(destination, 0, bytes, stream_of(context)), "clearing memory");
}

void synchronize(const Context& context) {
  const DeviceGuard guard(context.device);
  check(cudaStreamSynchronize(stream_of(context)), "waiting for a stream");
}

void synchronize_device(Device device) {
  const DeviceGuard guard(device);
  check(cudaDeviceSynchronize(), "waiting for the GPU");
}

Handle create_stream(Device device) {
  const DeviceGuard guard(device);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return own(stream, cudaStreamDestroy, device);
}

Handle create_event(Device device) {
  const DeviceGuard guard(device);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return own(event, cudaEventDestroy, device);
}

void record_event(void* event, const Context& context) {
  const DeviceGuard guard(context.device);
  check(cudaEventRecord(static_cast<cudaEvent_t>(event), stream_of(context)), "recording an event");
}

void wait_for_event(void* event) {
  check(cudaEventSynchronize(static_cast<cudaEvent_t>(event)), "waiting for a copy");
}

}  // namespace stepform::runtime
