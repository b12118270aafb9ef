#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <string>

#include "runtime/device_guard.cuh"
#include "runtime/gpu.hpp"
#include "runtime/out_of_memory.hpp"
#include "runtime/range.hpp"

namespace stepform::runtime {
namespace {

/// Built for the same architectures as every other kernel, so it loads where they do.
__global__ void probe_kernel() {}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

/// The newest CUDA that the driver supports, or nothing without a driver.
std::string driver_version() {
  int version = 0;
  forget(cudaDriverGetVersion(&version));
  return version == 0 ? "" : version_text(version);
}

std::string explain_driver() {
  const std::string driver = driver_version();
  if (driver.empty()) return "there is no NVIDIA driver";
  return "the NVIDIA driver supports CUDA " + driver + ", and this build is for CUDA " +
         version_text(CUDART_VERSION) + "; update the driver, or reinstall with an older nvcc";
}

std::string explain(cudaError_t status) {
  switch (status) {
    case cudaErrorStubLibrary: return "there is no NVIDIA driver, only the toolkit's stub of one";
    case cudaErrorInsufficientDriver:
    case cudaErrorUnsupportedPtxVersion: return explain_driver();
    case cudaErrorNoDevice: return "there is no visible GPU";
    case cudaErrorInitializationError:
      return "CUDA could not start; it cannot be used in a child forked after its parent used it, "
             "so start workers with the 'spawn' method";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
      return "this build, for " STEPFORM_CUDA_ARCHITECTURES
             ", has no code that this GPU can run; reinstall it with CUDAARCHS=native";
    default: return cudaGetErrorString(status);
  }
}

}  // namespace

void Range::push(const char* name) { nvtxRangePushA(name); }
void Range::pop() { nvtxRangePop(); }

void forget(cudaError_t status) {
  if (status != cudaSuccess && status != cudaErrorInitializationError) cudaGetLastError();
}

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  forget(status);
  if (status == cudaErrorMemoryAllocation)
    throw OutOfMemory(kOutOfMemory + std::string("It ran out while ") + doing);
  throw CudaError(std::string("CUDA failed while ") + doing + ": " + explain(status));
}

void describe(Backends& backends) {
  backends.cuda_runtime = version_text(CUDART_VERSION);
  backends.cuda_architectures = STEPFORM_CUDA_ARCHITECTURES;
  int count = 0;
  const cudaError_t status = count_devices(&count);
  if (status != cudaErrorInitializationError) backends.cuda_driver = driver_version();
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

std::string gpu_problem(Device device) {
  try {
    const DeviceGuard guard(device);
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, probe_kernel), "loading the kernels");
  } catch (const CudaError& error) {
    return error.what();
  }
  return "";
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
  const OutsideCapture outside;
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
  return own(stream, device, cudaStreamDestroy);
}

Handle create_event(Device device) {
  const DeviceGuard guard(device);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return own(event, device, cudaEventDestroy);
}

void record_event(void* event, const Context& context) {
  const DeviceGuard guard(context.device);
  check(cudaEventRecord(static_cast<cudaEvent_t>(event), stream_of(context)), "recording an event");
}

void wait_for_event(void* event, Device device) {
  const DeviceGuard guard(device);
  const OutsideCapture outside;
  check(cudaEventSynchronize(static_cast<cudaEvent_t>(event)), "waiting for a copy");
}

void order_after(const Context& context, void* earlier) {
  const Handle event = create_event(context.device);  // CUDA keeps it for as long as it is needed.
  record_event(event.get(), {context.device, earlier});
  const DeviceGuard guard(context.device);
  check(cudaStreamWaitEvent(stream_of(context), static_cast<cudaEvent_t>(event.get()), 0),
        "making one stream wait for another");
}

}  // namespace stepform::runtime
