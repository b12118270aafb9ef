#include <cmath>
#include <limits>

#include "host/message.hpp"
#include "host/reader/precision.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "stepform/reader.hpp"
#include "stepform/recipe.hpp"

namespace stepform {
namespace host {
namespace {

/// Steps of 0.1 near 5e6 lose 160% of their movement. The real datasets have no large values.
constexpr double kMostLost = 0.25;
/// What is lost of a value that only trembles in its last digits does not count.
constexpr double kLeastLost = 1e-3;

double rounding_of(double value) { return value - static_cast<float>(value); }

}  // namespace

bool has_large_values(std::span<const float> values) {
  int found = 0;
  kernels::cpu::vectorized([=, &found] {
    int any = 0;
    for (const float value : values) any |= std::abs(value) >= float{kLargeValue} ? 1 : 0;
    found = any;
  });
  return found != 0;
}

void RoundingLoss::add(std::span<const double> values, std::int64_t width) {
  dimensions_.resize(width);
  for (auto value = values.begin(); value != values.end();) {
    for (Dimension& dimension : dimensions_) {
      const double now = *value++;
      if (!(std::abs(now) >= kLargeValue && std::abs(now) <= std::numeric_limits<float>::max())) {
        continue;
      }
      if (dimension.last != 0) {
        dimension.moved += std::abs(now - dimension.last);
        dimension.lost += std::abs(rounding_of(now) - rounding_of(dimension.last));
        ++dimension.steps;
      }
      dimension.last = now;
    }
  }
}

void RoundingLoss::check(const std::string& place, const std::vector<std::string>& accept) const {
  for (std::size_t i = 0; i < dimensions_.size(); ++i) {
    const auto [last, moved, lost, steps] = dimensions_[i];
    if (lost <= kMostLost * moved || lost <= kLeastLost) continue;
    refuse("precision",
           message(place, ": dimension ", i, " lies near ", last, " and moves in steps of about ",
                   moved / static_cast<double>(steps),
                   ", which float32 cannot hold there: subtract an origin first, for a file in "
                   "`prepare`, which gets such values as float64"),
           accept);
  }
}

}  // namespace host

void check_precision(const std::vector<double>& values, std::int64_t width,
                     const std::string& place, const std::vector<std::string>& accept) {
  if (width < 1 || std::ssize(values) % width != 0) host::fail("values must be whole rows");
  host::RoundingLoss loss;
  loss.add(values, width);
  loss.check(place, accept);
}

}  // namespace stepform
