#pragma once

// Where an episode breaks off and goes on later. Each rule looks at one episode alone, so that
// shards agree with the whole.

#include <cstdint>
#include <span>
#include <vector>

namespace stepform::host {

/// In usual steps. The longest step of g1, gr1 and franka is 1.00005.
inline constexpr double kLongestStep = 5;

/// Whether a count or a time falls in so many of its steps that the rows are shuffled or reversed.
/// Shuffled ones fall in half. Jitter of a whole step either way does so in an eighth.
inline bool is_out_of_order(std::int64_t falls, std::int64_t steps) {
  constexpr std::int64_t kLeastFalls = 8;
  return falls >= kLeastFalls && 5 * falls > 2 * steps;
}

/// Adds to `gaps` each place among the rising `frames` that follows a missing frame. Frames that
/// are thinned evenly have none.
void find_missing_frames(std::span<const std::int64_t> frames, std::vector<std::int64_t>& gaps);

/// Adds each place that follows a pause of over five usual steps, or where the clock starts again.
/// A wait that a burst of rows makes up for is none. Returns false, and adds none, if a time is
/// NaN.
bool find_pauses(std::span<const double> times, std::vector<std::int64_t>& gaps);

}  // namespace stepform::host
