#pragma once

// Presses that a lower rate would lose.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "stepform/resample.hpp"

namespace stepform::host {

/// One episode among dense rows of actions.
struct StoredActions {
  const float* rows;
  std::int64_t stride;
  std::int64_t width;
  std::int64_t first;
  std::int64_t end;
};

struct VanishingPress {
  std::int64_t dimension;
  std::int64_t frame;  ///< Where it begins, within its episode.
};

/// A run of 1s with a 0 on each side that has none of the rising `kept` rows, in a dimension that
/// is not `summed`, and is only 0 or 1 in this episode. Real grippers that are 0 or 1, those of
/// Bridge and the xArm, have no such run of any length, so they pass at every rate.
std::optional<VanishingPress> find_vanishing_press(const StoredActions& actions,
                                                   std::span<const std::int64_t> kept,
                                                   std::span<const std::int64_t> summed);

/// From an episode's place, what a refusal calls it.
using EpisodeName = std::function<std::string(std::int64_t)>;

Resampled resample(const EpisodesView& episodes, const ConstView& times,
                   const Resampling& resampling, const EpisodeName& name);

}  // namespace stepform::host
