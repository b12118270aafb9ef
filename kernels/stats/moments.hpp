#pragma once

#include "kernels/portable.hpp"
#include "kernels/stats/key.hpp"

namespace stepform::kernels {

/// Count, mean, spread and range of some values. `kNoMoments` is that of none.
struct Moments {
  int64_t count;
  double mean;
  double squares;  ///< The sum of squared deviations from the mean.
  Key min;
  Key max;

  /// From sums of `value - shift` and its square, where `shift` is one of the values, or no further
  /// from them than a few deviations of the whole cell.
  ///
  /// The shift's own deviation is part of `squares`, so the subtraction here cancels at most a
  /// factor of `count`, however far from 0 the values are. Keep runs to a few thousand.
  STEPFORM_SHARED static Moments of_shifted(int64_t count, double shift, double sum,
                                            double sum_of_squares, Key min, Key max) {
    const double offset = sum / static_cast<double>(count);
    return {count, shift + offset, greater(sum_of_squares - offset * sum, 0.0), min, max};
  }

  /// Of the same values, each taken `times` times.
  STEPFORM_SHARED Moments repeated(int64_t times) const {
    return {count * times, mean, squares * static_cast<double>(times), min, max};
  }

  /// Chan's formula. Parts with one constant value merge to exactly that mean and no spread.
  STEPFORM_SHARED Moments merged(const Moments& other) const {
    if (count == 0) return other;
    if (other.count == 0) return *this;
    const double gap = other.mean - mean;
    const double share =
        static_cast<double>(other.count) / static_cast<double>(count + other.count);
    return {count + other.count, mean + gap * share,
            squares + other.squares + gap * gap * share * static_cast<double>(count),
            lesser(min, other.min), greater(max, other.max)};
  }
};

inline constexpr Moments kNoMoments{0, 0, 0, kMaxKey, -kMaxKey};

struct MergeMoments {
  STEPFORM_SHARED Moments operator()(const Moments& a, const Moments& b) const {
    return a.merged(b);
  }
};

}  // namespace stepform::kernels
