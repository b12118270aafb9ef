#pragma once

// Stable-ABI tensors as views.

#include <torch/csrc/stable/tensor.h>

#include <optional>

#include "stepform/context.hpp"
#include "stepform/view.hpp"

namespace stepform::libtorch {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

/// Throws `DTypeError` for a type that is not a real number or a boolean.
DType to_dtype(ScalarType type, const char* name);

View view_of(const Tensor& tensor, const char* name);

/// A tensor of any dtype as uint8, with strides in bytes.
View opaque_view_of(const Tensor& tensor);

/// A dense tensor on the device of `like`.
Tensor empty_on(const Tensor& like, DType dtype, const Dims& shape);

/// For a small argument that the kernels want dense. Copies only if it has to.
Tensor dense(const Tensor& tensor);

/// The same, for integers of any width, as int64.
Tensor dense_indices(const Tensor& tensor, const char* name);

/// The tensor's device, Torch's current stream on it, and Torch's number of threads.
Context context_of(const Tensor& tensor);

}  // namespace stepform::libtorch
