#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <map>

#include "bindings/python/native/foreign_arrays.hpp"
#include "bindings/python/native/module.hpp"

namespace stepform::python {
namespace {

constexpr int kDlpackCuda = 2;

/// Asking takes milliseconds, and may wait for a GPU whose queued work needs the GIL.
bool can_run_on(int gpu) {
  static std::map<int, bool> known;  // Guarded by the GIL.
  if (const auto found = known.find(gpu); found != known.end()) return found->second;
  const bool can = [&] {
    const nb::gil_scoped_release released;
    return device_problem(Device::cuda(gpu)).empty();
  }();
  return known[gpu] = can;
}

/// The array API standard lets an array name its library.
nb::object from_dlpack_of(nb::handle array) {
  if (!nb::hasattr(array, "__array_namespace__")) return nb::none();
  return array.attr("__array_namespace__")().attr("from_dlpack");
}

/// For the rare calls whose arrays must be converted first.
nb::object conversion(const char* name) {
  return nb::module_::import_("stepform._arrays.arrays").attr(name);
}

}  // namespace

std::optional<int> foreign::gpu_of(nb::handle array) {
  if (numpy::is_array(array) || torch::is_tensor(array) || nb::isinstance<Array>(array) ||
      !nb::hasattr(array.type(), "__dlpack_device__")) {
    return std::nullopt;
  }
  try {
    const auto [kind, gpu] =
        nb::cast<std::pair<nb::object, int>>(array.attr("__dlpack_device__")());
    if (kind.equal(nb::int_(kDlpackCuda)) && can_run_on(gpu)) return gpu;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_BufferError)) throw;  // That says it is spread over several devices.
  }
  return std::nullopt;
}

nb::object foreign::like(nb::handle given, nb::object result) {
  if (!nb::isinstance<Array>(result)) return result;
  const nb::object from_dlpack = from_dlpack_of(given);
  return from_dlpack.is_none() ? result : from_dlpack(result);
}

Operand input_beside(const Operand& first, nb::handle object, const char* name) {
  if (!first.view.device.is_cuda() || (first.kind == Kind::kTorch && torch::is_tensor(object))) {
    if (Operand same = input(object, name); same.view.device == first.view.device) return same;
  }
  return input(conversion("as_kind_of")(object, first.object), name);
}

nb::object in_float32(nb::handle array) {
  if (torch::is_tensor(array)) return array.attr("float")();
  if (nb::hasattr(array, "astype")) return array.attr("astype")("float32");
  return conversion("widened")(array, "float32");
}

void bind_foreign_arrays(nb::module_& module) {
  using namespace nb::literals;
  module.def("foreign_gpu", &foreign::gpu_of, "array"_a.none());
  module.def("borrowed", &foreign::borrowed, "array"_a.none());
  module.def("from_dlpack_of", &from_dlpack_of);
  module.def("like_foreign", &foreign::like);
}

}  // namespace stepform::python
