#pragma once

#include <stdexcept>

#include "stepform/export.hpp"

namespace stepform {

/// A shape, option or device that the call cannot take.
struct STEPFORM_API ArgumentError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// An element type that the call cannot take.
struct STEPFORM_API DTypeError : ArgumentError {
  using ArgumentError::ArgumentError;
};

/// A frame that is not a row of the episodes.
struct STEPFORM_API FrameError : std::out_of_range {
  using std::out_of_range::out_of_range;
};

/// Recorded data that cannot be used. The message names the source, column and row.
struct STEPFORM_API DataError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A failed CUDA call, or CUDA asked for where there is none.
struct STEPFORM_API CudaError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace stepform
