#include <algorithm>
#include <cmath>
#include <limits>

#include "host/reader/clock.hpp"
#include "host/reader/gaps.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

/// Unsigned, so that no difference overflows.
double distance(int64_t from, int64_t to) {
  return static_cast<double>(static_cast<std::uint64_t>(to) - static_cast<std::uint64_t>(from));
}

/// Whether several frames are missing at even distances, as when 30 fps are thinned to 20.
bool is_thinned(std::span<const int64_t> frames) {
  constexpr double kLeastMissing = 3;
  const double whole = distance(frames.front(), frames.back());
  const auto steps = static_cast<double>(frames.size() - 1);
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const double even = whole * static_cast<double>(i) / steps;
    if (std::abs(distance(frames.front(), frames[i]) - even) >= 1) return false;
  }
  return whole - steps >= kLeastMissing;
}

}  // namespace

void find_missing_frames(std::span<const int64_t> frames, std::vector<int64_t>& gaps) {
  const bool has_all =
      distance(frames.front(), frames.back()) == static_cast<double>(frames.size() - 1);
  if (has_all || is_thinned(frames)) return;
  std::vector<double> steps(frames.size() - 1);
  std::ranges::transform(frames, frames.subspan(1), steps.begin(), distance);
  const double longest = 1.5 * median(steps);  // A longer one is nearer to two steps than to one.
  for (int64_t i = 0; i < std::ssize(steps); ++i) {
    if (steps[i] > longest) gaps.push_back(i + 1);
  }
}

bool find_pauses(std::span<const double> times, std::vector<int64_t>& gaps) {
  double least = std::numeric_limits<double>::infinity();
  double most = 0;
  for (std::size_t i = 1; i < times.size(); ++i) {
    const double step = times[i] - times[i - 1];
    if (std::isnan(step)) return false;
    least = std::min(least, step);
    most = std::max(most, step);
  }
  if (most <= kLongestStep * least) return true;

  const double usual = usual_step(times);
  // How many rows from `row` on, in one direction, come hard upon their neighbour.
  const auto burst = [&](int64_t row, int64_t direction) {
    double rows = 0;
    for (; row > 0 && row < std::ssize(times); row += direction, ++rows) {
      if (std::abs(times[row] - times[row - 1]) >= usual / 2) break;
    }
    return rows;
  };
  for (int64_t i = 1; i < std::ssize(times); ++i) {
    const double step = times[i] - times[i - 1];
    const bool is_pause =
        std::abs(step) > kLongestStep * usual &&
        std::abs(step) > (kLongestStep + std::max(burst(i - 1, -1), burst(i + 1, 1))) * usual;
    if (is_pause || (step < 0 && times[i] == times[0])) gaps.push_back(i);
  }
  return true;
}

}  // namespace stepform::host
