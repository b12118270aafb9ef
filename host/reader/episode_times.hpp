#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/reader/episode_order.hpp"
#include "stepform/reader.hpp"

namespace stepform::host {

/// The timestamps of ordered episodes. Its methods are `EpisodeReader`'s `times` and `rates`.
struct EpisodeTimes {
  EpisodeOrder order;
  std::vector<double> stamps;  ///< As `RowKeys` has them.

  Array seconds(std::span<const Source> sources, const std::vector<std::string>& accept) const;
  FrameRates rates(std::span<const Source> sources, std::optional<double> usual) const;
};

}  // namespace stepform::host
