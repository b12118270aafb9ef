// A dataset's layout, its metadata and the record of a fit, as frozen values.

#include "bindings/python/native/casters.hpp"
#include "bindings/python/native/values.hpp"
#include "host/layout/groups.hpp"
#include "host/layout/joints.hpp"
#include "host/layout/picks.hpp"
#include "host/layout/pool.hpp"
#include "host/recipe/fields.hpp"

namespace stepform::python {

namespace nb = nanobind;

namespace {

using namespace nb::literals;

void bind_columns(nb::module_& module) {
  nb::class_<Feature> feature(module, "Feature", "A column as meta/info.json declares it.");
  feature
      .def("__init__",
           [](Feature* self, std::string dtype, const nb::tuple& shape) {
             new (self) Feature{std::move(dtype), std::get<Value::List>(json_value(shape).held)};
           })
      .def_ro("dtype", &Feature::dtype)
      .def_prop_ro("shape", [](const Feature& self) { return to_python({self.shape}, true); });
  make_value(feature, {"dtype", "shape"});

  nb::class_<Column> column(module, "Column", "A column, with the shape of one row.");
  column
      .def(nb::init<Text, std::vector<std::int64_t>, std::vector<std::string>,
                    std::optional<Feature>>(),
           "name"_a, "shape"_a, "dimension_names"_a = nb::tuple(), "feature"_a = nb::none())
      .def_ro("name", &Column::name)
      .def_prop_ro("shape", tuple_of(&Column::shape))
      .def_prop_ro("dimension_names", tuple_of(&Column::dimension_names))
      .def_ro("feature", &Column::feature)
      .def_prop_ro("width", &Column::width);
  make_value(column, {"name", "shape", "dimension_names", "feature"});

  nb::class_<Group> group(module, "Group", "A group of joints, from meta/modality.json.");
  group.def(nb::init<Role, std::string, std::string, std::int64_t, std::int64_t, bool, bool>())
      .def_ro("role", &Group::role)
      .def_ro("name", &Group::name)
      .def_ro("column", &Group::column)
      .def_ro("start", &Group::start)
      .def_ro("end", &Group::end)
      .def_ro("is_pose", &Group::is_pose)
      .def_ro("is_absolute", &Group::is_absolute);
  make_value(group, {"role", "name", "column", "start", "end", "is_pose", "is_absolute"});
}

void create_layout(Layout* self, std::vector<Column> actions, std::vector<Column> state,
                   const std::vector<Text>& available, std::vector<Group> groups,
                   const Text& groups_problem, nb::handle fps, const nb::sequence& pooled_fps,
                   bool fps_is_measured) {
  const nb::object first_rate = nb::len(pooled_fps) > 0 ? pooled_fps[0] : nb::borrow(fps);
  const auto rate = nb::cast<std::optional<double>>(fps);
  auto pooled = nb::cast<std::vector<double>>(pooled_fps);
  new (self) Layout{std::move(actions), std::move(state), {available.begin(), available.end()},
                    std::move(groups),  groups_problem,   rate,
                    std::move(pooled),  fps_is_measured,  nb::isinstance<nb::int_>(first_rate)};
}

nb::object declared_rates(const Layout& layout, const std::vector<double>& rates) {
  Value::List declared;
  for (const double rate : rates) declared.push_back(host::declared_rate(layout, rate));
  return to_python({std::move(declared)}, true);
}

/// Python has None for a dimension without a name.
std::vector<std::optional<std::string>> names_or_none(const std::vector<std::string>& names) {
  std::vector<std::optional<std::string>> each(names.size());
  for (std::size_t d = 0; d < names.size(); ++d) {
    if (!names[d].empty()) each[d] = names[d];
  }
  return each;
}

/// As pickles of statistics hold them: the names, and a dict each of the groups and the columns.
nb::tuple plain_joints(const Layout& layout, Role role) {
  const host::Joints joints = host::joints_in(layout, role);
  return nb::make_tuple(names_or_none(joints.names), as_dict(nb::cast(joints.groups)),
                        as_dict(nb::cast(joints.columns)));
}

void check_plain_order(const Layout& layout, Role role, const nb::tuple& plain,
                       const std::vector<std::string>& accept) {
  const auto spans = [](const nb::dict& own) { return nb::cast<host::NamedSpans>(own.items()); };
  host::Joints joints{{}, spans(plain[1]), spans(plain[2])};
  for (const auto& name : nb::cast<std::vector<std::optional<std::string>>>(plain[0])) {
    joints.names.push_back(name.value_or(""));
  }
  host::check_order(layout, role, joints, accept);
}

void bind_layout_class(nb::module_& module) {
  using Self = const Layout&;
  nb::class_<Layout> layout(module, "Layout", "What a dataset says of itself.");
  layout
      .def("__init__", &create_layout, "actions"_a = nb::tuple(), "state"_a = nb::tuple(),
           "available"_a = nb::tuple(), "groups"_a = nb::tuple(),
           "groups_problem"_a = Layout{}.groups_problem, "fps"_a = nb::none(),
           "pooled_fps"_a = nb::tuple(), "fps_is_measured"_a = false)
      .def_prop_ro("actions", tuple_of(&Layout::actions))
      .def_prop_ro("state", tuple_of(&Layout::state))
      .def_prop_ro("available", tuple_of(&Layout::available))
      .def_prop_ro("groups", tuple_of(&Layout::groups))
      .def_ro("groups_problem", &Layout::groups_problem)
      .def_prop_ro("fps",
                   [](Self self) {
                     return to_python(self.fps ? host::declared_rate(self, *self.fps) : Value{},
                                      true);
                   })
      .def_prop_ro("pooled_fps", [](Self self) { return declared_rates(self, self.pooled_fps); })
      .def_ro("fps_is_measured", &Layout::fps_is_measured)
      .def_prop_ro("rates", [](Self self) { return as_tuple(self.rates()); })
      .def("columns", [](Self self, Role role) { return as_tuple(self.columns(role)); })
      .def_prop_ro("names", &Layout::names)
      .def("width", &Layout::width)
      .def("column_spans", &Layout::column_spans)
      .def("declared_names",
           [](Self self, Role role) { return names_or_none(self.declared_names(role)); })
      .def("labels", &Layout::labels)
      .def("model_labels", &Layout::model_labels)
      .def("for_model", &Layout::for_model)
      .def("with_flags", &with_flags, "options"_a, "prepared"_a)
      .def("paired", &paired, "options"_a, "prepared"_a)
      .def("joints", &plain_joints)
      .def("check_order", &check_plain_order);
  make_value(layout, {"actions", "state", "available", "groups", "groups_problem", "fps",
                      "pooled_fps", "fps_is_measured"});

  module.def(
      "conformed",
      [](Self own, Self like, const RecipeOptions& options, const Text& name,
         const Text& like_name) {
        Reordered found = conformed(own, like, options, name, like_name);
        return std::pair(std::move(found.layout), std::move(found.orders));
      },
      "layout"_a, "like"_a, "options"_a, "name"_a, "like_name"_a = "the recipe");
  module.def("check_rates",
             [](Self own, Self like, const RecipeOptions& options, const Text& name,
                const Text& like_name) { check_rates(own, like, options, name, like_name); });
  module.def("merged", &merged);
}

void bind_metadata(nb::module_& module) {
  using host::Metadata;
  using host::Pool;
  module.def(
      "declared_column",
      [](nb::handle info, const Column& stored) {
        return declared_column(json_value(info), stored);
      },
      "info"_a.none(), "stored"_a);
  module.def("names_groups", &host::names_groups);
  module.def("can_be_counted_apart", &host::can_be_counted_apart);
  nb::class_<Metadata>(module, "Metadata")
      .def(
          "__init__",
          [](Metadata* self, const Text& name, nb::handle info, nb::handle modality,
             const Text& problem) {
            new (self) Metadata(name, json_value(info), json_value(modality), problem);
          },
          "name"_a, "info"_a.none(), "modality"_a.none(), "problem"_a = "")
      .def_prop_ro("fps", &Metadata::fps)
      .def_prop_ro("pictures", &Metadata::pictures)
      .def("check_frames", &Metadata::check_frames);
  nb::class_<Pool>(module, "Pool")
      .def(nb::init<std::vector<Metadata>, std::optional<double>>(), "datasets"_a,
           "source_fps"_a.none())
      .def_prop_ro("groups", [](const Pool& self) { return as_tuple(self.groups()); })
      .def("stored_columns", &Pool::stored_columns)
      .def("layout", [](const Pool& self, const Layout& stored, const RecipeOptions& options,
                        const Layout& like, const Text& like_name) {
        host::PooledLayout pooled = self.layout(stored, options, like, like_name);
        return std::pair(std::move(pooled.layout), std::move(pooled.orders));
      });
}

host::Record record_in(nb::handle plain) {
  return as_stored(host::Record::from_value(to_value(as_dict(plain))));
}

void bind_record(nb::module_& module) {
  using host::Record;
  const auto function_outputs = [](const Record& self) {
    nb::dict outputs;
    for (const auto& [name, own] : self.function_outputs) outputs[name.c_str()] = as_tuple(own);
    return outputs;
  };
  nb::class_<Record> record(module, "Record", "How statistics were made.");
  record
      .def(nb::init<RecipeOptions, Layout, host::Widths, std::int64_t, decltype(Record::functions),
                    std::string, std::optional<Text>, std::optional<host::MixtureRecord>, bool,
                    decltype(Record::function_outputs), bool, bool, std::int64_t>(),
           "options"_a, "layout"_a, "widths"_a, "frames"_a = 0, "functions"_a = nb::dict(),
           "format"_a = "openpi", "embodiment"_a = nb::none(), "mixture"_a = nb::none(),
           "is_of_frames"_a = false, "function_outputs"_a = nb::dict(),
           "prepare_changes_values"_a = false, "prepare_changes_rate"_a = false,
           "version"_a = Recipe::kVersion)
      .def_static("from_plain", &record_in)
      .def("to_plain", [](const Record& self) { return to_python(self.to_value(), false); })
      .def_ro("options", &Record::options)
      .def_ro("layout", &Record::layout)
      .def_ro("widths", &Record::widths)
      .def_ro("frames", &Record::frames)
      .def_ro("functions", &Record::functions)
      .def_ro("format", &Record::format)
      .def_ro("embodiment", &Record::embodiment)
      .def_ro("mixture", &Record::mixture)
      .def_ro("is_of_frames", &Record::is_of_frames)
      .def_prop_ro("function_outputs", function_outputs)
      .def_ro("prepare_changes_values", &Record::prepare_changes_values)
      .def_ro("prepare_changes_rate", &Record::prepare_changes_rate)
      .def_ro("version", &Record::version)
      .def_prop_ro("fps", &Record::fps)
      .def_prop_ro("model_layout",
                   [](const Record& self) { return self.layout.for_model(self.options); })
      .def("is_of_a_source", &Record::is_of_a_source)
      .def("names", [](const Record& self, Role role) {
        return to_python(host::write_unless_empty(self.names(role)), true);
      });
  make_value(record, {"options", "layout", "widths", "frames", "functions", "format", "embodiment",
                      "mixture", "is_of_frames", "function_outputs", "prepare_changes_values",
                      "prepare_changes_rate", "version"});
}

}  // namespace

host::Record as_stored(host::Record record) {
  if (record.mixture) {
    record.mixture = nb::cast<host::MixtureRecord>(nb::cast(*record.mixture).attr("checked")());
  }
  return record;
}

void bind_layout(nb::module_& module) {
  bind_columns(module);
  bind_layout_class(module);
  bind_metadata(module);
  bind_record(module);
}

}  // namespace stepform::python
