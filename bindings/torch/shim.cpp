#include <cxxabi.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <typeinfo>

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

// The stable ABI turns every exception into a status, and has no way to throw one. So this makes a
// `c10::Error`, and throws it as `c10::OutOfMemoryError`, which adds only its name. The symbols
// spell the types out, so a Torch in which they differ has none, and gets a plain error.
void Shim::throw_out_of_memory(const std::string& message) const {
  struct SourceLocation {
    const char* function;
    const char* file;
    std::uint32_t line;
  };
  constexpr std::size_t kAmpleBytes = 4096;  // A `c10::Error` takes under 200.
  constexpr const char* kType = "_ZTIN3c1016OutOfMemoryErrorE";
  void* type = optional(kType).address;
  if (type == nullptr) type = dlsym(scope_of("libtorch_cuda.so", RTLD_NOLOAD), kType);
  void* construct = optional(
                        "_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_"
                        "traitsIcESaIcEEE")
                        .address;
  const bool has_that_string = std::string(typeid(std::string).name()).starts_with("NSt7__cxx11");
  if (type == nullptr || construct == nullptr || !has_that_string)
    throw std::runtime_error(message);

  void* error = abi::__cxa_allocate_exception(kAmpleBytes);
  reinterpret_cast<void (*)(void*, SourceLocation, std::string)>(construct)(
      error, {"throw_out_of_memory", __FILE__, __LINE__}, message);
  abi::__cxa_throw(error, static_cast<std::type_info*>(type),
                   [](void* thrown) { static_cast<std::exception*>(thrown)->~exception(); });
}

void Shim::add_uncapturable_schema(LibraryHandle library, const char* schema) const {
  if (!add_tagged_schema_) return add_schema(library, schema);
  const std::int32_t tag =
      reinterpret_cast<std::int32_t (*)()>(required("torch_tag_cudagraph_unsafe").address)();
  add_tagged_schema_(library, schema, &tag, 1);
}

const Shim& shim() {
  static const Shim functions;
  return functions;
}

}  // namespace stepform::libtorch
