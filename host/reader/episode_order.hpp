#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "host/reader/stored_rows.hpp"

namespace stepform::host {

struct EpisodeOrder {
  std::vector<std::int64_t> offsets{0};
  std::vector<std::int64_t> episode_index;
  std::vector<std::int64_t> datasets;
  std::vector<std::int32_t> sources;  ///< Each episode's first.
  /// The stored row that belongs at each place. Empty if they are in order as stored.
  std::vector<std::int64_t> rows;
};

/// Groups the runs into episodes, orders each by `frame_index`, and cuts it at its gaps. It sorts
/// the runs. Throws `DataError` for a frame that appears twice, since either choice would be a
/// guess, and for a number that seems to be of two recordings, unless "episodes" is accepted.
EpisodeOrder order_episodes(RowKeys& keys, std::span<const Source> sources,
                            const std::vector<std::string>& accept);

/// `place` and `first_place` name a source and a row.
[[noreturn]] void fail_repeated_frame(std::int64_t episode, std::int64_t frame,
                                      const std::string& place, const std::string& first_place);

}  // namespace stepform::host
