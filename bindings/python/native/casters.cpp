#include "bindings/python/native/casters.hpp"
#include "bindings/python/native/values.hpp"

namespace stepform::python {

namespace nb = nanobind;

namespace {

void make_dataclass(nb::handle kind, const std::vector<const char*>& fields, bool compares) {
  nb::dict annotations;
  for (const char* field : fields) annotations[field] = nb::handle(&PyBaseObject_Type);
  kind.attr("__annotations__") = annotations;
  nb::module_::import_("dataclasses")
      .attr("dataclass")(kind, nb::arg("init") = false, nb::arg("eq") = compares,
                         nb::arg("unsafe_hash") = compares);
}

}  // namespace

void from_object(nb::handle object, Text& text) { text.assign(text_of(nb::cast<nb::str>(object))); }

void from_object(nb::handle object, Role& role) {
  const auto name = nb::cast<std::string>(object);
  role = name == "state" ? Role::kState : Role::kActions;
  if (name != host::name_of(role)) throw nb::cast_error();
}

void from_object(nb::handle object, Span& span) {
  span = {nb::cast<std::int64_t>(object.attr("start")),
          nb::cast<std::int64_t>(object.attr("stop"))};
}

void from_object(nb::handle object, ColumnSpec& columns) {
  for (const Role role : host::kRoles) {
    columns.of(role) = nb::cast<decltype(columns.state)>(object.attr(host::name_of(role)));
  }
}

void from_object(nb::handle object, host::MixtureRecord& mixture) {
  const auto sources = nb::cast<std::vector<Text>>(object.attr("sources"));
  mixture = {{sources.begin(), sources.end()},
             nb::cast<std::vector<double>>(object.attr("weights")),
             nb::cast<std::vector<ColumnSpec>>(object.attr("columns"))};
}

nb::object to_object(const Text& text) { return nb::str(text.data(), text.size()); }

nb::object to_object(Role role) { return nb::str(host::name_of(role)); }

nb::object to_object(Span span) { return nb::handle(&PyRange_Type)(span.start, span.stop); }

nb::object to_object(const ColumnSpec& columns) {
  return package_class("stepform._options", "ColumnSpec")(columns.actions, columns.state);
}

nb::object to_object(const host::MixtureRecord& mixture) {
  return package_class("stepform._record", "MixtureRecord")(
      as_tuple(mixture.sources), as_tuple(mixture.weights), as_tuple(mixture.columns));
}

nb::object package_class(const char* module, const char* name) {
  return nb::module_::import_(module).attr(name);
}

void add_fields(nb::handle kind, const std::vector<const char*>& fields) {
  make_dataclass(kind, fields, false);
}

void make_value(nb::handle kind, const std::vector<const char*>& fields) {
  make_dataclass(kind, fields, true);
  const auto reduce = [fields](nb::handle self) {
    nb::list arguments;
    for (const char* field : fields) arguments.append(self.attr(field));
    return nb::make_tuple(self.type(), nb::tuple(arguments));
  };
  kind.attr("__reduce__") = nb::cpp_function(reduce, nb::is_method());
}

}  // namespace stepform::python
