#pragma once

// Recipes and normalizers as the custom ops take them, for the modules and for the calls that Torch
// records.

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

#include "stepform/normalizer.hpp"

namespace stepform::python {

/// How many of the `given` columns of a model's output `unnormalize` reads, where its caller has
/// `asked` for that many. `delta` may be null.
std::int64_t used_width(const Normalizer& normalizer, const Delta* delta,
                        std::optional<std::int64_t> asked, std::int64_t given);

void bind_torch_arguments(nanobind::module_& module);

}  // namespace stepform::python
