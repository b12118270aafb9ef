// The kernels' plan of a row, and their limits, for the plain Torch form that is exported.

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <tuple>
#include <vector>

#include "bindings/python/native/module.hpp"
#include "kernels/parts.hpp"

namespace stepform::python {
namespace {

namespace nb = nanobind;

using kernels::Family;
using kernels::Form;
using kernels::Part;
using kernels::Placement;

struct RotationLimits {
  double half_turn;
  double largest_angle;
  double lock;
  double parallel;

  template <class T>
  static RotationLimits of(const Form& form) {
    return {kernels::AngleUnit<T>::of(form.degrees).turn.half, kernels::kLargestAngle<T>,
            kernels::Codec<Family::kEuler, T>::kLock,
            kernels::Codec<Family::kMatrix, T>::kParallel};
  }
};

std::vector<int> places_of(const Form& form) {
  std::vector<int> places(form.width);
  for (int value = 0; value < form.width; ++value) places[value] = form.place(value);
  return places;
}

/// An angle's period, and the least and the greatest difference.
std::tuple<double, double, double> period_of(const Part& angle, bool is_float64) {
  return {angle.period64.size.high, is_float64 ? angle.period64.least : angle.period32.least,
          is_float64 ? angle.period64.most : angle.period32.most};
}

std::vector<Part> plan_parts(const Delta& delta, std::int64_t width, std::int64_t state_width) {
  const DeltaPlan plan(delta, width, state_width);
  const auto* first = static_cast<const Part*>(plan.parts().data);
  return {first, first + plan.parts().shape[0]};
}

/// Whether two single columns that are neighbours can be taken in one slice.
bool are_one_run(const Part& first, const Part& next, bool decodes) {
  const auto kind = [&](const Part& part) {
    return decodes && part.kind == Part::Kind::kAngle ? Part::Kind::kPlain : part.kind;
  };
  const int apart = next.stored.column - first.stored.column;
  if (kind(first) != kind(next) || first.reads_state() != next.reads_state()) return false;
  if (kind(first) == Part::Kind::kSincos) return apart < first.cosine;
  return kind(first) == Part::Kind::kPlain &&
         (!first.reads_state() || next.state.column - first.state.column == apart);
}

/// The first part of each run, and the parts in it. `width` is the model's if it `decodes`.
std::vector<std::pair<Part, int>> plan_runs(const std::vector<std::int64_t>& codes,
                                            std::int64_t width, std::int64_t state_width,
                                            bool decodes) {
  const Delta delta = from_codes(codes);
  std::vector<std::pair<Part, int>> runs;
  for (const Part& part :
       plan_parts(delta, decodes ? stored_width(delta, width) : width, state_width)) {
    if (runs.empty() || !are_one_run(runs.back().first, part, decodes)) runs.emplace_back(part, 0);
    ++runs.back().second;
  }
  return runs;
}

/// The kernels' form of the `Rotation` with this number.
void create_form(Form* self, std::uint8_t number, bool degrees) {
  const Pose pose{
      .rotation = static_cast<Rotation>(number), .frame = PoseFrame::kAbsolute, .degrees = degrees};
  const std::int64_t width = kernels::kPositionWidth + rotation_width(pose.rotation);
  new (self) Form(plan_parts({.poses = {pose}}, width, 0).front().stored.form);
}

void bind_form(nb::module_& module) {
  nb::enum_<Family>(module, "Family")
      .value("quaternion", Family::kQuaternion)
      .value("rotvec", Family::kRotvec)
      .value("euler", Family::kEuler)
      .value("matrix", Family::kMatrix);
  nb::class_<RotationLimits>(module, "RotationLimits")
      .def_ro("half_turn", &RotationLimits::half_turn)
      .def_ro("largest_angle", &RotationLimits::largest_angle)
      .def_ro("lock", &RotationLimits::lock)
      .def_ro("parallel", &RotationLimits::parallel);
  nb::class_<Form>(module, "Form")
      .def("__init__", &create_form)
      .def_ro("width", &Form::width)
      .def_ro("family", &Form::family)
      .def_ro("is_odd", &Form::is_odd)
      .def_ro("is_extrinsic", &Form::is_extrinsic)
      .def_ro("is_transposed", &Form::is_transposed)
      .def_ro("degrees", &Form::degrees)
      .def_prop_ro("places", &places_of)
      .def_prop_ro(
          "axes",
          [](const Form& form) { return std::array{form.axis(0), form.axis(1), form.axis(2)}; })
      .def("limits", [](const Form& form, bool is_float64) {
        return is_float64 ? RotationLimits::of<double>(form) : RotationLimits::of<float>(form);
      });
}

}  // namespace

void bind_plan(nb::module_& module) {
  bind_form(module);
  nb::enum_<PoseFrame>(module, "PoseFrame")
      .value("body", PoseFrame::kBody)
      .value("world", PoseFrame::kWorld)
      .value("mixed", PoseFrame::kMixed)
      .value("absolute", PoseFrame::kAbsolute);
  nb::class_<Placement>(module, "Placement")
      .def_ro("column", &Placement::column)
      .def_ro("form", &Placement::form);
  nb::class_<Part>(module, "Part")
      .def_prop_ro("is_pose", &Part::is_pose)
      .def_prop_ro("is_angle", [](const Part& part) { return part.kind == Part::Kind::kAngle; })
      .def_ro("cosine", &Part::cosine)
      .def("period", &period_of)
      .def_prop_ro("reads_state", &Part::reads_state)
      .def_ro("frame", &Part::frame)
      .def_ro("stored", &Part::stored)
      .def_ro("model", &Part::model)
      .def_ro("state", &Part::state);
  module.def("plan_runs", &plan_runs);
}

}  // namespace stepform::python
