#include <dlfcn.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <array>
#include <string>

#include "bindings/torch/tensors.hpp"
#include "stepform/error.hpp"

namespace stepform::libtorch {
namespace {

// In DType's order.
constexpr std::array kScalarTypes{ScalarType::Bool,   ScalarType::Byte,     ScalarType::Char,
                                  ScalarType::UInt16, ScalarType::Short,    ScalarType::UInt32,
                                  ScalarType::Int,    ScalarType::UInt64,   ScalarType::Long,
                                  ScalarType::Half,   ScalarType::BFloat16, ScalarType::Float,
                                  ScalarType::Double};

Device device_of(const Tensor& tensor) {
  if (tensor.is_cpu()) return Device::cpu();
  if (!tensor.is_cuda()) throw ArgumentError("a tensor must be on the CPU or a CUDA device");
  return Device::cuda(tensor.get_device_index());
}

View describe(const Tensor& tensor, DType dtype) {
  View view;
  // Inputs are only read, and asking for a mutable pointer would copy a copy-on-write tensor.
  view.data = tensor.const_data_ptr();
  view.dtype = dtype;
  view.device = device_of(tensor);
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  view.shape = Dims(sizes.data(), sizes.data() + sizes.size());
  view.strides = Dims(strides.data(), strides.data() + strides.size());
  return view;
}

using StreamGetter = std::int32_t (*)(std::int32_t, void**);

/// The getter is in libtorch_cuda, which this library must not link if it is to load without it.
StreamGetter find_stream_getter() {
  void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  void* symbol =
      dlsym(library == nullptr ? RTLD_DEFAULT : library, "aoti_torch_get_current_cuda_stream");
  if (symbol == nullptr) throw CudaError("a tensor is on a GPU, but libtorch_cuda is not loaded");
  return reinterpret_cast<StreamGetter>(symbol);
}

}  // namespace

DType to_dtype(ScalarType type, const char* name) {
  const auto* found = std::ranges::find(kScalarTypes, type);
  if (found == kScalarTypes.end()) {
    throw DTypeError(std::string(name) + " must hold real numbers or booleans, not " +
                     torch::headeronly::toString(type));
  }
  return static_cast<DType>(found - kScalarTypes.begin());
}

View view_of(const Tensor& tensor, const char* name) {
  return describe(tensor, to_dtype(tensor.scalar_type(), name));
}

View opaque_view_of(const Tensor& tensor) {
  View view = describe(tensor, DType::kUInt8);
  const auto element_size = static_cast<std::int64_t>(tensor.element_size());
  for (int axis = 0; axis < view.rank(); ++axis) view.strides[axis] *= element_size;
  return view;
}

Tensor empty_on(const Tensor& like, DType dtype, const Dims& shape) {
  return torch::stable::new_empty(like, {shape.begin(), shape.end()},
                                  kScalarTypes.at(static_cast<std::size_t>(dtype)));
}

Tensor dense(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

Tensor dense_indices(const Tensor& tensor, const char* name) {
  const DType dtype = to_dtype(tensor.scalar_type(), name);
  if (is_floating(dtype) || dtype == DType::kBool) {
    throw DTypeError(std::string(name) + " must hold integers, not " + to_string(dtype));
  }
  return dense(dtype == DType::kInt64 ? tensor : torch::stable::to(tensor, ScalarType::Long));
}

Context context_of(const Tensor& tensor) {
  Context context{device_of(tensor)};
  if (!context.device.is_cuda()) {
    context.threads = static_cast<int>(torch::stable::get_num_threads());
    return context;
  }
  static const StreamGetter get_stream = find_stream_getter();
  if (get_stream(context.device.cuda_index, &context.stream) != 0) {
    throw CudaError("Torch could not give its current stream on " + to_string(context.device));
  }
  return context;
}

}  // namespace stepform::libtorch
