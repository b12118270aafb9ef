#pragma once

#include <string_view>

#include "stepform/context.hpp"
#include "stepform/export.hpp"

namespace stepform::host {

/// The device that "cpu", "cuda" or "cuda:N" names, where "cuda" is `usual_gpu`. Throws `CudaError`
/// for a GPU on which kernels cannot run. That check starts CUDA there.
STEPFORM_API Device usable_device(std::string_view name, int usual_gpu = 0);

}  // namespace stepform::host
