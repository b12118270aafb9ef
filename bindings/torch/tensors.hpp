#pragma once

// Torch's tensors as views.

#include <utility>

#include "bindings/torch/shim.hpp"
#include "stepform/context.hpp"
#include "stepform/view.hpp"

namespace stepform::libtorch {

/// Torch's number for a dtype.
enum class ScalarType : std::int32_t {};

/// Owns a reference to a tensor. Copies share its memory.
class Tensor {
 public:
  explicit Tensor(TensorHandle handle) : handle_(handle) {}
  Tensor(const Tensor& other) : handle_(ask(shim().share_tensor, other.handle_)) {}
  Tensor(Tensor&& other) noexcept : handle_(other.release()) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Tensor() {
    if (handle_ != nullptr) shim().delete_tensor.unchecked(handle_);
  }

  TensorHandle get() const { return handle_; }
  TensorHandle release() noexcept { return std::exchange(handle_, nullptr); }

  std::int64_t dim() const { return ask(shim().get_rank, handle_); }
  std::int64_t numel() const { return ask(shim().get_numel, handle_); }
  /// `axis` is from 0 to `dim() - 1`.
  std::int64_t size(std::int64_t axis) const;

 private:
  TensorHandle handle_;
};

/// Throws `DTypeError` for a type that is not a real number or a boolean.
DType to_dtype(ScalarType type, const char* name);

View view_of(const Tensor& tensor, const char* name);

/// A tensor of any dtype as uint8, with strides in bytes.
View opaque_view_of(const Tensor& tensor, std::int64_t element_size);

/// A dense tensor on the device of `like`.
Tensor empty_on(const Tensor& like, DType dtype, const Dims& shape);

/// The same, with the shape and the dtype of `like`, whatever that is.
Tensor empty_like(const Tensor& like);

/// Of a tensor that `empty_like` made. Before 2.10, Torch tells it only through the storage's size.
std::int64_t element_size_of_new(const Tensor& tensor);

/// Dense values from the host, as a tensor of `dtype` on the device of `like`.
Tensor copied_to(const Tensor& like, DType dtype, const ConstView& values);

/// For a small argument that the kernels want dense. Copies only if it has to.
Tensor dense(const Tensor& tensor);

/// The same, for integers of any width, as int64.
Tensor dense_indices(const Tensor& tensor, const char* name);

/// The tensor's device, Torch's current stream on it, and Torch's number of threads.
Context context_of(const Tensor& tensor);

}  // namespace stepform::libtorch
