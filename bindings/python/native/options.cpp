// A recipe's options, as one frozen value with a property for each row of their table.

#include <nanobind/stl/set.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "bindings/python/native/casters.hpp"
#include "bindings/python/native/values.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "host/spelling.hpp"

namespace stepform::python {

namespace nb = nanobind;

namespace {

using namespace nb::literals;

const std::vector<OptionInfo>& option_rows() {
  static const std::vector<OptionInfo> rows = option_table();
  return rows;
}

const OptionInfo* option_row(std::string_view name) {
  const auto row = std::ranges::find(option_rows(), name, &OptionInfo::name);
  return row == option_rows().end() ? nullptr : &*row;
}

bool is_of_kind(const OptionInfo& row, std::string_view kind) { return row.kind == kind; }

bool is_of_state(const OptionInfo& row) { return std::string_view(row.name).starts_with("state"); }

/// With those of the `values` that are options. A FAST tokenizer goes in and out as an object,
/// since reading its files at each change would take milliseconds.
RecipeOptions with_values(RecipeOptions options, const nb::dict& values) {
  Value::Fields fields;
  for (const auto& [key, given] : values) {
    const OptionInfo* row = option_row(nb::cast<std::string_view>(key));
    if (row == nullptr) continue;
    TrackOptions& track = is_of_state(*row) ? options.state : options.actions;
    nb::object value = nb::borrow(given);
    if (!value.is_none() && is_of_kind(*row, "names")) {
      value = package_class("stepform._options", "ColumnSpec")(value).attr("actions");
    } else if (!value.is_none() && is_of_kind(*row, "tokenizer")) {
      // The package's two classes hold what the option is under these names.
      value = nb::getattr(value, "_native", nb::getattr(value, "convention", value));
      if (nb::isinstance<FastTokenizer>(value)) {
        track.tokens = nb::cast<FastTokenizer>(value);
        continue;
      }
    }
    fields.emplace_back(row->name, to_value(value, row->name));
  }
  return host::changed(std::move(options), {std::move(fields)});
}

/// The package's `Pose` and `Angle`, by column. A `state_at` that was left out stays so.
nb::tuple relative_objects(const Value& written, const Delta& parts) {
  nb::list items;
  for (const Value& item : *written.as<Value::List>()) {
    const std::int64_t at = *item.at("at").as<std::int64_t>();
    const auto leaves_it_out = [&](const auto& part) { return part.at == at && !part.state_at; };
    auto settings = nb::cast<nb::dict>(to_python(item, true));
    nb::del(settings["kind"]);
    if (std::ranges::any_of(parts.poses, leaves_it_out) ||
        std::ranges::any_of(parts.angles, leaves_it_out)) {
      nb::del(settings["state_at"]);
    }
    const char* kind = settings.contains("rotation") ? "Pose" : "Angle";
    items.append(package_class("stepform._options", kind)(**settings));
  }
  return nb::tuple(items);
}

/// With poses and angles as dicts, if it is to be `plain`.
nb::object option_object(const RecipeOptions& options, const OptionInfo& row, bool plain) {
  if (is_of_kind(row, "tokenizer")) {
    const auto& tokens = (is_of_state(row) ? options.state : options.actions).tokens;
    const auto* fast = tokens ? std::get_if<FastTokenizer>(&*tokens) : nullptr;
    if (fast != nullptr) return nb::cast(*fast, nb::rv_policy::copy);
  }
  const Value value = host::option_value(options, row.name);
  if (!is_of_kind(row, "relative")) return to_python(value, true);
  if (plain) return to_python(value, false);
  return relative_objects(value, is_of_state(row) ? options.state_relative : options.delta);
}

nb::dict option_values(const RecipeOptions& options) {
  nb::dict values;
  for (const OptionInfo& row : option_rows()) values[row.name] = option_object(options, row, false);
  return values;
}

/// Those of these `names`, or all.
nb::dict plain_options(const RecipeOptions& options, host::OptionNames names) {
  if (names.empty()) {
    for (const OptionInfo& row : option_rows()) names.emplace_back(row.name);
  }
  nb::dict values;
  for (const std::string& name : names) {
    if (option_row(name) == nullptr) throw nb::key_error(name.c_str());
    values[name.c_str()] = option_object(options, *option_row(name), true);
  }
  return values;
}

void create_options(RecipeOptions* self, nb::handle actions, nb::handle state,
                    const nb::kwargs& others) {
  nb::dict values;
  values["actions"] = actions;
  values["state"] = state;
  for (const auto& [key, value] : others) {
    const auto name = nb::cast<std::string_view>(key);
    if (option_row(name) == nullptr) host::fail<DTypeError>("there is no option '", name, "'");
    values[key] = value;
  }
  new (self) RecipeOptions(with_values({}, values));
}

template <class T>
T read_as(nb::handle object, const char* name) {
  T field{};
  host::read(to_value(object, name), name, field);
  return field;
}

RecipeOptions accepting(RecipeOptions options, nb::handle causes) {
  const auto more = read_as<std::vector<std::string>>(causes, "accept");
  options.accept.insert(options.accept.end(), more.begin(), more.end());
  return host::changed(std::move(options), {Value::Fields{}});
}

void bind_values(nb::class_<RecipeOptions>& options) {
  using Self = const RecipeOptions&;
  std::vector<const char*> names;
  for (const OptionInfo& row : option_rows()) {
    options.def_prop_ro(row.name, [&row](Self self) { return option_object(self, row, false); });
    names.push_back(row.name);
  }
  add_fields(options, names);
  options
      .def("__init__", &create_options, "actions"_a = nb::none(), "state"_a = nb::none(),
           "options"_a)
      .def_static("of", [](nb::handle values) { return with_values({}, as_dict(values)); })
      .def("__eq__", &host::are_equal, nb::is_operator())
      .def("__hash__", &host::hash_of)
      .def("__getstate__", &option_values)
      .def("__setstate__",
           [](RecipeOptions* self, const nb::dict& values) {
             new (self) RecipeOptions(with_values({}, values));
           })
      .def_prop_ro("values", &option_values)
      .def("to_plain", &plain_options, "names"_a = nb::tuple())
      .def("stored", [](Self self) {
        return to_python(Recipe{.options = self}.to_value().at("options"), false);
      });
}

void bind_changes(nb::class_<RecipeOptions>& options) {
  using Self = const RecipeOptions&;
  options
      .def("changed", [](Self self, const nb::kwargs& values) { return with_values(self, values); })
      .def("taking",
           [](Self self, Self other, nb::handle names) {
             return host::taking(self, other, read_as<host::OptionNames>(names, "names"));
           })
      .def("accepting", &accepting, "causes"_a.none())
      .def_prop_ro("chunk", &host::chunk_of)
      .def("with_chunk", &host::with_chunk)
      .def("counted", &host::counted)
      .def("single_frames", &host::single_frames)
      .def("unchunked", &host::unchunked)
      .def("with_pairs", &host::with_pairs)
      .def("track", &host::track_view)
      .def("of_dimensions", &host::of_dimensions)
      .def("differences", &RecipeOptions::differences);
}

void bind_chunk_facts(nb::class_<RecipeOptions>& options) {
  using Self = const RecipeOptions&;
  const auto steps = [](Self self) {
    const ChunkWindow& own = self.window;
    return nb::handle(&PyRange_Type)(own.first_step, own.first_step + own.horizon * own.stride,
                                     own.stride);
  };
  const auto summing = [](Self self) -> nb::object {
    const auto own = host::summing_of(self);
    return own ? nb::object(nb::make_tuple(own->dimensions, own->rows, own->hold_window))
               : nb::none();
  };
  options
      .def_prop_ro("columns",
                   [](Self self) { return ColumnSpec{self.actions.columns, self.state.columns}; })
      .def_prop_ro("steps", steps)
      .def_prop_ro("history", [](Self self) { return self.window.state_steps; })
      .def_prop_ro("changes_state", &host::changes_state)
      .def_prop_ro("changes_actions", &host::changes_actions)
      .def_prop_ro("needs_state", &host::needs_state)
      .def_prop_ro("summing", summing)
      .def_prop_ro("delta_names", tuple_of(&RecipeOptions::delta_names))
      .def_prop_ro("sincos_names", tuple_of(&RecipeOptions::sincos_names))
      .def_prop_ro("pairs", &host::pairs_of)
      .def("parts", &RecipeOptions::parts, nb::rv_policy::copy)
      .def_prop_ro("added_width", &host::added_width)
      .def("model_widths", &host::model_widths)
      .def("check_places", &host::check_places)
      .def("stored_widths", &host::stored_widths);
}

void bind_scaling_facts(nb::class_<RecipeOptions>& options) {
  using Self = const RecipeOptions&;
  const auto fields = [](Self self, nb::handle mode) {
    const auto both =
        host::scaling_fields(self.actions, read_as<std::optional<Scaling>>(mode, "mode"));
    return std::pair(both[0], both[1]);
  };
  const auto native_stats = [](Self self, std::vector<double> quantiles, std::int64_t workspace) {
    StatsOptions own = self.stats_options();
    own.quantiles = std::move(quantiles);
    own.workspace = workspace;
    return own;
  };
  options
      .def_prop_ro(
          "modes",
          [](Self self) { return to_python(host::write(host::modes_of(self.actions)), false); })
      .def_prop_ro("all_quantiles", &host::all_quantiles)
      .def("fields", fields, "mode"_a = nb::none())
      .def("native_stats", native_stats, "quantiles"_a = nb::tuple(), "workspace"_a = 0)
      .def("normalizer",
           [](Self self, Role role, const nb::dict& stats, std::int64_t width, bool own_fit) {
             return self.normalizer(role, to_norm_stats(stats), width, own_fit);
           });
}

void bind_spelling(nb::module_& module) {
  module.def("spell_as_flags", &host::spell_as_flags);
  module.def("uses_flags", &host::uses_flags);
  module.def("option", &host::option, "name"_a, "keyword"_a = "");
  module.def(
      "setting",
      [](const char* name, nb::handle value) { return host::setting(name, to_value(value, name)); },
      "name"_a, "value"_a.none());
  module.def(
      "flag_words",
      [](const char* name, nb::handle value) {
        return host::flag_words(name, to_value(value, name));
      },
      "name"_a, "value"_a.none());
  module.def(
      "escaped", [](nb::handle text) { return host::escaped(text_of(nb::str(text))); },
      "text"_a.none());
  module.def("refuse",
             [](std::string_view cause, const Text& problem, const nb::iterable& accepted) {
               refuse(cause, problem, nb::cast<std::vector<std::string>>(nb::list(accepted)));
             });
}

}  // namespace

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
  bind_spelling(module);
  nb::class_<RecipeOptions> options(module, "Options", "A recipe's options, checked and frozen.");
  bind_values(options);
  bind_changes(options);
  bind_chunk_facts(options);
  bind_scaling_facts(options);
}

}  // namespace stepform::python
