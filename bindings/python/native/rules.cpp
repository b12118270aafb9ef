#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cmath>

#include "bindings/python/native/bound_episodes.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/values.hpp"
#include "host/rules/audit.hpp"
#include "host/rules/misfits.hpp"
#include "host/rules/probe.hpp"
#include "host/rules/rare_ranges.hpp"
#include "host/rules/units.hpp"
#include "stepform/error.hpp"
#include "stepform/inspect.hpp"
#include "stepform/rules.hpp"

namespace stepform::python {
namespace {

using Labels = std::vector<std::string>;

Role ruled_role(std::string_view name) { return name == "state" ? Role::kState : Role::kActions; }

/// A `stepform.Episodes`, with the numbers of its episodes and datasets among the `names`.
class Named {
 public:
  Named(nb::handle episodes, DataNames given) : names(std::move(given)), episodes_(episodes) {
    const auto numbers = [&](const char* name) -> const std::int64_t* {
      const nb::object object = episodes.attr(name);
      if (object.is_none()) return nullptr;
      const View& own = numbers_.emplace_back(input(object, name)).view;
      if (own.dtype != DType::kInt64 || !own.is_dense() || own.device.is_cuda() ||
          own.size() + 1 != view().offsets.size()) {
        throw ArgumentError(std::string(name) + " must have an int64 for each episode");
      }
      return static_cast<const std::int64_t*>(own.data);
    };
    names.episode_index = numbers("episode_index");
    names.dataset_index = numbers("dataset_index");
  }

  EpisodesView view() const { return episodes_.view(); }

  /// Calls `rule(view, context)` while other threads run.
  template <class Rule>
  auto judge(const Rule& rule) const {
    const Context context = episodes_.context();
    const nb::gil_scoped_release released;
    return rule(view(), context);
  }

  DataNames names;

 private:
  BoundEpisodes episodes_;
  std::vector<Operand> numbers_;
};

void check_data_op(nb::handle episodes, const RecipeOptions& options, const DataNames& names,
                   const nb::dict& by_role) {
  std::optional<Statistics> exact;
  if (by_role.contains("actions")) exact.emplace(to_norm_stats(by_role["actions"]));
  if (by_role.contains("state")) exact.value().state = to_norm_stats(by_role["state"]);
  const Named data(episodes, names);
  data.judge([&](const EpisodesView& view, const Context& context) {
    check_data(view, options, data.names, exact ? &*exact : nullptr, context);
  });
}

void check_state_op(nb::handle episodes, const RecipeOptions& options, const DataNames& names,
                    const nb::dict& fields, const Normalizer& normalizer) {
  const NormStats stats = to_norm_stats(fields);
  const Named data(episodes, names);
  data.judge([&](const EpisodesView& view, const Context& context) {
    check_state(view, options, stats, normalizer, data.names, context);
  });
}

void check_units_op(nb::handle episodes, const RecipeOptions& options, const DataNames& names,
                    const host::Magnitudes& like, const std::string& like_name) {
  const Named data(episodes, names);
  data.judge([&](const EpisodesView& view, const Context& context) {
    host::check_units(view, options, data.names, like, like_name, context);
  });
}

/// Only the fields that may have changed.
nb::dict rare_ranges_op(const nb::dict& fields, const RecipeOptions& options, std::string_view role,
                        const Delta& parts) {
  const NormStats exact = to_norm_stats(fields);
  nb::dict changed;
  for (const auto& [name, field] :
       with_rare_ranges(exact, options.track(ruled_role(role)), parts)) {
    if (field.memory() != exact.at(name).memory()) changed[name.c_str()] = to_python(field);
  }
  return changed;
}

nb::dict audit_op(const nb::dict& stored, const nb::dict& exact, const RecipeOptions& view,
                  bool judges_all, double tolerance, nb::handle values) {
  const nb::object selection = values.attr("selection");
  const Role role = ruled_role(attribute_text(selection, "role"));
  const auto chunk = nb::cast<RecipeOptions>(selection.attr("chunk").attr("native"));
  const auto share_between = [&](const Array& bounds) {
    const nb::object shares = values.attr("share_between")(*to_python(bounds));
    return nb::cast<std::vector<double>>(shares.attr("ravel")().attr("tolist")());
  };
  const host::Audit found =
      host::audit({to_norm_stats(stored), to_norm_stats(exact), role, view, chunk.parts(role),
                   nb::cast<std::int64_t>(values.attr("width")),
                   nb::cast<std::vector<std::int64_t>>(nb::list(values.attr("places"))), judges_all,
                   tolerance, share_between});
  nb::list dimensions;
  for (const host::Audit::Dimension& own : found.dimensions) {
    dimensions.append(nb::make_tuple(own.stored, own.exact, own.outside, own.no_spread_cells,
                                     own.largest_normalized, own.problems));
  }
  nb::dict result;
  result["mode"] = std::array{"mean_std", "quantile", "min_max"}.at(static_cast<int>(found.mode));
  result["per_timestamp"] = found.per_timestamp;
  result["problems"] = found.problems;
  result["dimensions"] = dimensions;
  result["table"] = nb::none();
  if (found.normalizer) {
    result["table"] = to_python(found.normalizer->table(
        Direction::kNormalize, true, std::ssize(found.dimensions), DType::kFloat64));
  }
  return result;
}

nb::list plain_dimensions(const std::vector<Inspection::Dimension>& dimensions) {
  const auto number = [](double x, bool is_there) { return is_there ? nb::cast(x) : nb::none(); };
  nb::list plain;
  for (const Inspection::Dimension& own : dimensions) {
    nb::dict fields;
    fields["min"] = number(own.min, !std::isnan(own.min));
    fields["max"] = number(own.max, !std::isnan(own.max));
    fields["period"] = number(own.period, own.period > 0);
    fields["begins_quaternion"] = own.begins_quaternion;
    fields["notes"] = to_string(own);
    fields["follows"] = nb::none();
    if (const auto& follows = own.follows) {
      nb::dict relation;
      relation["state"] = follows->column;
      relation["kind"] =
          std::array{"position", "other_units", "motion"}.at(static_cast<int>(follows->kind));
      relation["lag"] = follows->lag;
      relation["factor"] = follows->factor;
      fields["follows"] = relation;
    }
    plain.append(fields);
  }
  return plain;
}

nb::dict finish_inspection(Inspector& inspector, std::optional<double> fps) {
  const Inspection found = inspector.finish(fps);
  const auto array = [](const std::vector<std::int64_t>& values) {
    return to_python(copy_to({values.data(), {std::ssize(values)}}, Device::cpu()));
  };
  nb::list marked;
  for (const Inspection::Marked& own : found.marked) {
    marked.append(
        nb::make_tuple(own.dataset, own.episode, own.reasons, own.dimensions, own.has_only_gaps));
  }
  nb::dict result;
  result["actions"] = plain_dimensions(found.actions);
  result["state"] = plain_dimensions(found.state);
  result["episodes"] = array(found.episodes);
  result["lengths"] = array(found.lengths);
  result["idle_frames"] = found.idle_frames;
  result["marked"] = marked;
  result["advice"] = to_python(found.advice.to_value(), true);
  return result;
}

void bind_probe(nb::module_& module) {
  using Flat = nb::ndarray<const double, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  module.attr("ONLY_SETTINGS") = host::kOnlySettings;
  module.def("made_up_episodes",
             [](std::int64_t columns) { return to_python(host::made_up_episodes(columns)); });
  module.def("summary_of", [](const Flat& x) { return host::summary_of({x.data(), x.size()}); });
  module.def("means_of", [](const std::vector<std::vector<Flat>>& runs) {
    std::vector<std::vector<std::span<const double>>> spans(runs.size());
    for (std::size_t run = 0; run < runs.size(); ++run) {
      for (const Flat& x : runs[run]) spans[run].emplace_back(x.data(), x.size());
    }
    return host::means_of(spans);
  });
  module.def("give_the_same", [](const std::vector<double>& a, const std::vector<double>& b) {
    return host::give_the_same(a, b);
  });
}

}  // namespace

void bind_rules(nb::module_& module) {
  bind_probe(module);
  module.attr("LEAST_STRETCH") = host::kLeastStretch;
  module.attr("NO_SPREAD") = host::kNoSpread;
  nb::class_<DataNames>(module, "DataNames")
      .def("__init__",
           [](DataNames* self, Labels actions, Labels state, std::string place, bool as_flags) {
             new (self) DataNames{.actions = std::move(actions),
                                  .state = std::move(state),
                                  .place = std::move(place),
                                  .as_flags = as_flags};
           });
  module.def("check_data", &check_data_op);
  module.def("check_state", &check_state_op);
  module.def("check_units", &check_units_op);
  module.def("magnitudes_in",
             [](const nb::dict& fields, const RecipeOptions& options, std::string_view role) {
               return host::magnitudes_in(to_norm_stats(fields), options, ruled_role(role));
             });
  module.def("magnitudes_of", [](nb::handle episodes) {
    const Named data(episodes, {});
    return data.judge([&](const EpisodesView& view, const Context& context) {
      return host::magnitudes_of(view, data.names, context);
    });
  });
  module.def("misfit_dimensions", [](nb::handle episodes, const RecipeOptions& options) {
    return Named(episodes, {}).judge([&](const EpisodesView& view, const Context& context) {
      return misfit_dimensions(view, options, context);
    });
  });
  module.def("rare_ranges", &rare_ranges_op);
  module.def("missed_dimensions",
             [](const nb::dict& fields, const RecipeOptions& options, std::string_view role) {
               return missed_dimensions(to_norm_stats(fields), options, ruled_role(role));
             });
  module.def("audit", &audit_op);
  nb::class_<Inspector>(module, "Inspector")
      .def("__init__",
           [](Inspector* self, std::array<std::int64_t, 2> widths, DataNames names,
              std::vector<std::int64_t> namesakes, std::vector<std::int64_t> deltas) {
             new (self) Inspector(widths[0], widths[1],
                                  {std::move(names), std::move(namesakes), std::move(deltas)});
           })
      .def("add",
           [](Inspector& inspector, nb::handle episodes) {
             const Named data(episodes, {});
             data.judge([&](const EpisodesView& view, const Context& /*context*/) {
               inspector.add(view, data.names.episode_index, data.names.dataset_index);
             });
           })
      .def("finish", &finish_inspection, nb::arg().none());
}

}  // namespace stepform::python
