#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "host/message.hpp"
#include "host/rules/probe.hpp"
#include "host/rules/series.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr int64_t kMadeUpFrames = 1024;
constexpr int64_t kMostMadeUpValues = 1 << 18;
// Another machine's rounding moves a sum by far less, and an offset of 0.001 in a column by more.
constexpr double kSameSum = 1e-3;

/// From -1 to 1, as NumPy's legacy generator has them for a seed.
class Noise {
 public:
  explicit Noise(unsigned seed) : bits_(seed) {}
  double operator()() {
    const auto high = static_cast<double>(bits_() >> 5);
    const auto low = static_cast<double>(bits_() >> 6);
    return std::ldexp(std::ldexp(high, 26) + low, -52) - 1;
  }

 private:
  std::mt19937 bits_;
};

double to_five_places(double x) { return std::nearbyint(x * 1e5) / 1e5; }

/// Unlike a summary, this changes little where frames are dropped at random.
double usual_size(std::span<const double> values) {
  double sum = 0;
  for (const double x : values) sum += std::isfinite(x) ? std::asinh(std::abs(x)) : 0;
  return sum / static_cast<double>(std::max<std::size_t>(values.size(), 1));
}

/// A record's sums, with their margins.
std::vector<std::array<double, 2>> sums_in(std::span<const double> record) {
  std::vector<std::array<double, 2>> sums;
  const bool is_random = record[2] == kRandomFunction;
  const std::size_t step = is_random ? 2 : 1;
  for (std::size_t i = 1 + step; i + step <= record.size(); i += step)
    sums.push_back({record[i], is_random ? record[i + 1] : 0});
  return sums;
}

}  // namespace

Array made_up_episodes(int64_t columns) {
  if (columns < 1 || columns > kMostMadeUpValues)
    fail("episodes cannot have ", columns, " columns");
  const int64_t frames = std::min(kMadeUpFrames, kMostMadeUpValues / columns);
  std::array noise{Noise(0), Noise(1), Noise(2), Noise(3)};
  Series phases(columns);
  for (double& phase : phases) phase = 3 * noise[3]();
  Series walk(columns);
  const Array episodes(DType::kFloat32, {6, frames, columns});
  for (int64_t frame = 0; frame < frames; ++frame) {
    const double pace = std::pow(10, 2.5 * noise[0]() - 2);
    const double speed = noise[1]() > -0.8 ? pace : 0;
    for (int64_t c = 0; c < columns; ++c) {
      walk[c] += speed * noise[2]();
      const double x = std::sin(phases[c] + walk[c]);
      int64_t at = frame * columns + c;
      for (const double value : {x * 0.05, x, x * 4, x * 30, x * 400, std::nearbyint(x)}) {
        episodes.data<float>()[at] = static_cast<float>(value);
        at += frames * columns;
      }
    }
  }
  return episodes;
}

double summary_of(std::span<const double> values) {
  Noise weight(4);
  double sum = 0;
  for (const double x : values)
    sum += weight() * std::asinh(std::isnan(x) ? 0.5 : std::isinf(x) ? std::copysign(1e30, x) : x);
  return to_five_places(sum + static_cast<double>(values.size()));
}

std::vector<double> means_of(const std::vector<std::vector<std::span<const double>>>& runs) {
  std::vector<double> means{kRandomFunction};
  for (const auto measure : {summary_of, usual_size}) {
    for (std::size_t array = 0; array < runs.at(0).size(); ++array) {
      Series draws;
      for (const auto& run : runs) draws.push_back(measure(run.at(array)));
      const double centre = mean(draws);
      const double variance =
          mean_over(draws, [&](std::size_t i) { return std::pow(draws[i] - centre, 2); });
      // With eight runs, two margins are 11 standard errors of a difference: a chance of 1e-7.
      means.insert(means.end(), {to_five_places(centre), to_five_places(3 * std::sqrt(variance))});
    }
  }
  return means;
}

std::optional<bool> give_the_same(std::span<const double> first, std::span<const double> second) {
  if (first.size() < 3 || second.size() < 3 || first[0] != second[0] || first[1] != second[1])
    return {};
  if (first[2] == kOnlySettings || second[2] == kOnlySettings)
    return std::ranges::equal(first, second) ? std::nullopt : std::optional(false);
  const auto own = sums_in(first);
  const auto theirs = sums_in(second);
  // A random function has a size beside each array's sum.
  const auto arrays = [](auto record, const auto& sums) {
    return sums.size() / (record[2] == kRandomFunction ? 2 : 1);
  };
  bool is_same = arrays(first, own) == arrays(second, theirs);
  for (std::size_t i = 0; i < std::min(own.size(), theirs.size()); ++i)
    is_same &= std::abs(own[i][0] - theirs[i][0]) <= kSameSum + own[i][1] + theirs[i][1];
  return is_same;
}

}  // namespace stepform::host
