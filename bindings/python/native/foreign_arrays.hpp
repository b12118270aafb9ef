#pragma once

// Other libraries' GPU arrays, such as JAX's, which go in and out through DLPack without a copy.
// Inside stepform they are `DeviceArray`s. Their arrays on the host go through NumPy, as does one
// that the kernels cannot take where it is.

#include "bindings/python/native/numpy_arrays.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/torch_tensors.hpp"

namespace stepform::python::foreign {

/// The GPU that holds another library's array, if stepform can run there.
std::optional<int> gpu_of(nb::handle array);

/// A `DeviceArray` in the same memory, or None if `array` is not one to borrow. Its library makes
/// stepform's stream wait until the values are there.
nb::object borrowed(nb::handle array);

/// A `DeviceArray` as an array of the library of `given`. Any other result stays as it is.
nb::object like(nb::handle given, nb::object result);

/// `call(array, out, rest...)`. Another library's GPU array is borrowed for it, unless `out` is on
/// the host, and a new result is then of that library.
template <class Call, class... Rest>
nb::object lending(const Call& call, nb::handle array, nb::handle out, const Rest&... rest) {
  const bool may_lend = !numpy::is_array(array) && !torch::is_tensor(array) &&
                        (out.is_none() || nb::isinstance<Array>(out));
  const nb::object loan = may_lend ? borrowed(array) : nb::none();
  if (loan.is_none()) return call(array, out, rest...);
  nb::object result = call(loan, out, rest...);
  return out.is_none() ? like(array, std::move(result)) : result;
}

}  // namespace stepform::python::foreign

namespace stepform::python {

/// An input that a kernel reads along with `first`, and so on its device and its stream.
Operand input_beside(const Operand& first, nb::handle object, const char* name);

inline bool would_round_commands(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

/// An array of half precision in float32, of the same kind and on the same device.
nb::object in_float32(nb::handle array);

}  // namespace stepform::python
