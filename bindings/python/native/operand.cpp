#include <memory>
#include <string>

#include "bindings/python/native/numpy_arrays.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/torch_tensors.hpp"
#include "stepform/error.hpp"

namespace stepform::python {
namespace {

/// The deleter of memory that a Python object owns. It may run on a thread without the GIL.
struct DropReference {
  nb::handle owner;

  void operator()(void* /*memory*/) const {
    const nb::gil_scoped_acquire held;
    owner.dec_ref();
  }
};

std::shared_ptr<void> owned_by(nb::handle owner, void* memory) {
  return {memory, DropReference{owner.inc_ref()}};
}

Operand from_device_array(nb::handle object) {
  return {nb::borrow(object), Kind::kDeviceArray, nb::cast<const Array&>(object).view()};
}

}  // namespace

Operand any_input(nb::handle object) {
  if (!numpy::is_array(object)) {
    if (torch::is_tensor(object)) return torch::input(object);
    if (nb::isinstance<Array>(object)) return from_device_array(object);
  }
  return numpy::input(object);
}

Operand input(nb::handle object, const char* name) {
  Operand operand = any_input(object);
  if (operand.opaque_size != 0) {
    throw DTypeError(std::string(name) + " must hold real numbers or booleans, not " +
                     attribute_text(operand.object, "dtype"));
  }
  return operand;
}

Operand output(nb::handle object, const char* name) {
  if (numpy::is_array(object)) return numpy::output(object, name);
  if (torch::is_tensor(object)) return torch::output(object, name);
  if (nb::isinstance<Array>(object)) return from_device_array(object);
  throw DTypeError(std::string(name) + " must be a NumPy array or a Torch tensor, not " +
                   nb::inst_name(object).c_str());
}

Array new_device_array(DType dtype, const Dims& shape, Device device) {
  const nb::gil_scoped_release released;
  return {dtype, shape, device};
}

Operand empty_like(const Operand& like, DType dtype, const Dims& shape) {
  if (like.kind == Kind::kNumpy) return numpy::empty_like(like, dtype, shape);
  if (like.kind == Kind::kTorch) return torch::empty_like(like, dtype, shape);
  return from_device_array(nb::cast(new_device_array(dtype, shape, like.view.device)));
}

Context context_of(const Operand& operand) {
  const Device device = operand.view.device;
  const bool has_stream = device.is_cuda() && operand.kind == Kind::kTorch;
  return {device, has_stream ? torch::current_stream(device) : nullptr};
}

Allocator allocator_of(nb::handle allocate) {
  if (allocate.is_none()) return {};
  return [function = owned_by(allocate, allocate.ptr())](DType dtype, const Dims& shape,
                                                         Device device) {
    const nb::gil_scoped_acquire held;
    nb::list extents;
    for (const std::int64_t extent : shape) extents.append(extent);
    const nb::handle make(static_cast<PyObject*>(function.get()));
    const Operand made =
        output(make(extents, to_string(dtype), device.cuda_index), "the new array");
    return Array(owned_by(made.object, made.view.mutable_data()), made.view.dtype, made.view.shape,
                 device);
  };
}

nb::object to_python(const Array& array) {
  if (const auto* lent = std::get_deleter<DropReference>(array.memory())) {
    return lent->owner[nb::slice(array.shape()[0])];
  }
  return array.view().device.is_cuda() ? nb::cast(array, nb::rv_policy::copy) : numpy::wrap(array);
}

}  // namespace stepform::python
