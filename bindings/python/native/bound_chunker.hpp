#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "stepform/chunker.hpp"

namespace stepform::python {

/// The chunker inside a `_core.Chunker`. It keeps its episodes alive, so drop it with the GIL.
std::shared_ptr<const Chunker> chunker_in(nanobind::handle bound);

}  // namespace stepform::python
