#pragma once

// The names and flags that tell episodes apart, in a table and in flat arrays alike.

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/reader.hpp"

namespace stepform::host {

/// A matrix with so many rows may be an episode's steps. Arms and fingers are fewer, and the real
/// datasets have no matrix among their actions or their state.
inline constexpr std::int64_t kLeastStepsInARow = 8;

/// Whether a name is a word for an episode and one of `endings`. Case and "_" do not count.
inline bool speaks_of_episodes(std::string name, std::initializer_list<std::string_view> endings) {
  if (name.size() > sizeof("trajectory_offsets")) return false;
  std::erase(name, '_');
  for (char& letter : name) letter = static_cast<char>(std::tolower(std::uint8_t(letter)));
  for (const std::string_view word : {"episode", "ep", "trajectory", "traj", "demo"}) {
    if (name.starts_with(word) && std::ranges::count(endings, name.substr(word.size())) > 0) {
      return true;
    }
  }
  return false;
}

/// Such as `episode_id`, `traj_idx` or `demo`.
inline bool names_an_episode(const std::string& name) {
  return speaks_of_episodes(name, {"", "id", "ids", "idx", "index", "num", "number"});
}

/// What a flag says of its row. A row's marks are those of all its flags, joined by `|`.
enum EpisodeMark : std::uint8_t { kNoMark = 0, kEndingRow = 1, kLastRow = 2, kFirstRow = 4 };

inline EpisodeMark mark_of(std::string_view column) {
  if (std::ranges::count(kBeginColumns, column) > 0) return kFirstRow;
  if (column == "is_last") return kLastRow;
  return std::ranges::count(kEndColumns, column) > 0 ? kEndingRow : kNoMark;
}

/// A run of ending rows ends one episode, at its last row.
inline bool begins_episode(std::uint8_t marks_before, std::uint8_t marks) {
  return ((marks_before & ~marks & kEndingRow) | (marks_before & kLastRow) | (marks & kFirstRow)) !=
         0;
}

/// One past the last row of each episode. The last row ends one whatever its marks.
inline std::vector<std::int64_t> episode_ends(const std::vector<std::uint8_t>& marks) {
  constexpr std::int64_t kStretch = 64;  // Most have no end, which a vector loop tells.
  std::vector<std::int64_t> ends;
  const std::int64_t rows = std::ssize(marks);
  for (std::int64_t first = 1; first < rows; first += kStretch) {
    const std::int64_t stop = std::min(first + kStretch, rows);
    std::uint8_t any = marks[first - 1];
    for (std::int64_t row = first; row < stop; ++row) any |= marks[row];
    for (std::int64_t row = first; any != 0 && row < stop; ++row) {
      if (begins_episode(marks[row - 1], marks[row])) ends.push_back(row);
    }
  }
  ends.push_back(rows);
  return ends;
}

}  // namespace stepform::host
