#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/values.hpp"
#include "host/cli/flags.hpp"
#include "host/doctor/report.hpp"
#include "stepform/self_check.hpp"

namespace stepform::python {

void bind_cli(nanobind::module_& module) {
  nanobind::class_<host::Flag>(module, "Flag")
      .def_ro("name", &host::Flag::name)
      .def_ro("option", &host::Flag::option)
      .def_ro("kind", &host::Flag::kind)
      .def_ro("example", &host::Flag::example)
      .def_ro("help", &host::Flag::help)
      .def_ro("choices", &host::Flag::choices)
      .def_ro("group", &host::Flag::group);
  module.def("command_flags", &host::command_flags);
  module.def("parse_flag", [](std::string_view kind, std::string_view text) {
    return to_python(host::parse_flag(kind, text), true);
  });
  module.def("parse_numbers", &host::parse_numbers);
  module.def("describe_backends", &host::describe_backends);
  module.def("driver_suffices", &host::driver_suffices);
  module.def("self_checks", &self_checks);
  module.def(
      "matches_cpu",
      [](std::string_view check, int device) { return matches_cpu(check, Device{device}); },
      nanobind::call_guard<nanobind::gil_scoped_release>());
}

}  // namespace stepform::python
