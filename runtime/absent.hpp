#pragma once

namespace stepform::runtime {

/// Throws a `CudaError` that says why this build has no CUDA.
[[noreturn]] void refuse();

}  // namespace stepform::runtime
