#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "host/reader/clock.hpp"
#include "stepform/array.hpp"

namespace stepform::host {

/// Consecutive rows of one source that belong to one episode.
struct Run {
  std::int64_t dataset;
  std::int64_t episode;
  std::int64_t first;  ///< The first one's place among all the rows kept so far.
  std::int64_t count;
  std::int64_t source_row;
  std::int64_t dropped;  ///< The rows that its source has dropped before it.
  std::int32_t source;
  bool has_frame_index;
  bool follows_end;  ///< Whether a recording of the same number ends before it.
};

/// A file or stream, or one record of it.
struct Source {
  std::string name;
  std::int64_t number;  ///< Its place in its dataset, unless its path numbers it.
  std::string partition;
  Clock clock;
  bool is_one_episode = false;  ///< Whether its path numbers its rows, and no column.
  std::int64_t rows = 0;        ///< So far, kept or not.
  std::int64_t dropped = 0;
};

/// Where each row belongs.
struct RowKeys {
  std::vector<Run> runs;
  std::vector<std::int64_t> frame_index;  ///< Up to the last row that has one.
  std::vector<std::int64_t> index;        ///< Empty unless every row has one.
  std::vector<double> timestamp;          ///< NaN for a row that has none. Empty if no row has one.
};

/// Converted rows, in the order in which they were read.
struct StoredRows {
  Array actions;
  std::optional<Array> state;
  RowKeys keys;
};

}  // namespace stepform::host
