#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "host/reader/episode_order.hpp"
#include "stepform/episodes.hpp"

namespace stepform::host {

/// Converted rows in the order in which they were read, and where each belongs.
struct StoredRows {
  Array actions;
  std::optional<Array> state;
  std::vector<Run> runs;
  std::vector<std::int64_t> frame_index;  ///< Up to the last row that has one.
  std::vector<std::int64_t> index;        ///< Empty unless every row has one.
};

}  // namespace stepform::host
