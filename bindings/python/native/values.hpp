#pragma once

// Python's plain values as a `Value`, and back.

#include <nanobind/nanobind.h>

#include "stepform/norm_stats.hpp"
#include "stepform/value.hpp"

namespace stepform::python {

/// Arrays, tensors and any iterable become lists, except that a float64 NumPy array under a
/// statistic's name stays an array. Errors call it `name`.
Value to_value(nanobind::handle object, const char* name = "the value");

/// For another tool's JSON, of which little is needed. It refuses nothing: what a `Value` cannot
/// hold becomes a null. A statistic's rows of floats become an array.
Value json_value(nanobind::handle object, int depth = 0);

/// A `str` as UTF-8, with the bytes of a path that are no text spelled out.
std::string text_of(nanobind::handle text);

/// Lists become tuples if `frozen`, so that the result can be hashed. Arrays become nested lists.
nanobind::object to_python(const Value& value, bool frozen);

/// From a dict of float64 arrays.
NormStats to_norm_stats(const nanobind::dict& fields);

}  // namespace stepform::python
