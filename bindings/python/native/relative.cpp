#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/foreign_arrays.hpp"
#include "bindings/python/native/module.hpp"
#include "stepform/delta.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;

void create_pose(Pose* self, std::int64_t at, std::string_view rotation, std::string_view to,
                 std::string_view frame, std::int64_t state_at, std::string_view state_rotation,
                 bool degrees) {
  new (self) Pose{at,
                  parse_rotation(rotation),
                  parse_rotation(to),
                  parse_pose_frame(frame),
                  state_at,
                  parse_rotation(state_rotation),
                  degrees};
}

nb::object convert_rotation_op(nb::handle x_object, nb::handle /*out*/, Rotation source,
                               Rotation target, bool degrees) {
  const Operand x = input(x_object, "x");
  Dims shape = x.view.shape;
  if (shape.rank() > 0) shape[-1] = rotation_width(target);
  Operand y = empty_like(x, result_dtype(x.view.dtype), shape);
  const Context context = context_of(x);
  run_released(y, [&] { convert_rotation(x.view, source, target, degrees, y.view, context); });
  return std::move(y.object);
}

}  // namespace

void bind_relative(nb::module_& module) {
  nb::class_<Pose>(module, "Pose")
      .def("__init__", &create_pose, "at"_a, "rotation"_a, "to"_a, "frame"_a, "state_at"_a,
           "state_rotation"_a, "degrees"_a);
  nb::class_<Angle>(module, "Angle")
      .def(nb::init<std::int64_t, double, std::int64_t>(), "at"_a, "period"_a, "state_at"_a);
  nb::class_<Delta>(module, "Delta")
      .def(nb::init<std::vector<bool>, std::vector<std::int64_t>, std::vector<Pose>,
                    std::vector<Angle>>(),
           "dimensions"_a, "state_index"_a, "poses"_a = nb::tuple(), "angles"_a = nb::tuple())
      .def("codes", &to_codes)
      .def_prop_ro("reads_state", &Delta::reads_state)
      .def_prop_ro("is_plain", &Delta::is_plain);
  module.def("padded_width", &padded_width);
  module.def("rotation_width",
             [](std::string_view form) { return rotation_width(parse_rotation(form)); });
  module.def("rotation_number",
             [](std::string_view form) { return static_cast<int>(parse_rotation(form)); });
  module.def("rotation_name",
             [](std::uint8_t number) { return to_string(static_cast<Rotation>(number)); });
  module.def(
      "convert_rotation",
      [](nb::handle x, std::string_view source, std::string_view target, bool degrees) {
        return foreign::lending(convert_rotation_op, x, nb::none(), parse_rotation(source),
                                parse_rotation(target), degrees);
      },
      "x"_a.none(), "source"_a, "target"_a, "degrees"_a);
}

}  // namespace stepform::python
