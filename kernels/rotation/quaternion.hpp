#pragma once

// Vectors and quaternions of float or double.

#include <cmath>

#include "kernels/rotation/trigonometry.hpp"

namespace stepform::kernels {

template <class T>
struct Vector {
  T x;
  T y;
  T z;

  STEPFORM_SHARED Vector operator+(const Vector& b) const { return {x + b.x, y + b.y, z + b.z}; }
  STEPFORM_SHARED Vector operator-(const Vector& b) const { return {x - b.x, y - b.y, z - b.z}; }
  STEPFORM_SHARED Vector operator*(T factor) const { return {x * factor, y * factor, z * factor}; }

  /// NaN may be passed over.
  STEPFORM_SHARED T largest() const {
    return greater(greater(std::fabs(x), std::fabs(y)), std::fabs(z));
  }
};

/// `a * factor + b`
template <class T>
STEPFORM_SHARED Vector<T> scale_add(const Vector<T>& a, T factor, const Vector<T>& b) {
  return {std::fma(a.x, factor, b.x), std::fma(a.y, factor, b.y), std::fma(a.z, factor, b.z)};
}

template <class T>
STEPFORM_SHARED T dot(const Vector<T>& a, const Vector<T>& b) {
  return std::fma(a.x, b.x, std::fma(a.y, b.y, a.z * b.z));
}

template <class T>
STEPFORM_SHARED Vector<T> cross(const Vector<T>& a, const Vector<T>& b) {
  return {std::fma(a.y, b.z, -(a.z * b.y)), std::fma(a.z, b.x, -(a.x * b.z)),
          std::fma(a.x, b.y, -(a.y * b.x))};
}

/// `a * b - c * d` by Kahan's method, which is within two roundings however much cancels.
template <class T>
STEPFORM_SHARED T determinant(T a, T b, T c, T d) {
  const T product = c * d;
  return std::fma(a, b, -product) - std::fma(c, d, -product);
}

/// For vectors that may be nearly parallel.
template <class T>
STEPFORM_SHARED Vector<T> accurate_cross(const Vector<T>& a, const Vector<T>& b) {
  return {determinant(a.y, b.z, a.z, b.y), determinant(a.z, b.x, a.x, b.z),
          determinant(a.x, b.y, a.y, b.x)};
}

/// A power of two that brings `magnitude` near 1, so that squares neither overflow nor vanish. It
/// is 0 for infinity, which then becomes NaN.
template <class T>
STEPFORM_SHARED T rescaling(T magnitude) {
  using Bits = std::conditional_t<kIsFloat<T>, uint32_t, uint64_t>;
  constexpr auto kExponent = static_cast<Bits>(kIsFloat<T> ? 0x7F800000U : 0x7FF0000000000000U);
  constexpr T kLeastNormal = kIsFloat<T> ? 0x1p-126 : 0x1p-1022;
  return bit_cast<T>(~bit_cast<Bits>(greater(magnitude, kLeastNormal)) & kExponent);
}

/// A rotation, of either sign and of unit length but for rounding. One that could not be read has
/// NaN as its `w`, and everything that is made from it is NaN.
template <class T>
struct Quaternion {
  Vector<T> v;
  T w;

  STEPFORM_SHARED Quaternion operator*(T factor) const { return {v * factor, w * factor}; }
  STEPFORM_SHARED Quaternion inverse() const { return {{-v.x, -v.y, -v.z}, w}; }
  STEPFORM_SHARED T squared_length() const { return std::fma(w, w, dot(v, v)); }
  STEPFORM_SHARED Quaternion unit() const { return *this * (1 / std::sqrt(squared_length())); }

  /// The vector's products are paired and not fused, so that a rotation times its inverse is
  /// exactly no rotation. Noise there would be blown up by normalizing.
  STEPFORM_SHARED Quaternion operator*(const Quaternion& b) const {
    const Vector<T> crossed = Vector<T>{v.y * b.v.z, v.z * b.v.x, v.x * b.v.y} -
                              Vector<T>{v.z * b.v.y, v.x * b.v.z, v.y * b.v.x};
    return {(b.v * w + v * b.w) + crossed, std::fma(w, b.w, -dot(v, b.v))};
  }

  STEPFORM_SHARED Vector<T> rotate(const Vector<T>& p) const {
    return scale_add(cross(v, scale_add(p, w, cross(v, p))), T{2}, p);
  }
};

}  // namespace stepform::kernels
