#pragma once

// How an angle that wraps shows in the range of its values.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace stepform::host {

inline constexpr double kRadianTurn = 2 * std::numbers::pi;
inline constexpr double kDegreeTurn = 360;
/// The share of a turn within which a value is at its end. Real rolls come within 1e-4.
inline constexpr double kNearEnd = 0.03;

struct ValueRange {
  double low;
  double high;

  bool lies_in(double start, double turn) const {
    return low >= start - 1e-3 * turn && high <= start + 1.001 * turn;
  }

  /// How many ends it comes near, of a turn that holds it and starts at 0 or half a turn before.
  int ends_reached(double turn) const {
    int most = 0;
    for (const double start : {-turn / 2, 0.0}) {
      const int ends = static_cast<int>(low < start + kNearEnd * turn) +
                       static_cast<int>(high > start + (1 - kNearEnd) * turn);
      if (lies_in(start, turn)) most = std::max(most, ends);
    }
    return most;
  }

  /// An encoder's ticks in a turn, if it spans such a power of two, and else 0. Grippers go from 0
  /// to 255, 1,000 or 2,000, and none of those counts.
  double ticks() const {
    const double turn = std::exp2(std::round(std::log2(high - low)));
    return turn >= 2048 && high - low > 0.98 * turn && ends_reached(turn) == 2 ? turn : 0;
  }
};

using Vector3 = std::array<double, 3>;

inline double length_of(const Vector3& v) { return std::hypot(v[0], v[1], v[2]); }

inline double distance_between(const Vector3& a, const Vector3& b) {
  return length_of({a[0] - b[0], a[1] - b[1], a[2] - b[2]});
}

/// The same rotation as a vector, the other way round the opposite axis. NaN for no rotation.
inline Vector3 flipped(const Vector3& v, double turn) {
  const double scale = 1 - turn / length_of(v);
  return {v[0] * scale, v[1] * scale, v[2] * scale};
}

}  // namespace stepform::host
