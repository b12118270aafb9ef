#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cmath>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "host/message.hpp"
#include "stepform/executor.hpp"

namespace stepform::python {
namespace {

/// A loop that counts in fractions has its whole ticks as floats too.
std::int64_t whole_tick(double tick) {
  if (tick != std::floor(tick) || std::fabs(tick) > 0x1p52) {
    host::fail("only a command's tick may be fractional: this one must be a whole number within ",
               "2^52, not ", tick);
  }
  return static_cast<std::int64_t>(tick);
}

template <const Dims& (Executor::*kShape)() const>
std::vector<std::int64_t> executor_shape(const Executor& executor) {
  const Dims& shape = (executor.*kShape)();
  return {shape.begin(), shape.end()};
}

}  // namespace

// No call gives up the GIL: each takes microseconds, and getting it back can take milliseconds.
void bind_executor(nb::module_& module) {
  nb::class_<Executor>(module, "Executor")
      .def("__init__",
           [](Executor* self, const Recipe& recipe, std::string_view merge, double decay,
              double blend_steps) {
             new (self) Executor(recipe, {parse_merge(merge), decay, blend_steps});
           })
      .def_prop_ro("observation_shape", &executor_shape<&Executor::observation_shape>)
      .def_prop_ro("chunk_shape", &executor_shape<&Executor::chunk_shape>)
      .def_prop_ro("command_shape", &executor_shape<&Executor::command_shape>)
      .def("observe",
           [](Executor& self, nb::handle state, double tick, nb::handle out) {
             self.observe(input(state, "state").view, whole_tick(tick), output(out, "out").view);
           })
      .def("observe_tick", [](Executor& self, double tick) { self.observe(whole_tick(tick)); })
      .def("push", [](Executor& self, nb::handle y,
                      double tick) { self.push(input(y, "y").view, whole_tick(tick)); })
      .def("covers", &Executor::covers)
      .def("command", [](Executor& self, double tick,
                         nb::handle out) { self.command(tick, output(out, "out").view); })
      .def("prefix",
           [](const Executor& self, double tick, nb::handle out) {
             return self.prefix(whole_tick(tick), output(out, "out").view);
           })
      .def("reset", &Executor::reset);
}

}  // namespace stepform::python
