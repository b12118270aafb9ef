#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "stepform/reader.hpp"

namespace stepform::host {

/// Consecutive rows of one source that belong to one episode.
struct Run {
  std::int64_t dataset;
  std::int64_t episode;
  std::int64_t first;  ///< The first one's place among all the rows kept so far.
  std::int64_t count;
  std::int64_t source;
  std::int64_t source_row;
  bool has_frame_index;
};

/// A file or stream.
struct Source {
  std::string name;
  std::int64_t number;    ///< Its place in its dataset, unless its path numbers it.
  std::int64_t rows = 0;  ///< So far, kept or not.
};

struct EpisodeOrder {
  std::vector<std::int64_t> offsets{0};
  std::vector<std::int64_t> episode_index;
  /// The stored row that belongs at each place. Empty if they are in order as stored.
  std::vector<std::int64_t> rows;
  std::vector<Doubt> doubts;  ///< At most one for each episode.
};

/// Groups runs into episodes, and orders each by `frame_index`, which has an element for each
/// row up to the last run that has one. `index` has one for every row, unless it is empty.
/// Throws `DataError` for a frame that appears twice, since either choice would be a guess.
EpisodeOrder order_episodes(std::vector<Run> runs, std::span<const std::int64_t> frame_index,
                            std::span<const std::int64_t> index, std::span<const Source> sources);

}  // namespace stepform::host
