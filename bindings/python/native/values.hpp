#pragma once

// Python's plain values as a `Value`, and back.

#include <nanobind/nanobind.h>

#include "stepform/norm_stats.hpp"
#include "stepform/value.hpp"

namespace stepform::python {

/// Arrays, tensors and any iterable become lists, except that a float64 NumPy array under a
/// statistic's name stays an array.
Value to_value(nanobind::handle object);

/// Lists become tuples if `frozen`, so that the result can be hashed. Arrays become nested lists.
nanobind::object to_python(const Value& value, bool frozen);

/// From a dict of float64 arrays.
NormStats to_norm_stats(const nanobind::dict& fields);

}  // namespace stepform::python
