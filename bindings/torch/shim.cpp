#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "bindings/torch/shim.hpp"
#include "stepform/error.hpp"

namespace stepform::libtorch {
namespace {

/// Python keeps Torch's symbols out of the global scope, where a static LibTorch has them.
void* scope_of(const char* library, int flags) {
  void* handle = dlopen(library, RTLD_LAZY | flags);
  return handle == nullptr ? RTLD_DEFAULT : handle;
}

}  // namespace

void check(std::int32_t status, const char* name) {
  if (status == 0) return;
  const char* reason = shim().last_failure();
  throw std::runtime_error(
      std::string(name) + " failed" +
      (reason == nullptr ? "; Torch has logged why" : ": " + std::string(reason)));
}

Shim::Shim() : library_(scope_of("libtorch_cpu.so", 0)) {}

Shim::Symbol Shim::optional(const char* name) const { return {dlsym(library_, name), name}; }

Shim::Symbol Shim::required(const char* name) const {
  const Symbol symbol = optional(name);
  if (symbol.address == nullptr) {
    throw std::runtime_error(
        std::string("stepform's custom ops need Torch 2.7 or newer, loaded before them: ") + name +
        " was not found");
  }
  return symbol;
}

std::int32_t Shim::constant(const char* name) const {
  const std::string symbol = std::string("aoti_torch_") + name;
  return reinterpret_cast<std::int32_t (*)()>(required(symbol.c_str()).address)();
}

int Shim::num_threads() const {
  if (get_num_threads_) {
    std::uint32_t threads = 0;
    get_num_threads_(&threads);
    return static_cast<int>(threads);
  }
  // `int at::get_num_threads()`, which is so in every release from 2.7 to 2.9.
  static void* const classic = required("_ZN2at15get_num_threadsEv").address;
  return reinterpret_cast<int (*)()>(classic)();
}

const char* Shim::last_failure() const {
  void* get = optional("torch_exception_get_what_without_backtrace").address;
  return get == nullptr ? nullptr : reinterpret_cast<const char* (*)()>(get)();
}

void* Shim::current_cuda_stream(std::int32_t device) const {
  static const auto get = [] {
    const char* name = "aoti_torch_get_current_cuda_stream";
    void* address = dlsym(scope_of("libtorch_cuda.so", RTLD_NOLOAD), name);
    if (address == nullptr)
      throw CudaError("a tensor is on a GPU, but libtorch_cuda is not loaded");
    return Function<std::int32_t, void**>(address, name);
  }();
  return ask(get, device);
}

const Shim& shim() {
  static const Shim functions;
  return functions;
}

}  // namespace stepform::libtorch
