#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include "bindings/python/native/casters.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/named_episodes.hpp"
#include "bindings/python/native/values.hpp"
#include "host/recipe/derived.hpp"
#include "host/rules/fitted.hpp"
#include "host/rules/probe.hpp"
#include "host/rules/rules.hpp"

namespace stepform::python {
namespace {

/// The options, with any statistics by role and the record of how those were made.
Recipe judged_recipe(const RecipeOptions& options, const nb::dict& by_role,
                     const host::Record* made) {
  Recipe recipe{.options = options, .frames = made == nullptr ? 0 : made->frames};
  for (const Role role : host::kRoles) {
    if (made == nullptr || !by_role.contains(host::name_of(role))) continue;
    FittedTrack& track = role == Role::kActions ? recipe.actions : recipe.state;
    track = {made->widths.at(role),
             {},
             to_norm_stats(by_role[host::name_of(role)]),
             made->options.track(role)};
  }
  return recipe;
}

void check_units_op(nb::handle episodes, const RecipeOptions& options, const nb::dict& by_role) {
  NamedEpisodes data(episodes);
  const EpisodesView& view = data.view;
  const host::Widths widths =
      host::model_widths(options, view.actions.shape[-1], view.state ? view.state->shape[-1] : 0);
  const host::Record made{.options = options, .layout = {}, .widths = widths};
  const Recipe recipe = judged_recipe(options, by_role, &made);
  data.released(
      [&](const Context& context) { host::check_units(view, recipe, data.names, context); });
}

void apply_rules(nb::handle episodes, const Recipe& recipe, const Text& recipe_name,
                 const Layout& layout, const Text& place, std::optional<host::Magnitudes> first,
                 const nb::dict& exact, bool needs_finite, bool is_shard) {
  host::Rules rules{recipe, recipe_name, std::move(first), {}, needs_finite, is_shard};
  if (exact.contains("actions")) rules.exact.emplace(to_norm_stats(exact["actions"]));
  if (exact.contains("state")) rules.exact.value().state = to_norm_stats(exact["state"]);
  NamedEpisodes data(episodes);
  data.names.actions = layout.labels(Role::kActions, data.view.actions.shape[-1]);
  if (data.view.state) data.names.state = layout.labels(Role::kState, data.view.state->shape[-1]);
  data.names.place = place;
  data.released(
      [&](const Context& context) { host::apply(rules, data.view, data.names, context); });
}

/// Only the fields that may have changed.
nb::dict rare_ranges_op(const nb::dict& fields, const RecipeOptions& options, Role role,
                        const RecipeOptions& chunk) {
  const NormStats exact = to_norm_stats(fields);
  nb::dict changed;
  for (const auto& [name, field] :
       with_rare_ranges(exact, options.track(role), chunk.parts(role))) {
    if (field.memory() != exact.at(name).memory()) changed[name.c_str()] = to_python(field);
  }
  return changed;
}

host::Probed probe_op(const nb::callable& function, std::array<std::int64_t, 2> widths,
                      const std::vector<double>& settings) {
  using Dense = nb::ndarray<const double, nb::c_contig, nb::device::cpu>;
  const auto run = [&](const Array& actions, const std::optional<Array>& state) {
    const nb::object result = function(to_python(actions), state ? to_python(*state) : nb::none());
    std::vector<host::GivenArray> given;
    for (const Dense& own : nb::cast<std::vector<Dense>>(result))
      given.push_back(
          {static_cast<std::int64_t>(own.shape(0)), {own.data(), own.data() + own.size()}});
    return given;
  };
  return host::probe(run, widths[0], widths[1], settings);
}

void bind_probe(nb::module_& module) {
  module.def("probe", [](const nb::callable& function, std::array<std::int64_t, 2> widths,
                         const std::vector<double>& settings) {
    const host::Probed found = probe_op(function, widths, settings);
    return std::tuple(as_tuple(found.outputs), found.changes_values, found.changes_rate);
  });
  module.def("common_outputs", [](const std::vector<std::vector<double>>& each) {
    return as_tuple(host::common_outputs(each));
  });
  module.def("other_functions", &host::other_functions);
}

}  // namespace

void bind_rules(nb::module_& module) {
  using namespace nb::literals;
  bind_probe(module);
  bind_reports(module);
  module.def("judged_recipe", &judged_recipe, "options"_a, "stats"_a, "made"_a.none());
  module.def("apply_rules", &apply_rules, "episodes"_a, "recipe"_a, "recipe_name"_a, "layout"_a,
             "place"_a, "first"_a.none(), "exact"_a, "needs_finite"_a, "is_shard"_a);
  module.def("check_units", &check_units_op);
  module.def("judges_values", &host::judges_values);
  module.def("check_chunk_size", &host::check_chunk_size);
  module.def("check_columns", [](const Layout& layout, const RecipeOptions& options,
                                 const Text& name) { host::check_columns(layout, options, name); });
  module.def("check_for_serving",
             [](const Recipe& recipe, const Text& name) { host::check_for_serving(recipe, name); });
  module.def("check_fit", [](const nb::dict& fields, const RecipeOptions& options, Role role) {
    host::check_fit(to_norm_stats(fields), options, role);
  });
  module.def("magnitudes_of", [](nb::handle episodes) {
    const NamedEpisodes data(episodes);
    return data.released([&](const Context& context) {
      return host::magnitudes_of(data.view, data.names, context);
    });
  });
  module.def("misfit_dimensions", [](nb::handle episodes, const RecipeOptions& options) {
    const NamedEpisodes data(episodes);
    return data.released(
        [&](const Context& context) { return misfit_dimensions(data.view, options, context); });
  });
  module.def("rare_ranges", &rare_ranges_op);
  module.def("missed_dimensions",
             [](const nb::dict& fields, const RecipeOptions& options, Role role) {
               return missed_dimensions(to_norm_stats(fields), options, role);
             });
}

}  // namespace stepform::python
