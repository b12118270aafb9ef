#include <nanobind/stl/string_view.h>

#include <cmath>

#include "bindings/python/native/foreign_arrays.hpp"
#include "bindings/python/native/module.hpp"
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

/// It makes its own results, as NumPy arrays. Commands have the precision of the last chunk.
class BoundExecutor {
 public:
  BoundExecutor(const Recipe& recipe, std::string_view merge, double decay, double blend_steps)
      : executor_(recipe, {parse_merge(merge), decay, blend_steps}) {}

  nb::object observe(nb::handle state_object, double tick) {
    if (state_object.is_none()) {
      executor_.observe(whole_tick(tick));
      return nb::none();
    }
    const Operand state = input(state_object, "state");
    Operand x = numpy::empty(compute_dtype(state.view.dtype, state.view.dtype),
                             executor_.observation_shape());
    executor_.observe(state.view, whole_tick(tick), x.view);
    return std::move(x.object);
  }

  void push(nb::handle given, double tick) {
    Operand y = input(given, "y");
    if (would_round_commands(y.view.dtype)) y = input(in_float32(y.object), "y");
    executor_.push(y.view, whole_tick(tick));
    dtype_ = y.view.dtype;
  }

  bool covers(double tick) const { return executor_.covers(tick); }

  nb::object command(double tick) {
    Operand command = numpy::empty(dtype_, executor_.command_shape());
    executor_.command(tick, command.view);
    return std::move(command.object);
  }

  nb::tuple prefix(double tick) const {
    const Operand y = numpy::empty(dtype_, executor_.chunk_shape());
    return nb::make_tuple(y.object, executor_.prefix(whole_tick(tick), y.view));
  }

  void reset() { executor_.reset(); }

 private:
  Executor executor_;
  DType dtype_ = DType::kFloat32;
};

}  // namespace

// No call gives up the GIL: each takes microseconds, and getting it back can take milliseconds.
void bind_executor(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<BoundExecutor>(module, "Executor")
      .def(nb::init<const Recipe&, std::string_view, double, double>())
      .def("observe", &BoundExecutor::observe, "state"_a.none(), "tick"_a)
      .def("push", &BoundExecutor::push)
      .def("covers", &BoundExecutor::covers)
      .def("command", &BoundExecutor::command)
      .def("prefix", &BoundExecutor::prefix)
      .def("reset", &BoundExecutor::reset);
}

}  // namespace stepform::python
