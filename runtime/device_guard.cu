#include <cuda_runtime.h>
#include <pthread.h>

#include <atomic>
#include <string>

#include "runtime/device_guard.cuh"

namespace stepform::runtime {
namespace {

std::atomic<bool> has_started{false};
std::atomic<bool> is_bad_fork{false};

// In such a child, CUDA calls may fail, crash or hang. None is made.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { is_bad_fork = has_started.load(); });

/// A driver function, which is looked up so that the library loads where there is no driver.
template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), name);
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault), name);
#endif
  if (function == nullptr) throw CudaError(std::string("the NVIDIA driver has no ") + name);
  return reinterpret_cast<Function*>(function);
}

struct Driver {
  int (*get_context)(void**) = driver_function<int(void**)>("cuCtxGetCurrent");
  int (*set_context)(void*) = driver_function<int(void*)>("cuCtxSetCurrent");
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

}  // namespace

cudaError_t count_devices(int* count) {
  const cudaError_t status = is_bad_fork ? cudaErrorInitializationError : cudaGetDeviceCount(count);
  if (status == cudaSuccess) has_started = true;
  return status;
}

DeviceGuard::DeviceGuard(Device device) {
  int current = 0;
  if (is_bad_fork || !has_started) check(count_devices(&current), "looking for a GPU");
  check(cudaGetDevice(&current), "looking for a GPU");
  if (driver().get_context(&previous_) != 0) previous_ = nullptr;
  if (previous_ != nullptr && current == device.cuda_index) return;
  if (const cudaError_t status = cudaSetDevice(device.cuda_index); status != cudaSuccess) {
    check(status, ("selecting cuda:" + std::to_string(device.cuda_index)).c_str());
  }
  set_context_ = driver().set_context;
}

DeviceGuard::~DeviceGuard() {
  if (set_context_ != nullptr) set_context_(previous_);
}

}  // namespace stepform::runtime
