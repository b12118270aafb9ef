#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/native/casters.hpp"
#include "bindings/python/native/module.hpp"
#include "bindings/python/native/operand.hpp"
#include "bindings/python/native/values.hpp"
#include "stepform/error.hpp"
#include "stepform/presets.hpp"
#include "stepform/recipe.hpp"

namespace stepform::python {

void bind_recipe(nb::module_& module) {
  bind_options(module);
  bind_layout(module);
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
  module.attr("RECIPE_VERSION") = Recipe::kVersion;
  nb::class_<Recipe>(module, "Recipe")
      .def("__init__",
           [](Recipe* self, const nb::dict& fields) {
             new (self) Recipe(Recipe::from_value(to_value(fields)));
           })
      .def("fields", [](const Recipe& self) { return to_python(self.to_value(), false); })
      .def("normalizer", &Recipe::normalizer);
}

}  // namespace stepform::python
