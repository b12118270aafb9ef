// What the jobs give: the reports of check and inspect, chunk files, and the correlation.

#include <nanobind/stl/tuple.h>

#include "bindings/python/native/casters.hpp"
#include "bindings/python/native/named_episodes.hpp"
#include "bindings/python/native/values.hpp"
#include "host/inspect/report.hpp"
#include "host/inspect/sketch.hpp"
#include "host/jobs/check_plan.hpp"
#include "host/jobs/chunk_files.hpp"
#include "host/jobs/correlation.hpp"
#include "host/rules/check.hpp"

namespace stepform::python {
namespace {

std::vector<std::string> plain_texts(const std::vector<Text>& texts) {
  return {texts.begin(), texts.end()};
}

void add_to_check(host::Check& check, Role role, const formats::Part& part, const nb::dict& exact,
                  const RecipeOptions& chunk, const nb::callable& shares,
                  const std::vector<std::string>& names) {
  const auto share_between = [&](const Array& low, const Array& high) {
    return nb::cast<std::vector<double>>(shares(to_python(low), to_python(high)));
  };
  check.add({role, part.key, part.stats, to_norm_stats(exact), part.rows, !part.counts_frames,
             chunk, share_between},
            names);
}

void bind_check(nb::module_& module) {
  using host::Check;
  using Part = Check::Part;
  module.def("audited_parts", &host::audited_parts);
  module.def("options_to_remake", [](const formats::Match& matched, const formats::Origin& origin,
                                     const std::vector<std::string>& given, std::int64_t width) {
    return to_python(host::options_to_remake(matched, origin, given, width), true);
  });
  nb::class_<Part>(module, "AuditedPart")
      .def_ro("title", &Part::title)
      .def_ro("scaling", &Part::scaling)
      .def_ro("names", &Part::names)
      .def_ro("misfits", &Part::misfits)
      .def_prop_ro("spread_name", [](const Part& self) { return self.audit.spread_name; })
      .def_prop_ro("spreads", [](const Part& self) { return to_python(self.audit.spreads); })
      .def_prop_ro("limit", [](const Part& self) { return self.audit.limit; })
      .def_prop_ro("histogram", [](const Part& self) {
        return self.audit.histogram ? to_python(*self.audit.histogram) : nb::none();
      });
  nb::class_<Check>(module, "Check")
      .def("__init__",
           [](Check* self, const RecipeOptions& options, const std::vector<Text>& differences,
              bool judges_all, double tolerance, bool draws) {
             new (self) Check(options, plain_texts(differences), judges_all, tolerance, draws);
           })
      .def("add", &add_to_check)
      .def("add_unscaled",
           [](Check& self, Role role, const Text& key) { self.add_unscaled(role, key); })
      .def("add_tokens",
           [](Check& self, double mean, std::int64_t most, std::vector<std::string> names,
              std::vector<double> rms, std::vector<double> largest) {
             self.add_tokens({mean, most, std::move(names), std::move(rms), std::move(largest)});
           })
      .def_prop_ro("fits", &Check::fits)
      .def_prop_ro("parts", &Check::parts, nb::rv_policy::copy)
      .def("fields",
           [](const Check& self, Role role) { return to_python(self.to_value(role), false); })
      .def("text", [](const Check& self, const Text& name) { return self.text(name); });
}

/// Gives a shard to an `Inspector` or a `Sketch`.
template <class Taker>
void add_shard(Taker& taker, nb::handle episodes) {
  const NamedEpisodes data(episodes);
  data.released([&](const Context& /*context*/) {
    taker.add(data.view, data.names.episode_index, data.names.dataset_index);
  });
}

/// The report's fields, and its text.
nb::tuple inspection_report(
    const Inspection& found, const Layout& layout, bool is_prepared, bool pools,
    const std::vector<double>& rates,
    const std::vector<std::tuple<std::int64_t, std::int64_t, Text>>& left_out) {
  const host::InspectedData data{
      layout, is_prepared, pools, rates, {left_out.begin(), left_out.end()}};
  return nb::make_tuple(to_python(host::report_fields(found, data), false),
                        host::report_text(found, data));
}

void bind_inspection(nb::module_& module) {
  using host::Sketch;
  nb::class_<Inspection>(module, "Inspection")
      .def_ro("advice", &Inspection::advice, nb::rv_policy::copy)
      .def("leaving_out",
           [](const Inspection& self) { return to_python(host::leaving_out(self), false); })
      .def("report", &inspection_report);
  module.def(
      "advice_text",
      [](const std::vector<Text>& problems, bool resamples, const std::optional<Text>& command) {
        return host::advice_text(plain_texts(problems), resamples, command);
      },
      nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<Inspector>(module, "Inspector")
      .def("__init__",
           [](Inspector* self, const Layout& layout, std::int64_t width, std::int64_t state_width) {
             new (self)
                 Inspector(width, state_width, host::inspect_options(layout, width, state_width));
           })
      .def("add", &add_shard<Inspector>)
      .def("finish", &Inspector::finish, nb::arg().none());
  nb::class_<Sketch>(module, "Sketch")
      .def(nb::init<const Inspection&, const Layout&>())
      .def("add", &add_shard<Sketch>)
      .def_ro("title", &Sketch::title)
      .def_ro("panels", &Sketch::panels)
      .def_ro("legend", &Sketch::legend)
      .def_prop_ro("traces", [](const Sketch& self) {
        nb::list traces;
        for (const auto& [mark, points] : self.traces)
          traces.append(nb::make_tuple(mark, to_python(points)));
        return traces;
      });
}

void bind_outputs(nb::module_& module) {
  module.attr("CHUNK_HEADER_BYTES") = host::kChunkHeaderBytes;
  module.def("chunk_header", [](const std::vector<std::int64_t>& shape, const std::string& dtype) {
    const std::string header = host::chunk_header(shape, dtype);
    return nb::bytes(header.data(), header.size());
  });
  module.def("is_chunk_file", [](const nb::bytes& header, std::int64_t size) {
    return host::is_chunk_file({header.c_str(), header.size()}, size);
  });
  module.def("check_cells", &host::check_cells);
  module.def("correlated_width", &host::correlated_width);
  module.def("correlation_of", [](nb::handle products, nb::handle deviations,
                                  const RecipeOptions& options) {
    return to_python(host::correlation_of(input(products, "products").view,
                                          input(deviations, "deviations").view, options));
  });
}

}  // namespace

void bind_reports(nb::module_& module) {
  bind_outputs(module);
  bind_check(module);
  bind_inspection(module);
}

}  // namespace stepform::python
