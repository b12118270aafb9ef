#pragma once

// What one episode's timestamps say: its usual step, their unit, and its rate.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace stepform::host {

/// What a source says of its frames' times.
struct Clock {
  std::optional<double> fps{};   ///< The rate that it declares.
  std::optional<double> tick{};  ///< The seconds in a unit of `timestamp`, if its type tells.
  bool counts_whole_ticks = false;
  bool only_shows_pauses = false;  ///< Its times are from a column such as `time`, which is unsure.
};

/// The days from 1970 to a date.
std::int64_t days_of(std::int64_t year, std::int64_t month, std::int64_t day);

/// Whether all the `times` read as YYYYMMDDhhmmss, with or without three digits of milliseconds.
bool are_calendar_digits(std::span<const double> times);
/// The seconds, or milliseconds, from 1970 to such a time. NaN if it is none.
double from_calendar_digits(double time);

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
