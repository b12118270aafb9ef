#include "host/message.hpp"
#include "kernels/cpu/isa.hpp"
#include "runtime/gpu_memory.hpp"
#include "runtime/threads.hpp"
#include "stepform/context.hpp"

namespace stepform {

std::string to_string(Device device) {
  return device.is_cuda() ? "cuda:" + std::to_string(device.cuda_index) : "cpu";
}

int default_threads() { return runtime::default_threads(); }

void set_default_threads(int threads) {
  if (threads < 1) host::fail("the number of threads must be at least 1, not ", threads);
  runtime::set_default_threads(threads);
}

void synchronize(const Context& context) {
  if (context.device.is_cuda()) runtime::synchronize(context);
}

std::size_t free_memory(Device gpu) {
  if (!gpu.is_cuda()) host::fail("free_memory takes a GPU, not ", gpu);
  return runtime::free_bytes(gpu);
}

void release_memory(Device gpu) {
  if (!gpu.is_cuda()) host::fail("release_memory takes a GPU, not ", gpu);
  runtime::release_memory(gpu);
}

std::string device_problem(Device device) {
  return device.is_cuda() ? runtime::gpu_problem(device) : "";
}

Backends backends() {
  Backends result;
  result.version = STEPFORM_VERSION;
  result.cpu_isa = kernels::cpu::to_string(kernels::cpu::active_isa());
  runtime::describe(result);
  return result;
}

}  // namespace stepform
