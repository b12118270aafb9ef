#pragma once

// Where the episodes lie in a tree of arrays, in each tool's layout.

#include <string_view>

#include "host/recordings/tree.hpp"

namespace stepform::recordings {

inline constexpr const char* kEnds = "meta/episode_ends";

struct Folder {
  int64_t episode;
  std::string path;

  auto operator<=>(const Folder&) const = default;
};

/// Each folder's arrays are one episode, unless an array divides those of the only folder.
struct Layout {
  std::vector<Folder> folders;  ///< In order.
  Names states{};               ///< The default is the first that is there.
  Names actions{};              ///< Those that are joined by default, if not just the usual one.
  std::vector<int64_t> ends{};  ///< One past each episode's last row, if they share their arrays.
  std::string ends_in{};        ///< The array that told those.
  std::string numbers_in{};     ///< An array with each row's episode.
  bool is_numbered = true;      ///< If not, the file is one episode, which its path numbers.
};

/// `container` is "HDF5", "Zarr" or "npz".
Layout layout_of(const Tree& tree, std::string_view container);

/// Keeps the demos that one of robomimic's filter keys lists.
void keep_split(const Tree& tree, const Names& listed, Layout& layout);

/// The first of the usual columns of actions that a folder has, or null.
std::shared_ptr<const StoredArray> usual_actions(const Tree& tree, const std::string& folder);

/// A column may also have the row after the last action.
inline bool has_row_for_each(const StoredArray& column, int64_t frames) {
  return column.rows() == frames || column.rows() - 1 == frames;
}

}  // namespace stepform::recordings
