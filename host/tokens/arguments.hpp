#pragma once

// What both tokenizers say about a bad argument.

#include <string>

#include "host/message.hpp"
#include "stepform/view.hpp"

namespace stepform::host {

/// "x[3, 0]", for a row-major index over the first `axes` of `shape`. With no axes it is "x".
inline std::string place_in(const char* name, const Dims& shape, int axes, std::int64_t index) {
  Dims place(shape.begin(), shape.begin() + axes);
  for (int axis = axes - 1; axis >= 0; --axis) {
    place[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return name + (axes == 0 ? "" : to_string(place));
}

inline void check_integers(const char* name, const ConstView& view) {
  if (view.size() > 0 && (is_floating(view.dtype) || view.dtype == DType::kBool)) {
    fail<DTypeError>(name, " must hold integers, not ", view.dtype);
  }
}

}  // namespace stepform::host
