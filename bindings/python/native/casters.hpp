#pragma once

// How the small values of options and layouts appear in Python, and what makes a class a value.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "host/layout/record.hpp"
#include "stepform/layout.hpp"

namespace stepform::python {

/// A `str` that may hold a path's bytes, which then are spelled out.
struct Text : std::string {};

// A role is its name, and a span a range. The other two are the package's dataclasses.
void from_object(nanobind::handle object, Text& text);
void from_object(nanobind::handle object, Role& role);
void from_object(nanobind::handle object, Span& span);
void from_object(nanobind::handle object, ColumnSpec& columns);
void from_object(nanobind::handle object, host::MixtureRecord& mixture);
nanobind::object to_object(const Text& text);
nanobind::object to_object(Role role);
nanobind::object to_object(Span span);
nanobind::object to_object(const ColumnSpec& columns);
nanobind::object to_object(const host::MixtureRecord& mixture);

/// One of the package's own classes, from a module such as "stepform._options".
nanobind::object package_class(const char* module, const char* name);

/// Gives a class the `repr` of a dataclass, and lets `dataclasses.replace` take it. `fields` are
/// its constructor's parameters, and each is a property.
void add_fields(nanobind::handle kind, const std::vector<const char*>& fields);

/// As `add_fields`. Those are then also what is compared, hashed and pickled.
void make_value(nanobind::handle kind, const std::vector<const char*>& fields);

/// From any mapping, or from pairs.
inline nanobind::dict as_dict(nanobind::handle items) {
  return nanobind::borrow<nanobind::dict>(nanobind::handle(&PyDict_Type)(items));
}

template <class T>
nanobind::tuple as_tuple(const std::vector<T>& items) {
  return nanobind::tuple(nanobind::cast(items, nanobind::rv_policy::copy));
}

/// A getter that gives a vector as a tuple, which cannot change.
template <class Owner, class T>
auto tuple_of(std::vector<T> Owner::* member) {
  return [member](const Owner& self) { return as_tuple(self.*member); };
}

/// A record that was read from a file or a pickle, with its mixture checked.
host::Record as_stored(host::Record record);

// Parts of `bind_recipe`.
void bind_options(nanobind::module_& module);
void bind_layout(nanobind::module_& module);

}  // namespace stepform::python

namespace nanobind::detail {

template <class T>
struct ConvertingCaster {
  NB_TYPE_CASTER(T, const_name("object"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept try {
    stepform::python::from_object(source, value);
    return true;
  } catch (const std::exception&) {
    return false;
  }

  static handle from_cpp(const T& own, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept
      try {
    return stepform::python::to_object(own).release();
  } catch (python_error& error) {
    error.restore();
    return {};
  } catch (const std::exception&) {
    return {};
  }
};

template <>
struct type_caster<stepform::python::Text> : ConvertingCaster<stepform::python::Text> {};
template <>
struct type_caster<stepform::Role> : ConvertingCaster<stepform::Role> {};
template <>
struct type_caster<stepform::Span> : ConvertingCaster<stepform::Span> {};
template <>
struct type_caster<stepform::ColumnSpec> : ConvertingCaster<stepform::ColumnSpec> {};
template <>
struct type_caster<stepform::host::MixtureRecord>
    : ConvertingCaster<stepform::host::MixtureRecord> {};

}  // namespace nanobind::detail
