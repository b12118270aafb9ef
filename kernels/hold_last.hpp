#pragma once

#include <cstddef>

#include "kernels/layout.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels {

/// `x` as `[sequences, steps, row]`, with no empty axis. A row is made of units: the widest power
/// of two, up to 16 bytes, that is contiguous and aligned in both `x` and `y`. Offsets are bytes.
struct HoldLastArgs {
  const std::byte* x;
  std::byte* y;
  Layout sequences;
  Layout row;
  int64_t unit;
  int64_t steps;
  int64_t step_stride;
  int64_t hold_window;  ///< From 1 to `steps`.

  int64_t row_bytes() const { return row.size() * unit; }
};

namespace cpu {
void hold_last(const HoldLastArgs& args, const Context& context);
}
namespace cuda {
void hold_last(const HoldLastArgs& args, const Context& context);
}

}  // namespace stepform::kernels
