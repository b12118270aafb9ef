#pragma once

#include <cstdint>
#include <vector>

#include "stepform/export.hpp"

namespace stepform {

/// Which action dimensions are relative to the state at the chunk's frame.
struct Delta {
  std::vector<bool> dimensions{};           ///< One flag per leading action dimension.
  std::vector<std::int64_t> state_index{};  ///< The state column of each; empty means its own.
};

/// For each of `width` action dimensions, its state column or -1. Empty if none is a delta.
/// `state_width` is 0 where there is no state.
STEPFORM_API std::vector<std::int64_t> delta_columns(const Delta& delta, std::int64_t width,
                                                     std::int64_t state_width);

}  // namespace stepform
