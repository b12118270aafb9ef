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
      return {usual, to_three_digits(rate->fps),
              message("episode ", order.episode_index[e], " of ", sources[order.sources[e]].name)};
    }
  }
  return {usual, std::nullopt, ""};
}

}  // namespace stepform::host
