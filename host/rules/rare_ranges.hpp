#pragma once

#include <cstdint>
#include <vector>

#include "stepform/recipe.hpp"

namespace stepform::host {

/// openpi adds this to every spread, so a smaller one means nothing.
inline constexpr double kNoSpread = 1e-6;

/// Less motion than this is no gripper's. It is half of the 0.04 m that a Franka's finger travels.
inline constexpr double kLeastStroke = 0.02;

/// Which of the model's `width` dimensions are relative to the state.
std::vector<bool> relative_dimensions(const Delta& parts, std::int64_t width);

/// Whether a dimension is neither masked nor in `mean_std_on`.
bool is_scaled_by_mode(const TrackOptions& track, std::int64_t dimension);

/// As `with_rare_ranges`, whatever the track's mode.
NormStats widened(const NormStats& exact, const TrackOptions& track,
                  const std::vector<bool>& is_relative);

}  // namespace stepform::host
