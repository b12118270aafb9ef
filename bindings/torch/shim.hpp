#pragma once

// The C functions of LibTorch's stable ABI that the ops call. They are looked up when this library
// loads, so it is built without Torch, and one build serves every Torch from 2.7.

#include <cstddef>
#include <cstdint>
#include <string>

namespace stepform::libtorch {

using TensorHandle = struct TensorObject*;
using ListHandle = struct ListObject*;
using LibraryHandle = struct LibraryObject*;

/// An argument or a result, in the low bytes. A handle in it belongs to whoever receives it.
using Slot = std::uint64_t;
/// Takes its arguments from the stack, and leaves its results there.
using BoxedKernel = void (*)(Slot* stack, std::uint64_t arguments, std::uint64_t results);

/// Throws unless `status` is 0.
void check(std::int32_t status, const char* name);

/// A function that returns a status. It is false if this Torch lacks it.
template <class... Parameters>
class Function {
 public:
  Function(void* address, const char* name)
      : address_(reinterpret_cast<Address>(address)), name_(name) {}

  explicit operator bool() const { return address_ != nullptr; }
  void operator()(Parameters... arguments) const { check(address_(arguments...), name_); }
  /// For destructors.
  void unchecked(Parameters... arguments) const noexcept { address_(arguments...); }

 private:
  using Address = std::int32_t (*)(Parameters...);
  Address address_;
  const char* name_;
};

class Shim {
  // These come first, since the members below are made with them.
  struct Symbol {
    void* address;
    const char* name;

    template <class... Parameters>
    operator Function<Parameters...>() const {
      return {address, name};
    }
  };

  void* library_;
  Symbol optional(const char* name) const;
  Symbol required(const char* name) const;

 public:
  /// Throws if there is no LibTorch, or one before 2.7.
  Shim();

  /// The ABI's number for a dtype or a device type, such as "dtype_float32".
  std::int32_t constant(const char* name) const;
  int num_threads() const;
  /// Torch's words for this thread's last failure, or null before 2.13.
  const char* last_failure() const;
  void* current_cuda_stream(std::int32_t device) const;
  /// Throws what Python sees as `torch.OutOfMemoryError`.
  [[noreturn]] void throw_out_of_memory(const std::string& message) const;
  /// Tagged, from Torch 2.12, so that `torch.compile` keeps the op out of its CUDA graphs.
  void add_uncapturable_schema(LibraryHandle library, const char* schema) const;

  Function<TensorHandle> delete_tensor = required("aoti_torch_delete_tensor_object");
  Function<TensorHandle, TensorHandle*> share_tensor = required("aoti_torch_new_tensor_handle");
  Function<TensorHandle, std::int64_t*> get_rank = required("aoti_torch_get_dim");
  Function<TensorHandle, std::int64_t*> get_numel = required("aoti_torch_get_numel");
  Function<TensorHandle, std::int64_t**> get_sizes = required("aoti_torch_get_sizes");
  Function<TensorHandle, std::int64_t**> get_strides = required("aoti_torch_get_strides");
  Function<TensorHandle, std::int64_t*> get_storage_bytes = required("aoti_torch_get_storage_size");
  Function<TensorHandle, std::int32_t*> get_dtype = required("aoti_torch_get_dtype");
  Function<TensorHandle, std::int32_t*> get_device_type = required("aoti_torch_get_device_type");
  Function<TensorHandle, std::int32_t*> get_device_index = required("aoti_torch_get_device_index");
  Function<TensorHandle, void**> get_data = required("aoti_torch_get_data_ptr");
  /// Rank, sizes, strides, dtype, device type and device index.
  Function<std::int64_t, const std::int64_t*, const std::int64_t*, std::int32_t, std::int32_t,
           std::int32_t, TensorHandle*>
      empty = required("aoti_torch_empty_strided");
  /// To, from, and whether it may return early.
  Function<TensorHandle, TensorHandle, std::int32_t> copy = required("aoti_torch_copy_");

  /// Namespace, file and line.
  Function<const char*, const char*, std::uint32_t, LibraryHandle*> open_schemas =
      required("aoti_torch_library_init_def");
  /// Namespace, dispatch key, file and line.
  Function<const char*, const char*, const char*, std::uint32_t, LibraryHandle*> open_kernels =
      required("aoti_torch_library_init_impl");
  Function<LibraryHandle> close = required("aoti_torch_delete_library_object");
  Function<LibraryHandle, const char*> add_schema = required("aoti_torch_library_def");
  Function<LibraryHandle, const char*, BoxedKernel> add_kernel =
      required("aoti_torch_library_impl");

  // From Torch 2.10.
  Function<LibraryHandle, const char*, BoxedKernel, std::uint64_t> add_versioned_kernel =
      optional("torch_library_impl");
  Function<TensorHandle, void**> get_const_data = optional("torch_get_const_data_ptr");
  Function<ListHandle, std::size_t*> get_list_size = optional("torch_list_size");
  Function<ListHandle, std::size_t, Slot*> get_list_item = optional("torch_list_get_item");
  Function<ListHandle> delete_list = optional("torch_delete_list");

 private:
  Function<std::uint32_t*> get_num_threads_ = optional("torch_get_num_threads");
  Function<LibraryHandle, const char*, const std::int32_t*, std::int32_t> add_tagged_schema_ =
      optional("torch_library_def_with_tags");
};

const Shim& shim();

/// What a function of the form `get(handle, &value)` gives.
template <class Handle, class Value>
Value ask(const Function<Handle, Value*>& get, Handle handle) {
  Value value{};
  get(handle, &value);
  return value;
}

}  // namespace stepform::libtorch
