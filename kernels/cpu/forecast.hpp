#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "kernels/stats/key.hpp"

namespace stepform::kernels::cpu {

/// The keys from `low` to `high`.
struct KeyRange {
  Key low;
  Key high;
};

/// Says where a quantile will lie at the next step of the chunks, from where it lay at the steps
/// before. Only speed depends on its being right.
class Forecast {
 public:
  /// Nothing until it has seen how far off it can be.
  std::optional<KeyRange> next() const {
    const double centre = value_ + slope_;
    const double reach = noise_ + 2 * error_;
    if (steps_ < 3 || !(std::abs(centre) + reach < std::numeric_limits<float>::max()))
      return std::nullopt;
    return KeyRange{key_of(static_cast<float>(centre - reach)),
                    key_of(static_cast<float>(centre + reach))};
  }

  /// Takes a step's quantile, and how far that might stray if the data had no trend at all.
  void learn(double value, double noise) {
    const double change = value - value_;
    if (steps_ >= 2) error_ = std::max(std::abs(change - slope_), error_ / 2);
    if (steps_ >= 1) slope_ = steps_ == 1 ? change : (slope_ + change) / 2;
    value_ = value;
    noise_ = noise;
    ++steps_;
  }

 private:
  int steps_ = 0;
  double value_ = 0;
  double slope_ = 0;
  double noise_ = 0;
  double error_ = 0;  // The last forecast's, or what is left of a larger one before it.
};

}  // namespace stepform::kernels::cpu
