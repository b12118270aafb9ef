#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>

#include "host/reader/clock.hpp"
#include "host/reader/gaps.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr std::array kTicks{1.0, 1e-3, 1e-6, 1e-9};

double value_at_rank(std::vector<double> values, int64_t rank) {
  std::ranges::nth_element(values, values.begin() + rank);
  return values[rank];
}

/// The time for each row of each burst. A burst is stamped when its first row is due, or its last.
std::vector<double> paces(std::span<const double> times, std::span<const int64_t> firsts,
                          bool by_last_row) {
  std::vector<double> found;
  const int64_t shift = by_last_row ? 1 : 0;
  for (std::size_t i = shift + 1; i < firsts.size() + shift - 1; ++i) {
    const double time = times[firsts[i] - shift] - times[firsts[i - 1] - shift];
    found.push_back(std::abs(time) / static_cast<double>(firsts[i] - firsts[i - 1]));
  }
  return found;
}

/// Bursts are short and many, and keep a steady pace. The stretches between pauses do not.
std::optional<double> pace_of_bursts(std::span<const double> times,
                                     std::span<const int64_t> firsts) {
  constexpr int64_t kLongestBurst = 64;
  const int64_t waits = std::ssize(firsts) - 2;
  // Bursts of two rows and of three may take turns. Two waits may be that alike by chance.
  const double spread = waits > 2 ? 1.6 : 1.15;
  const int64_t rows = std::ssize(times) / (waits + 1);
  if (rows > kLongestBurst || waits < std::max<int64_t>(rows / 2, 2)) return std::nullopt;
  for (const bool by_last_row : {true, false}) {
    const std::vector<double> each = paces(times, firsts, by_last_row);
    const double pace = median(each);
    const int64_t steady = std::ranges::count_if(
        each, [&](double own) { return own <= spread * pace && pace <= spread * own; });
    if (4 * steady >= 3 * waits) return pace;
  }
  return std::nullopt;
}

/// The seconds in a tick, for frames that are `step` ticks apart.
std::optional<double> tick_of(double step, const Clock& clock) {
  constexpr double kSlowest = 2.5;
  constexpr double kFastest = 400;
  constexpr double kFromDeclared = 10;  // Frames may have been thinned since it was declared.
  if (!(step > 0 && step < HUGE_VAL)) return std::nullopt;
  if (clock.tick) return clock.tick;
  const double least = clock.fps ? *clock.fps / kFromDeclared : kSlowest;
  const double most = clock.fps ? *clock.fps * kFromDeclared : kFastest;
  for (const double tick : kTicks) {
    if (least * step * tick <= 1 && 1 <= most * step * tick) return tick;
  }
  // Whole numbers that are 1 or 2 apart may count seconds, milliseconds or frames.
  const bool are_seconds = !clock.fps && step < (clock.counts_whole_ticks ? 0.75 : kSlowest);
  return are_seconds ? std::optional(1.0) : std::nullopt;
}

/// NaN if any time is.
double mean_step(std::span<const double> times) {
  if (times.size() < 2 || std::ranges::any_of(times, [](double t) { return std::isnan(t); })) {
    return NAN;
  }
  return (times.back() - times.front()) / static_cast<double>(times.size() - 1);
}

/// Whether the times are those of the declared rate, as LeRobot checks it. Those of gr1 fall behind
/// by 0.00002 s in an episode, which would cost it its last frame.
bool keeps_to_rate(std::span<const double> times, double tick, const Clock& clock) {
  constexpr double kToleranceSeconds = 1e-4;
  if (!clock.fps) return false;
  for (std::size_t i = 0; i < times.size(); ++i) {
    const double due = static_cast<double>(i) / *clock.fps;
    if (std::abs((times[i] - times[0]) * tick - due) > kToleranceSeconds) return false;
  }
  return true;
}

}  // namespace

// Years begin in March here, so that a leap day is the last of its year.
int64_t days_of(int64_t year, int64_t month, int64_t day) {
  constexpr int64_t kDaysTo1970 = 719'469;
  year -= month <= 2 ? 1 : 0;
  const int64_t before_month = (153 * ((month + 9) % 12) + 2) / 5;
  return 365 * year + year / 4 - year / 100 + year / 400 + before_month + day - kDaysTo1970;
}

double from_calendar_digits(double time) {
  constexpr double kEarliest = 1970e10;
  constexpr double kLatest = 2100e10;
  const int64_t ticks = time < kLatest ? 1 : 1000;
  const double seconds = time / static_cast<double>(ticks);
  if (!(seconds >= kEarliest && seconds < kLatest)) return NAN;
  const auto whole = static_cast<int64_t>(time);
  int64_t digits = whole / ticks;
  const auto take = [&] { return std::exchange(digits, digits / 100) % 100; };
  const int64_t second = take();  // It may have been rounded up to 60.
  const int64_t minute = take();
  const int64_t hour = take();
  const int64_t day = take();
  const int64_t month = take();
  if (second > 60 || minute > 59 || hour > 23 || day < 1 || day > 31 || month < 1 || month > 12)
    return NAN;
  const int64_t passed = ((days_of(digits, month, day) * 24 + hour) * 60 + minute) * 60 + second;
  return static_cast<double>(passed * ticks + whole % ticks) + (time - std::floor(time));
}

bool are_calendar_digits(std::span<const double> times) {
  return std::ranges::none_of(times, [](double t) { return std::isnan(from_calendar_digits(t)); });
}

double median(std::vector<double> values) {
  const int64_t middle = (std::ssize(values) - 1) / 2;
  return value_at_rank(std::move(values), middle);
}

double usual_step(std::span<const double> times) {
  if (times.size() < 2) return 0;
  std::vector<double> steps(times.size() - 1);
  std::ranges::transform(times, times.subspan(1), steps.begin(),
                         [](double from, double to) { return std::abs(to - from); });
  // In bursts, at least half of the steps are short.
  const double brief = value_at_rank(steps, (std::ssize(steps) - 1) / 4);
  std::vector<int64_t> firsts{0};  // Each burst's first row, and then the end.
  for (int64_t i = 0; i < std::ssize(steps); ++i) {
    if (steps[i] > kLongestStep * brief) firsts.push_back(i + 1);
  }
  firsts.push_back(std::ssize(times));
  if (brief == 0) return firsts.size() == 2 ? 0 : median(paces(times, firsts, false));
  return pace_of_bursts(times, firsts).value_or(median(std::move(steps)));
}

std::optional<MeasuredRate> measure_rate(std::span<const double> times, const Clock& clock) {
  constexpr std::size_t kLeastFrames = 4;
  const double step = mean_step(times);
  const std::optional<double> tick = tick_of(step, clock);
  if (!tick || times.size() < kLeastFrames) return std::nullopt;
  double jitter = 0;
  for (std::size_t i = 1; i < times.size(); ++i) {
    jitter = std::max(jitter, std::abs(times[i] - times[i - 1] - step));
  }
  return MeasuredRate{1 / (step * *tick), 2 * jitter / (times.back() - times.front())};
}

bool to_seconds(std::span<const double> times, const Clock& clock, std::span<double> seconds) {
  double even = clock.fps ? 1 / *clock.fps : 0;
  if (const std::optional<double> tick = tick_of(mean_step(times), clock)) {
    std::size_t repeats = 0;
    for (std::size_t i = 1; i < times.size(); ++i) repeats += times[i] == times[i - 1] ? 1 : 0;
    if (4 * repeats < times.size() && !keeps_to_rate(times, *tick, clock)) {
      std::ranges::transform(times, seconds.begin(), [&](double time) { return time * *tick; });
      return true;
    }
    // A coarse clock does not tell frames apart, and only gives their rate.
    if (!clock.fps) even = usual_step(times) * *tick;
  }
  if (even == 0 && seconds.size() > 1) return false;
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    seconds[i] = static_cast<double>(i) * even;
  }
  return true;
}

}  // namespace stepform::host
