#pragma once

// What paths say of their order, and of the episodes in their files.

#include <utility>

#include "host/corpus/text.hpp"

namespace stepform::corpus {

struct EpisodeInPath {
  std::string series;  ///< The same for the files that share a numbering.
  int64_t number;
};

/// Sorts paths folder by folder, with 2 before 10.
std::string natural_key(string_view path);

/// Such as "runs/ep_2.parquet". The paths of a series differ only in that number.
std::optional<EpisodeInPath> episode_in_name(string_view path);

/// A table that was partitioned by `episode_index` no longer has that column.
std::optional<EpisodeInPath> episode_in_partition(string_view path);

/// What stands in a path for the `{episode_index}` of a LeRobot folder's `data_path`.
std::optional<int64_t> episode_in_template(string_view data_path, string_view path);

/// Refuses to select, among files that count from 0, by a number that another one's path has. Each
/// file is its name and its path.
void check_counted_files(const std::vector<std::pair<std::string, std::string>>& files,
                         std::vector<int64_t> episodes, const Names& accept);

}  // namespace stepform::corpus
