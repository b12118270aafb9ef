#pragma once

#include "stepform/error.hpp"

namespace stepform::runtime {

inline constexpr const char* kBuiltWithoutCuda =
    "stepform was built without CUDA; reinstall it with nvcc on PATH";

[[noreturn]] inline void refuse() { throw CudaError(kBuiltWithoutCuda); }

}  // namespace stepform::runtime
