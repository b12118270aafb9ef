#pragma once

// The few numbers that stand for an episode when it is compared with the others.

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace stepform::host {

/// Dense rows of one role.
struct TrackRows {
  const float* values = nullptr;
  std::int64_t frames = 0;
  std::int64_t width = 0;

  const float* operator[](std::int64_t frame) const { return values + frame * width; }
};

/// Of a column's finite values. Frames count from the episode's first, through all its pieces.
struct ColumnProfile {
  float low = std::numeric_limits<float>::infinity();
  float high = -std::numeric_limits<float>::infinity();
  float size = 0;  ///< The upper quartile of a few magnitudes, which no spike moves.
  float from = 0;  ///< The values on either side of the largest step.
  float to = 0;
  /// If the value comes back at once, the largest of the steps round about. Else -1.
  float around = -1;
  float jump_frame = 0;  ///< Floats, so that the loop that finds them has one type.
  float run = 0;         ///< The most steps on end that change nothing.
  float run_end = 0;

  bool has_values() const { return low <= high; }
  float range() const { return has_values() ? high - low : 0; }
  float reach() const { return has_values() ? (high > -low ? high : -low) : 0; }
  float jump() const { return to > from ? to - from : from - to; }
};

struct Profile {
  std::int64_t episode = 0;
  std::int64_t dataset = 0;
  std::int64_t frames = 0;
  std::vector<ColumnProfile> columns;  ///< The actions', and then the state's.
  std::vector<std::int64_t> gaps;      ///< The first frame after each.
  std::int64_t bad_frame = -1;         ///< The first with NaN or infinity.
  std::int64_t bad_column = -1;
  bool is_infinite = false;
  std::int64_t idle_frames = 0;
  /// The greatest common divisor of the frames whose actions are not blank, and their number.
  std::int64_t hold_window = 0;
  std::int64_t pressed_frames = 0;
};

/// Adds the next piece of an episode. `scratch` only saves allocating.
void add_piece(Profile& profile, const TrackRows& actions, const TrackRows& state,
               std::vector<float>& scratch);

}  // namespace stepform::host
