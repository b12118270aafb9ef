#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>
#include <string>

#include "bindings/torch/tensors.hpp"
#include "runtime/out_of_memory.hpp"
#include "stepform/error.hpp"

namespace stepform::libtorch {
namespace {

/// Torch's numbers for what stepform has.
struct Numbers {
  std::int32_t cpu = shim().constant("device_type_cpu");
  std::int32_t cuda = shim().constant("device_type_cuda");
  std::array<ScalarType, static_cast<int>(DType::kFloat64) + 1> dtypes{};

  Numbers() {
    for (std::size_t i = 0; i < dtypes.size(); ++i)
      dtypes[i] = named(to_string(static_cast<DType>(i)));
  }

  static ScalarType named(const std::string& name) {
    return ScalarType{shim().constant(("dtype_" + name).c_str())};
  }
};

const Numbers& numbers() {
  static const Numbers found;
  return found;
}

ScalarType scalar_type(DType dtype) { return numbers().dtypes.at(static_cast<std::size_t>(dtype)); }

ScalarType scalar_type(const Tensor& tensor) {
  return ScalarType{ask(shim().get_dtype, tensor.get())};
}

std::string name_of_unsupported(ScalarType type) {
  for (const char* name :
       {"complex32", "complex64", "complex128", "float8_e5m2", "float8_e4m3fn"}) {
    if (type == Numbers::named(name)) return name;
  }
  return "Torch's dtype number " + std::to_string(static_cast<std::int32_t>(type));
}

Device device_of(const Tensor& tensor) {
  const std::int32_t type = ask(shim().get_device_type, tensor.get());
  if (type == numbers().cpu) return Device::cpu();
  if (type != numbers().cuda) throw ArgumentError("a tensor must be on the CPU or a CUDA device");
  return Device::cuda(ask(shim().get_device_index, tensor.get()));
}

View describe(const Tensor& tensor, DType dtype) {
  const Shim& torch = shim();
  View view;
  view.dtype = dtype;
  view.device = device_of(tensor);
  // Inputs are only read, and asking for a mutable pointer would copy a copy-on-write tensor.
  view.data = ask(torch.get_const_data ? torch.get_const_data : torch.get_data, tensor.get());
  const std::int64_t rank = tensor.dim();
  const std::int64_t* sizes = ask(torch.get_sizes, tensor.get());
  const std::int64_t* strides = ask(torch.get_strides, tensor.get());
  view.shape = Dims(sizes, sizes + rank);
  view.strides = Dims(strides, strides + rank);
  return view;
}

/// After Torch has failed to make a tensor, throws `OutOfMemory` if that is why. Before 2.13 Torch
/// does not say, and on a GPU it is the one cause that a program can recover from.
void check_memory(Device device, const Dims& shape) {
  if (const char* failure = shim().last_failure()) {
    const std::string reason = failure;
    for (const char* words : {"out of memory", "can't allocate memory"}) {
      if (reason.find(words) != std::string::npos) throw runtime::OutOfMemory(reason);
    }
  } else if (device.is_cuda()) {
    throw runtime::OutOfMemory(runtime::kOutOfMemory +
                               ("Torch has logged why it made no tensor " + to_string(shape)));
  }
}

Tensor empty(Device device, ScalarType type, const Dims& shape) {
  Dims strides = shape;
  std::uint64_t stride = 1;  // It may wrap, for a shape that Torch will refuse.
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(std::max<std::int64_t>(shape[axis], 1));
  }
  TensorHandle handle = nullptr;
  try {
    shim().empty(shape.rank(), shape.begin(), strides.begin(), static_cast<std::int32_t>(type),
                 device.is_cuda() ? numbers().cuda : numbers().cpu,
                 device.is_cuda() ? device.cuda_index : -1, &handle);
  } catch (const std::runtime_error&) {
    check_memory(device, shape);
    throw;
  }
  return Tensor(handle);
}

/// Makes a dense copy, unless the tensor is already all that is asked for.
Tensor dense_as(const Tensor& tensor, ScalarType type, Device device) {
  const View view = describe(tensor, DType::kUInt8);
  if (view.is_dense() && type == scalar_type(tensor) && device == view.device) return tensor;
  Tensor result = empty(device, type, view.shape);
  shim().copy(result.get(), tensor.get(), 0);
  return result;
}

}  // namespace

std::int64_t Tensor::size(std::int64_t axis) const {
  if (axis < 0 || axis >= dim())
    throw ArgumentError("a tensor has no axis " + std::to_string(axis));
  return ask(shim().get_sizes, handle_)[axis];
}

DType to_dtype(ScalarType type, const char* name) {
  const auto& dtypes = numbers().dtypes;
  const auto* found = std::ranges::find(dtypes, type);
  if (found == dtypes.end()) {
    throw DTypeError(std::string(name) + " must hold real numbers or booleans, not " +
                     name_of_unsupported(type));
  }
  return static_cast<DType>(found - dtypes.begin());
}

View view_of(const Tensor& tensor, const char* name) {
  return describe(tensor, to_dtype(scalar_type(tensor), name));
}

View opaque_view_of(const Tensor& tensor, std::int64_t element_size) {
  View view = describe(tensor, DType::kUInt8);
  for (int axis = 0; axis < view.rank(); ++axis) view.strides[axis] *= element_size;
  return view;
}

Tensor empty_on(const Tensor& like, DType dtype, const Dims& shape) {
  return empty(device_of(like), scalar_type(dtype), shape);
}

Tensor empty_like(const Tensor& like) {
  const std::int64_t* sizes = ask(shim().get_sizes, like.get());
  return empty(device_of(like), scalar_type(like), Dims(sizes, sizes + like.dim()));
}

std::int64_t element_size_of_new(const Tensor& tensor) {
  const std::int64_t count = tensor.numel();
  return count == 0 ? 1 : ask(shim().get_storage_bytes, tensor.get()) / count;
}

Tensor copied_to(const Tensor& like, DType dtype, const ConstView& values) {
  const Tensor host = empty(Device::cpu(), scalar_type(values.dtype), values.shape);
  if (values.size() > 0) {
    std::memcpy(ask(shim().get_data, host.get()), values.data,
                values.size() * size_of(values.dtype));
  }
  return dense_as(host, scalar_type(dtype), device_of(like));
}

Tensor dense(const Tensor& tensor) {
  return dense_as(tensor, scalar_type(tensor), device_of(tensor));
}

Tensor dense_indices(const Tensor& tensor, const char* name) {
  const DType dtype = to_dtype(scalar_type(tensor), name);
  if (is_floating(dtype) || dtype == DType::kBool) {
    throw DTypeError(std::string(name) + " must hold integers, not " + to_string(dtype));
  }
  return dense_as(tensor, scalar_type(DType::kInt64), device_of(tensor));
}

Context context_of(const Tensor& tensor) {
  Context context{device_of(tensor)};
  if (context.device.is_cuda()) {
    context.stream = shim().current_cuda_stream(context.device.cuda_index);
  } else {
    context.threads = shim().num_threads();
  }
  return context;
}

}  // namespace stepform::libtorch
