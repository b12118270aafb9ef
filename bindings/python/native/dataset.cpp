// A dataset's rules: its memory, what its sources agree on, what a fit counts, and resuming.

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/bound_episodes.hpp"
#include "bindings/python/native/casters.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/shard_sizes.hpp"
#include "bindings/python/native/values.hpp"
#include "host/message.hpp"
#include "host/reader/agreement.hpp"
#include "host/reader/division.hpp"
#include "host/stats/counting.hpp"
#include "host/stats/resumed_run.hpp"

namespace stepform::python {
namespace {

using namespace nb::literals;
using host::Budget;
using host::Division;
using host::FrameCost;

void bind_budget(nb::module_& module) {
  module.def("available_memory", &host::available_memory);
  module.def("sample_size", [](const SizePairs& shards, std::size_t source, double share,
                               const FrameCost& cost) {
    const host::SampleSize size = host::sample_size(shard_sizes(shards), source, share, cost);
    return nb::make_tuple(size.frames, size.worth, size.stands_for);
  });
  nb::class_<FrameCost>(module, "FrameCost")
      .def(
          "__init__",
          [](FrameCost* self, std::int64_t values, bool is_prepared, std::optional<double> fps,
             const std::vector<std::optional<double>>& rates) {
            new (self) FrameCost{values, is_prepared, FrameCost::growth_of(fps, rates)};
          },
          "values"_a, "is_prepared"_a, "fps"_a.none(), "rates"_a)
      .def_prop_ro("held_bytes", &FrameCost::held_bytes);
  nb::class_<Budget>(module, "Budget")
      .def(nb::init<std::optional<std::string>, std::function<std::int64_t(int)>>(),
           "size"_a.none(), "free_memory"_a)
      .def("workspace", [](const Budget& self, int device, std::int64_t sources) {
        return self.workspace(Device{device}, sources);
      });
}

std::vector<std::int64_t> cut_episodes_op(nb::handle offsets, std::int64_t most_frames) {
  const Operand given = input(offsets, "offsets");
  const View& view = given.view;
  if (view.dtype != DType::kInt64 || !view.is_dense() || view.device.is_cuda())
    host::fail("offsets must be a dense int64 array on the host");
  return host::cut_episodes(
      {static_cast<const std::int64_t*>(view.data), static_cast<std::size_t>(view.size())},
      most_frames);
}

void bind_division(nb::module_& module) {
  nb::class_<Division>(module, "Division")
      .def(
          "__init__",
          [](Division* self, const Budget& budget, int device, bool is_resumable,
             std::optional<std::int64_t> shared_in) {
            new (self) Division(budget, Device{device}, is_resumable, shared_in);
          },
          "budget"_a, "device"_a, "is_resumable"_a = false, "shared_in"_a.none() = nb::none())
      .def_prop_rw(
          "device", [](const Division& self) { return self.device().cuda_index; },
          [](Division& self, int device) { self.set_device(Device{device}); })
      .def_prop_ro("landing", [](const Division& self) { return self.landing().cuda_index; })
      .def("room", &Division::room)
      .def("hold", &Division::hold)
      .def("stream", &Division::stream)
      .def("streamed_shard", &Division::streamed_shard)
      .def("held_shard",
           [](const Division& self, std::int64_t frames, std::int64_t values, int device) {
             return self.held_shard(frames, values, Device{device});
           });
  module.def("cut_episodes", &cut_episodes_op);
  module.def("spill_problem", &host::spill_problem);
  module.def("refuse_too_large", &host::refuse_too_large, "corpora"_a, "frames"_a.none(), "cost"_a,
             "free"_a.none());
}

void bind_agreement(nb::module_& module) {
  using host::Agreement;
  using host::SourceFacts;
  using Facts = std::tuple<std::string, std::optional<Layout>, decltype(SourceFacts::widths),
                           decltype(SourceFacts::functions)>;
  nb::class_<Agreement>(module, "Agreement")
      .def("__init__",
           [](Agreement* self, const std::vector<Facts>& given) {
             std::vector<SourceFacts> sources;
             sources.reserve(given.size());
             for (const auto& [name, layout, widths, functions] : given)
               sources.push_back({name, layout, widths, functions});
             new (self) Agreement(sources);
           })
      .def("options", &Agreement::options)
      .def_prop_ro("schema", [](const Agreement& self) { return self.schema; })
      .def_prop_ro("columns", tuple_of(&Agreement::columns))
      .def_ro("functions", &Agreement::functions)
      .def_ro("is_prepared", &Agreement::is_prepared);
  module.def("conform_episodes", &host::conform_episodes, "layout"_a, "is_prepared"_a, "name"_a,
             "like"_a.none(), "like_name"_a, "options"_a);
}

void bind_counting(nb::module_& module) {
  module.def("named_layout", &host::named_layout);
  module.def("joints_to_refit", &host::joints_to_refit, "earlier"_a.none(), "options"_a);
  module.def("pooled_rows", [](nb::handle episodes, Role role,
                               const std::vector<std::vector<std::int64_t>>& rows,
                               const RecipeOptions& chunk) {
    const Episodes pooled = host::pooled_rows(BoundEpisodes(episodes).view(), role, rows, chunk);
    return nb::make_tuple(to_python(pooled.actions),
                          pooled.state ? to_python(*pooled.state) : nb::none(),
                          to_python(pooled.offsets));
  });
}

}  // namespace

void bind_dataset(nb::module_& module) {
  bind_budget(module);
  bind_division(module);
  bind_agreement(module);
  bind_counting(module);
  module.def("side_columns", [](const host::ByName<host::ByName<host::ColumnVerdict>>& places) {
    const host::SideColumns columns = host::side_columns(places);
    return std::pair(columns.kept, columns.left_out);
  });
  module.def(
      "source_rates",
      [](nb::handle source_fps, std::size_t sources) {
        return host::source_rates(to_value(source_fps), sources);
      },
      "source_fps"_a.none(), "sources"_a);
  module.def("run_changes", [](nb::handle stored, nb::handle run) {
    return host::run_changes(to_value(stored), to_value(run));
  });
}

}  // namespace stepform::python
