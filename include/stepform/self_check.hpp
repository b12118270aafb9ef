#pragma once

// A call for every family of kernels, which a GPU must answer as the CPU does.

#include <string>
#include <string_view>
#include <vector>

#include "stepform/context.hpp"
#include "stepform/export.hpp"

namespace stepform {

/// Their names, such as "affine, float16".
STEPFORM_API std::vector<std::string> self_checks();

/// Runs one on the device and on the CPU, and waits. The back ends round alike, so there is no
/// tolerance. Throws `CudaError` if the GPU fails.
STEPFORM_API bool matches_cpu(std::string_view check, Device device);

}  // namespace stepform
