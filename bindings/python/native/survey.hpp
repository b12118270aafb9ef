#pragma once

#include <nanobind/nanobind.h>

namespace stepform::python {

/// The part of `bind_reader` that plans a reading.
void bind_survey(nanobind::module_& module);

}  // namespace stepform::python
