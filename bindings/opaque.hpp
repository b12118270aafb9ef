#pragma once

#include <cstdint>

#include "stepform/error.hpp"
#include "stepform/hold_last.hpp"

namespace stepform::bindings {

/// `hold_last` for elements that have no `DType`, such as complex numbers. Both views are uint8,
/// with strides in bytes, and each position holds `element_size` bytes.
inline void hold_last_opaque(ConstView x, std::int64_t element_size, std::int64_t window,
                             std::int64_t axis, View y, const Context& context) {
  if (axis < -x.rank() || axis >= x.rank()) {
    throw ArgumentError("dim " + std::to_string(axis) + " is not an axis of x, which has shape " +
                        to_string(x.shape));
  }
  if (axis < 0) axis += x.rank();
  for (ConstView* view : {&x, static_cast<ConstView*>(&y)}) {
    view->shape.push_back(element_size);
    view->strides.push_back(1);
  }
  hold_last(x, window, axis, y, context);
}

}  // namespace stepform::bindings
