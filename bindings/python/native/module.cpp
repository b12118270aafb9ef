#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/casters.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/numpy_arrays.hpp"
#include "bindings/python/native/operand.hpp"
#include "host/device_names.hpp"
#include "runtime/out_of_memory.hpp"
#include "stepform/error.hpp"
#include "stepform/recipe.hpp"

namespace stepform::python {
namespace {

void bind_errors(nb::module_& module) {
  const nb::exception<DataError> data_error(module, "DataError", PyExc_ValueError);
  data_error.attr("cause") = nb::none();
  const auto with_cause = [](const std::exception_ptr& thrown, void* kind) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Refusal& refusal) {
      const nb::handle type(static_cast<PyObject*>(kind));
      const nb::object error = type(nb::bytes(refusal.what()).attr("decode")("utf-8", "replace"));
      error.attr("cause") = refusal.cause;
      PyErr_SetObject(type.ptr(), error.ptr());
    }
  };
  nb::register_exception_translator(with_cause, data_error.ptr());
  const nb::exception<CudaError> cuda_error(module, "CudaError", PyExc_RuntimeError);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const DTypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    } catch (const runtime::OutOfMemory& error) {
      if (nb::module_::import_("sys").attr("modules").attr("get")("torch").is_none()) throw;
      const nb::object kind =
          nb::module_::import_("stepform._arrays.out_of_memory").attr("OutOfMemoryError");
      PyErr_SetString(kind.ptr(), error.what());
    }
  });
}

void bind_backends(nb::module_& module) {
  nb::class_<Backends>(module, "Backends")
      .def_ro("version", &Backends::version)
      .def_ro("cpu_isa", &Backends::cpu_isa)
      .def_ro("cuda_architectures", &Backends::cuda_architectures)
      .def_ro("cuda_devices", &Backends::cuda_devices)
      .def_ro("cuda_problem", &Backends::cuda_problem);
  module.def("backends", &backends);
  module.def("free_memory", [](int device) { return free_memory(Device{device}); });
  module.def(
      "release_memory", [](int device) { release_memory(Device{device}); },
      nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "device_problem", [](int device) { return device_problem(Device{device}); },
      nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "usable_device",
      [](const Text& name, int usual) { return host::usable_device(name, usual).cuda_index; },
      nb::call_guard<nb::gil_scoped_release>());
  module.def("get_num_threads", &default_threads, "The most CPU threads that a call uses.");
  module.def("set_num_threads", &set_default_threads, nb::arg("threads"),
             "Set the most CPU threads that a call uses.");
  module.attr("__version__") = STEPFORM_VERSION;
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
  python::bind_foreign_arrays(module);
  python::bind_relative(module);
  python::bind_plan(module);
  python::bind_ops(module);
  python::bind_tokens(module);
  python::bind_recipe(module);
  python::bind_formats(module);
  python::bind_codec(module);
  python::bind_executor(module);
  python::bind_reader(module);
  python::bind_corpus(module);
  python::bind_recordings(module);
  python::bind_rlds(module);
  python::bind_chunker(module);
  python::bind_arguments(module);
  python::bind_episodes(module);
  python::bind_loader(module);
  python::bind_cli(module);
  python::bind_dataset(module);
  python::bind_stats(module);
  python::bind_rules(module);
}
