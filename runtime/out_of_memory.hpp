#pragma once

#include "stepform/error.hpp"

namespace stepform::runtime {

/// How Torch's message starts. Accelerate and Lightning know a full GPU by these words.
inline constexpr const char* kOutOfMemory = "CUDA out of memory. ";

/// The `CudaError` for a full GPU, which the bindings turn into Torch's own.
struct STEPFORM_API OutOfMemory : CudaError {
  using CudaError::CudaError;
};

}  // namespace stepform::runtime
