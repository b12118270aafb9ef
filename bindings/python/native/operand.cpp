#include <string>

#include "bindings/python/native/numpy_arrays.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/torch_tensors.hpp"
#include "stepform/error.hpp"

namespace stepform::python {
namespace {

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

Operand empty_like(const Operand& like, DType dtype, const Dims& shape) {
  if (like.kind == Kind::kNumpy) return numpy::empty_like(like, dtype, shape);
  if (like.kind == Kind::kTorch) return torch::empty_like(like, dtype, shape);
  return from_device_array(nb::cast(Array(dtype, shape, like.view.device)));
}

Context context_of(const Operand& operand) {
  const Device device = operand.view.device;
  const bool has_stream = device.is_cuda() && operand.kind == Kind::kTorch;
  return {device, has_stream ? torch::current_stream(device) : nullptr};
}

nb::object to_python(const Array& array) {
  return array.view().device.is_cuda() ? nb::cast(array, nb::rv_policy::copy) : numpy::wrap(array);
}

}  // namespace stepform::python
