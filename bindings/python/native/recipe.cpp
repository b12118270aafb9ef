#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/values.hpp"
#include "stepform/error.hpp"
#include "stepform/presets.hpp"
#include "stepform/recipe.hpp"

namespace stepform::python {
namespace {

Role role_named(std::string_view name) { return name == "state" ? Role::kState : Role::kActions; }

/// Options are made anew at every change, so a FAST tokenizer goes in and out as an object: reading
/// its files each time would take milliseconds.
template <class Body>
void for_each_tokenizer(RecipeOptions& options, const Body& body) {
  body("tokens", options.actions.tokens);
  body("state_tokens", options.state.tokens);
}

void create_options(RecipeOptions* self, const nb::dict& given) {
  nb::dict values;
  values.update(given);
  RecipeOptions objects;
  for_each_tokenizer(objects, [&](const char* name, std::optional<Tokenizer>& field) {
    if (!values.contains(name)) return;
    const nb::object wrapped = values[name];
    // The package's two classes hold what the option is under these names.
    const nb::object tokenizer =
        nb::getattr(wrapped, "_native", nb::getattr(wrapped, "convention", wrapped));
    if (nb::isinstance<FastTokenizer>(tokenizer)) field = nb::cast<FastTokenizer>(tokenizer);
    values[name] = field ? nb::none() : tokenizer;
  });
  new (self) RecipeOptions(RecipeOptions::from_value(to_value(values)));
  if (objects.actions.tokens) self->actions.tokens = objects.actions.tokens;
  if (objects.state.tokens) self->state.tokens = objects.state.tokens;
}

nb::dict option_values(RecipeOptions options) {
  nb::dict objects;
  for_each_tokenizer(options, [&](const char* name, std::optional<Tokenizer>& field) {
    if (!field || !std::holds_alternative<FastTokenizer>(*field)) return;
    objects[name] = nb::cast(std::get<FastTokenizer>(*field), nb::rv_policy::copy);
    field.reset();
  });
  auto values = nb::cast<nb::dict>(to_python(options.to_value(), true));
  values.update(objects);
  return values;
}

/// The options under which the actions would be scaled as this role's model dimensions are.
nb::object track_values(const RecipeOptions& options, std::string_view role) {
  RecipeOptions alike = options;
  alike.actions = options.track(role_named(role));
  alike.actions.columns = options.actions.columns;
  alike.actions.binary.reset();
  alike.actions.slots.clear();
  alike.state = {options.state.columns};
  alike.state_relative = {};
  alike.sincos_names.clear();
  return option_values(alike);
}

void bind_options(nb::module_& module) {
  nb::class_<OptionInfo>(module, "OptionInfo")
      .def_ro("name", &OptionInfo::name)
      .def_ro("group", &OptionInfo::group)
      .def_ro("kind", &OptionInfo::kind)
      .def_ro("usual", &OptionInfo::usual)
      .def_ro("meaning", &OptionInfo::meaning)
      .def_ro("choices", &OptionInfo::choices);
  module.def("option_table", &option_table);
  module.def("causes", [] {
    nb::dict claims;
    for (const Cause& cause : causes()) claims[cause.name] = cause.claim;
    return claims;
  });
  nb::class_<RecipeOptions>(module, "Options")
      .def("__init__", &create_options)
      .def("values", &option_values)
      .def("stored",
           [](const RecipeOptions& self) {
             return to_python(Recipe{.options = self}.to_value().at("options"), false);
           })
      .def("track", &track_values)
      .def("parts", [](const RecipeOptions& self,
                       std::string_view role) { return self.parts(role_named(role)); })
      .def("unscaled", [](const RecipeOptions& self, std::string_view role,
                          std::int64_t width) { return self.unscaled(role_named(role), width); })
      .def("scaled_as_stored",
           [](const RecipeOptions& self, std::string_view role, std::int64_t width) {
             return self.scaled_as_stored(role_named(role), width);
           })
      .def("differences", &RecipeOptions::differences)
      .def("normalizer", [](const RecipeOptions& self, std::string_view role,
                            const nb::dict& fields, std::int64_t width, bool own_fit) {
        return self.normalizer(role_named(role), to_norm_stats(fields), width, own_fit);
      });
}

}  // namespace

void bind_recipe(nb::module_& module) {
  bind_options(module);
  module.def("presets", [] {
    Value::Fields table;
    for (const Preset& row : presets()) {
      table.emplace_back(row.name, Value{Value::Fields{{"format", {row.format}},
                                                       {"options", {row.options}},
                                                       {"when_relative", {row.when_relative}},
                                                       {"source", {row.source}}}});
    }
    return to_python({std::move(table)}, true);
  });
  module.def("is_statistic", &is_statistic);
  module.def("statistics_checksum",
             [](nb::handle entries) { return statistics_checksum(to_value(entries)); });
  module.def("fit_checksum", [](nb::handle recipe) { return fit_checksum(to_value(recipe)); });
  module.attr("RECIPE_VERSION") = Recipe::kVersion;
  nb::class_<Recipe>(module, "Recipe")
      .def("__init__",
           [](Recipe* self, const nb::dict& fields) {
             new (self) Recipe(Recipe::from_value(to_value(fields)));
           })
      .def("fields", [](const Recipe& self) { return to_python(self.to_value(), false); })
      .def("normalizer", [](const Recipe& self, std::string_view role) {
        return self.normalizer(role_named(role));
      });
}

}  // namespace stepform::python
