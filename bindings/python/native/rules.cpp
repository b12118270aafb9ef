#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/bound_episodes.hpp"
#include "bindings/python/native/module.hpp"
#include "host/rules/misfits.hpp"

namespace stepform::python {

void bind_rules(nb::module_& module) {
  using host::Extremes;
  using host::Misfit;
  using Offsets = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  nb::enum_<Misfit::Kind>(module, "MisfitKind")
      .value("delta_already", Misfit::Kind::kDeltaAlready)
      .value("wrong_column", Misfit::Kind::kWrongColumn)
      .value("other_units", Misfit::Kind::kOtherUnits)
      .value("unrelated", Misfit::Kind::kUnrelated)
      .value("wraps", Misfit::Kind::kWraps)
      .value("quaternion_delta", Misfit::Kind::kQuaternionDelta)
      .value("degrees", Misfit::Kind::kDegrees)
      .value("radians", Misfit::Kind::kRadians)
      .value("not_unit", Misfit::Kind::kNotUnit)
      .value("quaternion", Misfit::Kind::kQuaternion)
      .value("lost_press", Misfit::Kind::kLostPress);
  nb::class_<Misfit>(module, "Misfit")
      .def_ro("kind", &Misfit::kind)
      .def_ro("dimension", &Misfit::dimension)
      .def_ro("is_in_state", &Misfit::is_in_state)
      .def_ro("other", &Misfit::other)
      .def_ro("value", &Misfit::value)
      .def_ro("first_sampled", &Misfit::from);
  module.attr("LEAST_STRETCH") = host::kLeastStretch;
  nb::class_<Extremes>(module, "Extremes")
      .def(nb::init<std::vector<double>, std::vector<double>, std::vector<double>>());
  module.def("find_extremes", [](nb::handle episodes, const Delta& delta, std::int64_t hold_window,
                                 bool has_other_steps) {
    return host::find_extremes(BoundEpisodes(episodes).view(), delta, hold_window, has_other_steps);
  });
  module.def("find_lost_press", [](nb::handle episodes, std::int64_t hold_window) {
    return host::find_lost_press(BoundEpisodes(episodes).view(), hold_window);
  });
  module.def("sample_rows", [](const Offsets& offsets, std::int64_t first, std::int64_t end,
                               std::int64_t width, std::int64_t hold_window) {
    return host::sample_rows({offsets.data(), offsets.size()}, first, end, width, hold_window);
  });
  module.def("find_misfits", [](nb::handle actions, nb::handle state, std::int64_t frames,
                                const Extremes& extremes, const Delta& delta) {
    return host::find_misfits({input(actions, "actions").view, input(state, "state").view}, frames,
                              extremes, delta);
  });
}

}  // namespace stepform::python
