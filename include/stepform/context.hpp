#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "stepform/export.hpp"

namespace stepform {

/// Where memory lives and kernels run: the host, or one CUDA device.
struct Device {
  int cuda_index = -1;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {index}; }
  constexpr bool is_cuda() const { return cuda_index >= 0; }

  friend constexpr bool operator==(Device a, Device b) { return a.cuda_index == b.cuda_index; }
  friend constexpr bool operator!=(Device a, Device b) { return !(a == b); }
};

/// How an op runs. Every view passed with a context must be on its device.
struct Context {
  Device device;
  void* stream = nullptr;  ///< A `cudaStream_t` of `device`; null is the default stream.
  int threads = 0;         ///< The most CPU threads to use; 0 means `default_threads()`.
};

/// "cpu" or "cuda:N".
STEPFORM_API std::string to_string(Device device);

/// `STEPFORM_NUM_THREADS`, else `OMP_NUM_THREADS`, else the cores that the process may use.
STEPFORM_API int default_threads();
STEPFORM_API void set_default_threads(int threads);

/// Waits for the work queued on the context's stream. Returns at once on the CPU.
STEPFORM_API void synchronize(const Context& context);

/// The bytes that can still be allocated on a GPU.
STEPFORM_API std::size_t free_memory(Device gpu);

/// Waits for a GPU, and gives the memory of dropped arrays back to its driver. Without this call,
/// stepform does so in a later allocation, once there are 64 MiB of it or the GPU is full.
STEPFORM_API void release_memory(Device gpu);

/// Why kernels cannot run on a device, as when the build has no code for it. Empty if they can.
/// Unlike `backends`, it starts CUDA on that GPU.
STEPFORM_API std::string device_problem(Device device);

/// What this build can run on this machine.
struct Backends {
  std::string version;
  std::string cpu_isa;                    ///< The vector instructions that the CPU kernels use.
  std::string cuda_runtime;               ///< Empty in a build without CUDA.
  std::string cuda_architectures;         ///< As CMake spells them.
  std::vector<std::string> cuda_devices;  ///< One name per visible GPU.
  std::string cuda_problem;               ///< Why there is no GPU, if there is none.
  std::string cuda_driver;  ///< The newest CUDA that the driver supports, if there is a driver.
};

STEPFORM_API Backends backends();

}  // namespace stepform
