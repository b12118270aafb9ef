#pragma once

// Sines, arctangents and wrapping, for float and double. A platform's own functions round as they
// please; these use only operations that IEEE 754 defines exactly, so every back end gives the
// same bits. Nothing here branches, so loops over it vectorize. The coefficients are the output of
// scripts/fit-polynomials.

#include <cmath>
#include <type_traits>

#include "kernels/portable.hpp"

namespace stepform::kernels {

inline constexpr double kPi = 3.141592653589793;

template <class T>
inline constexpr bool kIsFloat = std::is_same_v<T, float>;

/// Past this, `T` does not hold every whole number, and an angle says nothing of a direction.
template <class T>
inline constexpr T kLargestAngle = kIsFloat<T> ? 0x1p24 : 0x1p53;

/// `first + x * (second + x * ...)`
template <class T, class... Rest>
STEPFORM_SHARED T polynomial([[maybe_unused]] T x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return static_cast<T>(first);
  } else {
    return std::fma(polynomial(x, rest...), x, static_cast<T>(first));
  }
}

/// A number that is held to twice the precision of `T`, as `high + low`.
template <class T>
struct Wide {
  T high;
  T low;
};

/// Knuth's sum, whose low part is exactly what the high one lost.
template <class T>
STEPFORM_SHARED Wide<T> exact_sum(T a, T b) {
  const T sum = a + b;
  const T from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

/// A full turn in some unit.
template <class T>
struct Turn {
  Wide<T> size;
  T inverse;
  T half;  ///< Rounded towards 0, so that no angle is written as more than half a turn.

  /// `angle` less a whole number of turns, which loses nothing however many those are. Rounding
  /// `inverse` may leave it past half a turn: by a ninth of a turn at `kLargestAngle`.
  STEPFORM_SHARED T reduce(T angle) const {
    const T turns = whole_turns(angle);
    return std::fma(-turns, size.low, std::fma(-turns, size.high, angle));
  }

  STEPFORM_SHARED T whole_turns(T angle) const {
    constexpr T kRounder = kIsFloat<T> ? 0x1.8p23 : 0x1.8p52;  // Its neighbours are 1 away.
    return std::fma(angle, inverse, kRounder) - kRounder;
  }
};

/// Radians or degrees.
template <class T>
struct AngleUnit {
  Turn<T> turn;
  T radians;
  T per_radian;

  STEPFORM_SHARED static AngleUnit of(bool degrees) {
    if (degrees) return {{{360, 0}, T(1.0 / 360), 180}, T(kPi / 180), T(180 / kPi)};
    constexpr T kLow = kIsFloat<T> ? -1.7484556000744883e-07 : 2.4492935982947064e-16;
    constexpr T kHalf = kIsFloat<T> ? 0x1.921fb4p1 : kPi;
    return {{{T(2 * kPi), kLow}, T(0.5 / kPi), kHalf}, 1, 1};
  }
};

template <class T>
struct SineCosine {
  T sine;
  T cosine;
};

/// Of half an angle. Both may come negated, which is the same rotation, and spares the quadrants.
template <class T>
STEPFORM_SHARED SineCosine<T> of_half(T angle, const AngleUnit<T>& unit) {
  const T x = unit.turn.reduce(angle) * (unit.radians / 2);
  const T z = x * x;
  if constexpr (kIsFloat<T>) {
    return {std::fma(x * z,
                     polynomial(z, -0.166666162, 0.0083322447, -0.000197627973, 2.52273978e-06), x),
            polynomial(z, 1, -0.499999964, 0.0416665323, -0.00138872337, 2.47121377e-05,
                       -2.53458662e-07)};
  } else {
    return {
        std::fma(x * z,
                 polynomial(z, -0.16666666666666607, 0.0083333333333293329, -0.00019841269840266561,
                            2.755731909651222e-06, -2.5052099156868196e-08, 1.605864646583983e-10,
                            -7.6370825220301197e-13, 2.6719585112964491e-15),
                 x),
        polynomial(z, 1, -0.5, 0.041666666666666512, -0.0013888888888883195, 2.4801587300555893e-05,
                   -2.7557319118144706e-07, 2.0876750420469802e-09, -1.1470494258991206e-11,
                   4.7736712060058977e-14, -1.4875104083658695e-16)};
  }
}

/// Of an angle in radians. One that is too large to give a direction has NaN.
template <class T>
STEPFORM_SHARED SineCosine<T> sine_cosine(T angle) {
  const auto unit = AngleUnit<T>::of(false);
  const T doubled = angle + angle;
  const SineCosine<T> reduced = of_half(doubled, unit);
  const T pairs = unit.turn.whole_turns(doubled) / 2;  // Each half turn negates both.
  const T sign = pairs == std::nearbyint(pairs) ? T{1} : T{-1};
  const T factor = std::fabs(doubled) <= kLargestAngle<T> ? sign : static_cast<T>(NAN);
  return {clamp(reduced.sine * factor, T{-1}, T{1}), clamp(reduced.cosine * factor, T{-1}, T{1})};
}

/// For `x` from 0 to 1.
template <class T>
STEPFORM_SHARED T arctangent(T x) {
  const T z = x * x;
  if constexpr (kIsFloat<T>) {
    return std::fma(x * z,
                    polynomial(z, -0.333329363, 0.199894197, -0.141789929, 0.105490003,
                               -0.0731751752, 0.040576743, -0.0148145758, 0.00254626892),
                    x);
  } else {
    return std::fma(x * z,
                    polynomial(z, -0.33333333333327164, 0.19999999999245952, -0.14285714250104528,
                               0.11111110203734417, -0.090908946393149045, 0.076921512064008615,
                               -0.066654503169889925, 0.058753056092532938, -0.052318770867156354,
                               0.046533009149394997, -0.040479611662969532, 0.033320511647645004,
                               -0.024863344369290143, 0.016030022751738517, -0.0084859948049688869,
                               0.0034829607616752465, -0.0010278188853347931,
                               0.00019257478649812985, -1.711989877323818e-05),
                    x);
  }
}

/// `atan2(y, x)`, of a point other than the origin.
template <class T>
STEPFORM_SHARED T angle_of(T y, T x, const AngleUnit<T>& unit) {
  const T across = std::fabs(x);
  const T up = std::fabs(y);
  const bool is_steep = up > across;
  const T octant =
      arctangent((is_steep ? across : up) / (is_steep ? up : across)) * unit.per_radian;
  const T quadrant = is_steep ? unit.turn.half / 2 - octant : octant;
  return std::copysign(x < 0 ? unit.turn.half - quadrant : quadrant, y);
}

/// What wraps a difference of angles into `[-period / 2, period / 2)`.
template <class T>
struct Period {
  Wide<T> size;
  T inverse;
  T least;  ///< The values of `T` at the two ends of that range.
  T most;

  static Period of(double period) {
    const auto high = static_cast<T>(period);
    const T half = high / 2;
    const T inside = std::nextafter(half, T{0});
    return {{high, static_cast<T>(period - high)},
            static_cast<T>(1 / period),
            half > period / 2 ? -inside : -half,
            half < period / 2 ? half : inside};
  }

  STEPFORM_SHARED T difference(T angle, T base) const {
    const Wide<T> gap = exact_sum(angle, -base);
    const T turns = std::nearbyint(gap.high * inverse);
    const T near = std::fma(-turns, size.high, gap.high);
    const T rest = std::fma(-turns, size.low, gap.low);
    // Rounding may have left it just outside.
    const T sum = near + rest;
    const T extra = (sum > most ? T{1} : T{0}) - (sum < least ? T{1} : T{0});
    return clamp(std::fma(-extra, size.high, near) + std::fma(-extra, size.low, rest), least, most);
  }
};

}  // namespace stepform::kernels
