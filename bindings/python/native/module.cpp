#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/numpy_arrays.hpp"
#include "bindings/python/native/operand.hpp"
#include "stepform/error.hpp"

namespace stepform::python {
namespace {

void bind_errors(nb::module_& module) {
  const nb::exception<DataError> data_error(module, "DataError", PyExc_ValueError);
  const nb::exception<CudaError> cuda_error(module, "CudaError", PyExc_RuntimeError);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const DTypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    }
  });
}

void bind_backends(nb::module_& module) {
  nb::class_<Backends>(module, "Backends")
      .def_ro("version", &Backends::version)
      .def_ro("cpu_isa", &Backends::cpu_isa)
      .def_ro("cuda_runtime", &Backends::cuda_runtime)
      .def_ro("cuda_architectures", &Backends::cuda_architectures)
      .def_ro("cuda_devices", &Backends::cuda_devices)
      .def_ro("cuda_problem", &Backends::cuda_problem)
      .def_ro("cuda_driver", &Backends::cuda_driver);
  module.def("backends", &backends);
  module.def("free_memory", [](int device) { return free_memory(Device{device}); });
  module.def(
      "release_memory", [](int device) { release_memory(Device{device}); },
      nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "device_problem", [](int device) { return device_problem(Device{device}); },
      nb::call_guard<nb::gil_scoped_release>());
  module.def("get_num_threads", &default_threads, "The most CPU threads that a call uses.");
  module.def("set_num_threads", &set_default_threads, nb::arg("threads"),
             "Set the most CPU threads that a call uses.");
  module.attr("__version__") = STEPFORM_VERSION;
}

nb::tuple shape_of(const Array& array) {
  return nb::tuple(nb::cast(std::vector<std::int64_t>(array.shape().begin(), array.shape().end())));
}

nb::dict cuda_array_interface(const Array& array) {
  synchronize({array.view().device});  // Version 2 of the protocol has no way to name a stream.
  const auto address = reinterpret_cast<std::uintptr_t>(array.view().data);
  nb::dict interface;
  interface["version"] = 2;
  interface["shape"] = shape_of(array);
  interface["typestr"] =
      nb::module_::import_("numpy").attr("dtype")(to_string(array.view().dtype)).attr("str");
  interface["data"] = nb::make_tuple(array.view().size() == 0 ? 0 : address, false);
  return interface;
}

nb::object copy_released(const ConstView& source, Device device) {
  Array result;
  {
    const nb::gil_scoped_release released;
    result = copy_to(source, device);
  }
  return to_python(result);
}

void bind_device_array(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (int i = 0; i <= static_cast<int>(DType::kFloat64); ++i) {
    dtypes.value(to_string(static_cast<DType>(i)), static_cast<DType>(i));
  }
  nb::class_<Array>(module, "DeviceArray", "GPU memory, for programs that have no Torch.")
      .def("__init__",
           [](Array* self, const std::vector<std::int64_t>& shape, DType dtype, int device) {
             new (self) Array(dtype, Dims(shape.data(), shape.data() + shape.size()),
                              Device::cuda(device));
           })
      .def_prop_ro("shape", &shape_of)
      .def_prop_ro("ndim", [](const Array& array) { return array.shape().rank(); })
      .def_prop_ro("dtype", [](const Array& array) { return to_string(array.view().dtype); })
      .def_prop_ro("device", [](const Array& array) { return to_string(array.view().device); })
      .def_prop_ro("__cuda_array_interface__", &cuda_array_interface)
      .def(
          "numpy", [](const Array& array) { return copy_released(array.view(), Device::cpu()); },
          "A copy on the host.");
  module.def("upload", [](nb::handle array, int device) {
    return copy_released(input(array, "the array").view, Device::cuda(device));
  });
}

}  // namespace
}  // namespace stepform::python

NB_MODULE(_core, module) {
  namespace python = stepform::python;
  nanobind::set_leak_warnings(false);  // Objects that live until exit are the user's, not leaks.
  python::numpy::import_api();
  python::bind_errors(module);
  python::bind_backends(module);
  python::bind_device_array(module);
  python::bind_relative(module);
  python::bind_plan(module);
  python::bind_ops(module);
  python::bind_reader(module);
  python::bind_chunker(module);
  python::bind_stats(module);
}
