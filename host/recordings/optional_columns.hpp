#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "stepform/reader.hpp"

namespace stepform::recordings {

/// The columns that say where a row belongs.
inline constexpr std::array kPlacingColumns{"episode_index", "frame_index", "index"};

inline bool is_placing(const std::string& column) {
  return std::ranges::count(kPlacingColumns, column) > 0;
}

/// Whether a selected column may be left out if it has no number for each row. Unless it is
/// `named`, one such as `timestamp` or `done` only helps to tell where episodes begin and end.
inline bool is_optional(const std::string& column, const std::vector<std::string>& named) {
  return column != "episode_index" && column != "frame_index" &&
         std::ranges::count(named, column) == 0 &&
         !select_columns({column}, {.actions = std::vector{column}}, column).keys.empty();
}

}  // namespace stepform::recordings
