#include <algorithm>
#include <cmath>
#include <limits>

#include "host/message.hpp"
#include "host/reader/episode_times.hpp"
#include "stepform/recipe.hpp"

namespace stepform::host {
namespace {

/// A rate is taken for the usual one only if jitter cannot have moved it by more than this.
constexpr double kClearError = 0.05;

/// They are copied to `scratch` if the rows were stored in another order.
std::span<const double> stamps_of(const EpisodeTimes& times, std::size_t episode,
                                  std::vector<double>& scratch) {
  if (times.stamps.empty()) return {};
  const std::int64_t first = times.order.offsets[episode];
  const std::int64_t count = times.order.offsets[episode + 1] - first;
  if (times.order.rows.empty()) return std::span(times.stamps).subspan(first, count);
  scratch.resize(count);
  std::ranges::transform(std::span(times.order.rows).subspan(first, count), scratch.begin(),
                         [&](std::int64_t row) { return times.stamps[row]; });
  return scratch;
}

/// The rate that an episode's times show, if it is not the one that its source declares.
std::optional<double> undeclared_rate(std::span<const double> times, const Clock& clock) {
  if (times.size() < 2) return std::nullopt;
  const auto differs = [&](double fps, double error) {
    return std::max(fps / *clock.fps, *clock.fps / fps) > kSameRate * (1 + error);
  };
  const double of_ends = static_cast<double>(times.size() - 1) / (times.back() - times.front());
  if (of_ends == 1 || !differs(of_ends, 0)) return std::nullopt;  // Steps of 1 count frames.
  const std::optional<MeasuredRate> rate = measure_rate(times, clock);
  return rate && differs(rate->fps, rate->error) ? std::optional(rate->fps) : std::nullopt;
}

double to_three_digits(double value) {
  const double scale = std::pow(10, 2 - std::floor(std::log10(value)));
  return std::round(value * scale) / scale;
}

}  // namespace

Array EpisodeTimes::seconds(std::span<const Source> sources,
                            const std::vector<std::string>& accept) const {
  Array all(DType::kFloat64, {order.offsets.back()});
  std::vector<double> scratch;
  for (std::size_t e = 0; e < order.sources.size(); ++e) {
    const Source& source = sources[order.sources[e]];
    const std::span own(all.data<double>() + order.offsets[e],
                        all.data<double>() + order.offsets[e + 1]);
    if (to_seconds(stamps_of(*this, e, scratch), source.clock, own)) continue;
    refuse("other_fps",
           message(source.name, ": episode ", order.episode_index[e],
                   " has no 'timestamp' in a known unit, and no declared rate, so it cannot be "
                   "resampled: give its rate with source_fps or --source-fps"),
           accept);
    std::ranges::fill(own, std::numeric_limits<double>::quiet_NaN());
  }
  return all;
}

FrameRates EpisodeTimes::rates(std::span<const Source> sources, std::optional<double> usual) const {
  std::vector<double> scratch;
  const auto place_of = [&](std::size_t e) {
    return message("episode ", order.episode_index[e], " of ", sources[order.sources[e]].name);
  };
  for (std::size_t e = 0; e < order.sources.size(); ++e) {
    const Clock& clock = sources[order.sources[e]].clock;
    if (!clock.fps) continue;
    if (const auto rate = undeclared_rate(stamps_of(*this, e, scratch), clock)) {
      return {clock.fps, to_three_digits(*rate),
              place_of(e) + ", by its timestamps and not as its fps is declared,"};
    }
  }
  const auto rate_of = [&](std::size_t e) {
    const Clock& clock = sources[order.sources[e]].clock;
    return clock.fps ? std::nullopt : measure_rate(stamps_of(*this, e, scratch), clock);
  };
  for (std::size_t e = 0; e < order.sources.size() && !usual; ++e) {
    const std::optional<MeasuredRate> rate = rate_of(e);
    if (rate && rate->error < kClearError) usual = to_three_digits(rate->fps);
  }
  for (std::size_t e = 0; e < order.sources.size() && usual; ++e) {
    const std::optional<MeasuredRate> rate = rate_of(e);
    if (rate && std::max(rate->fps / *usual, *usual / rate->fps) > kSameRate * (1 + rate->error)) {
      return {usual, to_three_digits(rate->fps), place_of(e)};
    }
  }
  return {usual, std::nullopt, ""};
}

}  // namespace stepform::host
