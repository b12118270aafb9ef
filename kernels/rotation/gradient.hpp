#pragma once

// Gradients through `decode` and `encode`.
//
// Between the two a gradient is a torque: turning the rotation by a small vector `w`, in the fixed
// axes, changes the loss by `dot(torque, w)`. That needs no form, and a fixed rotation before or
// after this one at most turns it.

#include "kernels/rotation/single.hpp"

namespace stepform::kernels {

/// The fixed axes about which each Euler angle turns, at rotation `q` with the first angle `first`.
template <class T>
struct EulerAxes {
  Vector<T> first;
  Vector<T> second;
  Vector<T> third;

  STEPFORM_SHARED EulerAxes(const Form& form, T first_angle, const Quaternion<T>& q)
      : first(from_own_axes<T>(form, {1, 0, 0})),
        second(from_own_axes<T>(form, {0, 1, 0})),
        third(q.rotate(from_own_axes<T>(form, {0, 0, 1}))) {
    const SineCosine<T> half = of_half(first_angle, AngleUnit<T>::of(form.degrees));
    second = Quaternion<T>{first * half.sine, half.cosine}.rotate(second);
  }
};

/// A rotation vector, and what its Jacobian does across its axis: it turns by half the angle, and
/// shrinks by that half's sine over itself.
template <class T>
struct RotvecJacobian {
  Vector<T> axis{0, 0, 0};
  T along = 1;  ///< The two parts of that factor, as a complex number.
  T around = 0;

  STEPFORM_SHARED RotvecJacobian(const Vector<T>& radians, const Quaternion<T>& q) {
    const T angle = std::sqrt(dot(radians, radians));
    if (angle < Codec<Family::kRotvec, T>::kTiny) return;
    axis = radians * (1 / angle);
    const T sine = dot(q.v, axis);
    along = 2 * sine * q.w / angle;
    around = 2 * sine * sine / angle;
  }

  STEPFORM_SHARED Vector<T> transposed(const Vector<T>& v) const {
    return apply(v, along, -around);
  }

  STEPFORM_SHARED Vector<T> inverse_transposed(const Vector<T>& v) const {
    const T size = along * along + around * around;
    return apply(v, along / size, around / size);
  }

 private:
  STEPFORM_SHARED Vector<T> apply(const Vector<T>& v, T real, T imaginary) const {
    const Vector<T> axial = axis * dot(axis, v);
    return axial + (v - axial) * real + cross(axis, v) * imaginary;
  }
};

/// The torque on `q`, from the gradient to the values of `encode(form, q)`.
template <class T>
STEPFORM_SHARED Vector<T> encode_gradient(const Form& form, const Quaternion<T>& q,
                                          const FormValues<T>& gradient) {
  const FormValues<T> values = encode(form, q);
  const AngleUnit<T> unit = AngleUnit<T>::of(form.degrees);
  const Vector<T> g = gradient.vector(0);
  if (form.family == Family::kQuaternion) {
    const Quaternion<T> written{values.vector(0), values.at[3]};
    return (Quaternion<T>{g, gradient.at[3]} * written.inverse()).v * T{0.5};
  }
  if (form.family == Family::kRotvec) {
    return RotvecJacobian<T>(values.vector(0) * unit.radians, q).inverse_transposed(g) *
           unit.per_radian;
  }
  if (form.family == Family::kEuler) {
    const EulerAxes<T> axes(form, values.at[0], q);
    const T volume = dot(axes.first, cross(axes.second, axes.third));
    // At gimbal lock the outer angles jump, and have no gradient.
    const T share = std::fabs(volume) < 4 * Codec<Family::kEuler, T>::kLock ? 0 : 1 / volume;
    const Vector<T> outer =
        cross(axes.second, axes.third) * g.x + cross(axes.first, axes.second) * g.z;
    return (outer * share + axes.second * g.y) * unit.per_radian;
  }
  const Vector<T> torque = cross(values.vector(0), g) +
                           cross(values.vector(3), gradient.vector(3)) +
                           cross(values.vector(6), gradient.vector(6));
  return form.is_transposed ? q.rotate(torque) * T{-1} : torque;
}

/// The gradient to `values`, from the torque on `q`, which is `decode(form, values)`.
template <class T>
STEPFORM_SHARED FormValues<T> decode_gradient(const Form& form, const FormValues<T>& values,
                                              const Quaternion<T>& q, const Vector<T>& torque) {
  const T radians = AngleUnit<T>::of(form.degrees).radians;
  const Vector<T> a = values.vector(0);
  if (form.family == Family::kQuaternion) {
    const T length = std::fma(values.at[3], q.w, dot(a, q.v));
    const Quaternion<T> g = Quaternion<T>{torque, 0} * q * (2 / length);
    return {{g.v.x, g.v.y, g.v.z, g.w}};
  }
  if (form.family == Family::kRotvec) {
    const Vector<T> g = RotvecJacobian<T>(a * radians, q).transposed(torque) * radians;
    return {{g.x, g.y, g.z}};
  }
  if (form.family == Family::kEuler) {
    const EulerAxes<T> axes(form, a.x, q);
    const Vector<T> g = torque * radians;
    return {{dot(g, axes.first), dot(g, axes.second), dot(g, axes.third)}};
  }
  // In the axes that Gram-Schmidt gives, the first vector is (a, 0, 0) and the second (b, c, 0).
  const Quaternion<T> axes = form.is_transposed ? q.inverse() : q;
  const Vector<T> t = form.is_transposed ? torque * T{-1} : q.inverse().rotate(torque);
  const Vector<T> b = axes.inverse().rotate(values.vector(3));
  const T roll = t.x / b.y;
  const Vector<T> to_a =
      axes.rotate({0, t.z, -(t.y + roll * b.x)}) * (1 / axes.inverse().rotate(a).x);
  const Vector<T> to_b = axes.rotate({0, 0, roll});
  return {{to_a.x, to_a.y, to_a.z, to_b.x, to_b.y, to_b.z}};
}

}  // namespace stepform::kernels
