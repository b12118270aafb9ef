#pragma once

#include <algorithm>
#include <cstdint>

#include "host/message.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform::host {

/// How many rows of increments one step of `window` adds up. Throws `ArgumentError` where that
/// would differ from step to step.
inline std::int64_t summed_rows(const ChunkWindow& window) {
  const std::int64_t hold = std::max<std::int64_t>(window.hold_window, 1);
  if (window.stride > hold && window.stride % hold != 0) {
    fail("with summed, a stride over hold_window must be a multiple of it: ", window.stride,
         " is none of ", hold);
  }
  return std::max(hold, window.stride);
}

}  // namespace stepform::host
