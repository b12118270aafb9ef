#pragma once

// What one episode's timestamps say: its usual step, their unit, and its rate.

#include <optional>
#include <span>
#include <vector>

namespace stepform::host {

/// What a source says of its frames' times.
struct Clock {
  std::optional<double> fps{};   ///< The rate that it declares.
  std::optional<double> tick{};  ///< The seconds in a unit of `timestamp`, if its type tells.
  bool counts_whole_ticks = false;
};

/// The lower median.
double median(std::vector<double> values);

/// The time from one frame to the next, which pauses do not change. For rows that are stamped in
/// bursts, or by a coarse clock, it is that between the bursts over their rows. 0 if no time
/// passes.
double usual_step(std::span<const double> times);

struct MeasuredRate {
  double fps;
  double error;  ///< The share by which jitter may have moved it.
};

/// Of `times` that have no gap. Nothing if they are too few, or their unit is not known.
std::optional<MeasuredRate> measure_rate(std::span<const double> times, const Clock& clock);

/// Writes the frames' times in `seconds`, from `times` or else from the rate. `times` has no gap,
/// and may be empty. Returns false if neither tells.
bool to_seconds(std::span<const double> times, const Clock& clock, std::span<double> seconds);

}  // namespace stepform::host
