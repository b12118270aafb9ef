#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace stepform::python {

/// A path or a URL, as the system's bytes. In Python it is a `str`, or on the way in a `PathLike`.
struct Location : std::string {};

}  // namespace stepform::python

namespace nanobind::detail {

template <>
struct type_caster<stepform::python::Location> {
  NB_TYPE_CASTER(stepform::python::Location, const_name("str"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const object text = steal(PyOS_FSPath(source.ptr()));
    object encoded = text.is_valid() ? steal(PyUnicode_EncodeFSDefault(text.ptr())) : object();
    if (text.is_valid() && !encoded.is_valid()) {  // No path has such text, but a message may.
      PyErr_Clear();
      encoded = steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace"));
    }
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    value.assign(PyBytes_AS_STRING(encoded.ptr()), PyBytes_GET_SIZE(encoded.ptr()));
    return true;
  }

  static handle from_cpp(const std::string& own, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeFSDefaultAndSize(own.data(), static_cast<Py_ssize_t>(own.size()));
  }
};

}  // namespace nanobind::detail
