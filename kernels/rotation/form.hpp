#pragma once

// Reading and writing rotations.
//
// The nineteen forms are four families. Within one, forms differ only in the order of their values,
// the names of their axes and a sign. A `Form` holds those as data, so there is one decoder and one
// encoder for each family, and a loop that reorders by address pays nothing for the variety.

#include <cmath>
#include <type_traits>

#include "kernels/rotation/quaternion.hpp"

namespace stepform::kernels {

enum class Family : uint8_t { kQuaternion, kRotvec, kEuler, kMatrix };

inline constexpr int kMostRead = 6;
inline constexpr int kMostWritten = 9;

/// A rotation's values in its family's order: x, y, z and w; a vector; the angles about moving
/// axes; or a matrix's columns.
template <class T>
struct FormValues {
  T at[kMostWritten];

  STEPFORM_SHARED Vector<T> vector(int first) const {
    return {at[first], at[first + 1], at[first + 2]};
  }
};

struct Form {
  uint32_t places;  ///< Four bits for each value: its column.
  Family family;
  uint8_t width;
  uint8_t first_axis;
  bool is_odd;         ///< Its axes are an odd permutation of x, y and z.
  bool is_extrinsic;   ///< Its angles are stored last first.
  bool is_transposed;  ///< It holds rows, which are the columns of the inverse.
  bool degrees;

  /// A matrix's third row is not read.
  STEPFORM_SHARED int read_width() const { return lesser<int>(width, kMostRead); }

  STEPFORM_SHARED int place(int value) const {
    return value < 8 ? static_cast<int>(places >> (4 * value) & 15U) : value;
  }

  /// Which of x, y and z is the form's own axis `index`.
  STEPFORM_SHARED int axis(int index) const {
    const int axis = first_axis + (is_odd ? 3 - index : index);
    return axis < 3 ? axis : axis - 3;
  }
};

/// Each has `decode` and `encode`, between values and a quaternion in the form's own axes.
template <Family kFamily, class T>
class Codec;

template <class T>
class Codec<Family::kQuaternion, T> {
 public:
  static constexpr int kRead = 4;
  static constexpr int kWritten = 4;

  STEPFORM_SHARED explicit Codec(const Form& /*form*/) {}

  STEPFORM_SHARED Quaternion<T> decode(const FormValues<T>& values) const {
    const Quaternion<T> q{values.vector(0), values.at[3]};
    return (q * rescaling(greater(q.v.largest(), std::fabs(q.w)))).unit();
  }

  STEPFORM_SHARED FormValues<T> encode(const Quaternion<T>& q) const {
    // Dividing, unlike multiplying by the reciprocal, makes no rotation exactly 1.
    const T length = std::copysign(std::sqrt(q.squared_length()), q.w);
    const Vector<T> v = q.v * (1 / length);
    return {{v.x, v.y, v.z, q.w / length}};
  }
};

template <class T>
class Codec<Family::kRotvec, T> {
 public:
  static constexpr int kRead = 3;
  static constexpr int kWritten = 3;
  /// Below this an angle is its own sine, and its square is not yet lost.
  static constexpr T kTiny = static_cast<T>(1e-12);

  STEPFORM_SHARED explicit Codec(const Form& form) : unit_(AngleUnit<T>::of(form.degrees)) {}

  STEPFORM_SHARED Quaternion<T> decode(const FormValues<T>& values) const {
    const Vector<T> v = values.vector(0);
    // A long vector's length must be known to more digits than `T` has, since whole turns drop out.
    const Vector<T> squares{v.x * v.x, v.y * v.y, v.z * v.z};
    const Wide<T> two = exact_sum(squares.x, squares.y);
    const Wide<T> three = exact_sum(two.high, squares.z);
    const T lost = (std::fma(v.x, v.x, -squares.x) + std::fma(v.y, v.y, -squares.y)) +
                   (std::fma(v.z, v.z, -squares.z) + (two.low + three.low));
    const T length = std::sqrt(three.high);
    const T inverse = 1 / greater(length, +kTiny);
    const T rest = (std::fma(-length, length, three.high) + lost) * (inverse / 2);
    const SineCosine<T> half = of_half(unit_.turn.reduce(length) + rest, unit_);
    return {v * (length < kTiny ? unit_.radians / 2 : half.sine * inverse),
            length > kLargestAngle<T> ? static_cast<T>(NAN) : half.cosine};
  }

  STEPFORM_SHARED FormValues<T> encode(const Quaternion<T>& q) const {
    const T sine = greater(std::sqrt(dot(q.v, q.v)), +kTiny);
    const Vector<T> v = q.v * std::copysign(2 * angle_of(sine, std::fabs(q.w), unit_) / sine, q.w);
    return {{v.x, v.y, v.z}};
  }

 private:
  AngleUnit<T> unit_;
};

template <class T>
class Codec<Family::kEuler, T> {
 public:
  static constexpr int kRead = 3;
  static constexpr int kWritten = 3;
  /// This near gimbal lock, in radians, rounding alone decides how the outer angles share a turn.
  static constexpr T kLock = static_cast<T>(kIsFloat<T> ? 5e-7 : 1e-15);

  STEPFORM_SHARED explicit Codec(const Form& form)
      : unit_(AngleUnit<T>::of(form.degrees)),
        parity_(form.is_odd ? -1 : 1),
        order_(form.is_extrinsic ? -1 : 1) {}

  STEPFORM_SHARED Quaternion<T> decode(const FormValues<T>& values) const {
    const SineCosine<T> a = of_half(values.at[0], unit_);
    const SineCosine<T> b = of_half(values.at[1], unit_);
    const SineCosine<T> c = of_half(values.at[2], unit_);
    const Quaternion<T> ab{{a.sine * b.cosine, a.cosine * b.sine, a.sine * b.sine * parity_},
                           a.cosine * b.cosine};
    const T turned = c.sine * parity_;
    const T w = std::fma(ab.w, c.cosine, -(ab.v.z * c.sine));
    return {
        {std::fma(ab.v.x, c.cosine, ab.v.y * turned),
         std::fma(ab.v.y, c.cosine, -(ab.v.x * turned)), std::fma(ab.v.z, c.cosine, ab.w * c.sine)},
        values.vector(0).largest() > kLargestAngle<T> ? static_cast<T>(NAN) : w};
  }

  /// Two complex numbers have half the sum and half the difference of the outer angles as their
  /// arguments. At gimbal lock one vanishes and the other is still right, so the rotation is too.
  STEPFORM_SHARED FormValues<T> encode(const Quaternion<T>& q) const {
    const T y = q.v.y * parity_;
    const Complex sum{q.w + y, q.v.x + q.v.z};
    const Complex difference{q.w - y, q.v.x - q.v.z};
    const T sum_size = sum.squared_size();
    const T difference_size = difference.squared_size();
    // At the lock, the angle that is stored last becomes 0, as in SciPy.
    constexpr T kVanished = kLock * kLock / 2;
    const Complex first = either(sum_size < kVanished, difference.mirrored(order_), sum);
    const Complex second = either(difference_size < kVanished, sum.mirrored(order_), difference);
    const T cosine = lesser(sum_size, difference_size) < kVanished
                         ? T{0}
                         : std::sqrt(sum_size * difference_size);
    const T real = first.real * second.real;
    const T imaginary = first.imaginary * second.imaginary;
    const T left = first.imaginary * second.real;
    const T right = first.real * second.imaginary;
    return {{angle_of(left + right, real - imaginary, unit_),
             angle_of(2 * std::fma(q.w, y, q.v.x * q.v.z) * parity_, cosine, unit_),
             angle_of(left - right, real + imaginary, unit_)}};
  }

 private:
  struct Complex {
    T real;
    T imaginary;

    STEPFORM_SHARED T squared_size() const { return std::fma(real, real, imaginary * imaginary); }
    STEPFORM_SHARED Complex mirrored(T sign) const { return {real, imaginary * sign}; }
  };

  STEPFORM_SHARED static Complex either(bool condition, Complex yes, Complex no) {
    return {condition ? yes.real : no.real, condition ? yes.imaginary : no.imaginary};
  }

  AngleUnit<T> unit_;
  T parity_;
  T order_;
};

template <class T>
class Codec<Family::kMatrix, T> {
 public:
  static constexpr int kRead = kMostRead;
  static constexpr int kWritten = kMostWritten;
  /// The sine of the angle below which two vectors are parallel but for their rounding.
  static constexpr T kParallel = static_cast<T>(kIsFloat<T> ? 2.5e-7 : 5e-16);

  STEPFORM_SHARED explicit Codec(const Form& form) : sense_(form.is_transposed ? -1 : 1) {}

  STEPFORM_SHARED Quaternion<T> decode(const FormValues<T>& values) const {
    // Gram-Schmidt, by way of the normal.
    const Vector<T> a = values.vector(0) * rescaling(values.vector(0).largest());
    const Vector<T> b = values.vector(3) * rescaling(values.vector(3).largest());
    const Vector<T> normal = accurate_cross(a, b);
    const T area = dot(normal, normal);
    const Vector<T> x = a * (1 / std::sqrt(dot(a, a)));
    const Vector<T> z = normal * (1 / std::sqrt(area));
    const Vector<T> y = cross(z, x);

    // Each of these is the quaternion times four of one component. The largest is the most exact.
    const Vector<T> skew{y.z - z.y, z.x - x.z, x.y - y.x};
    const T xy = x.y + y.x;
    const T xz = x.z + z.x;
    const T yz = y.z + z.y;
    const Quaternion<T> by_w{skew, (1 + z.z) + (x.x + y.y)};
    const Quaternion<T> by_x{{(1 - z.z) + (x.x - y.y), xy, xz}, skew.x};
    const Quaternion<T> by_y{{xy, (1 - z.z) - (x.x - y.y), yz}, skew.y};
    const Quaternion<T> by_z{{xz, yz, (1 + z.z) - (x.x + y.y)}, skew.z};
    const Quaternion<T> q =
        either(greater(by_w.w, by_z.v.z) > greater(by_x.v.x, by_y.v.y),
               either(by_w.w > by_z.v.z, by_w, by_z), either(by_x.v.x > by_y.v.y, by_x, by_y))
            .unit();
    const bool spans = area > kParallel * kParallel * dot(a, a) * dot(b, b);
    return {q.v, spans ? q.w * sense_ : static_cast<T>(NAN)};
  }

  STEPFORM_SHARED FormValues<T> encode(const Quaternion<T>& q) const {
    const Vector<T>& v = q.v;
    const Vector<T> twice = v * (2 / q.squared_length());
    const Vector<T> skew = twice * (q.w * sense_);
    const T less_x = std::fma(-twice.x, v.x, T{1});
    return {{std::fma(-twice.y, v.y, std::fma(-twice.z, v.z, T{1})), std::fma(twice.x, v.y, skew.z),
             std::fma(twice.x, v.z, -skew.y), std::fma(twice.x, v.y, -skew.z),
             std::fma(-twice.z, v.z, less_x), std::fma(twice.y, v.z, skew.x),
             std::fma(twice.x, v.z, skew.y), std::fma(twice.y, v.z, -skew.x),
             std::fma(-twice.y, v.y, less_x)}};
  }

 private:
  STEPFORM_SHARED static Quaternion<T> either(bool condition, Quaternion<T> yes, Quaternion<T> no) {
    return {
        {condition ? yes.v.x : no.v.x, condition ? yes.v.y : no.v.y, condition ? yes.v.z : no.v.z},
        condition ? yes.w : no.w};
  }

  T sense_;
};

/// Returns `body(codec)`, with the form's.
template <class T, class Body>
STEPFORM_SHARED auto with_codec(const Form& form, const Body& body) {
  switch (form.family) {
    case Family::kQuaternion: return body(Codec<Family::kQuaternion, T>(form));
    case Family::kRotvec: return body(Codec<Family::kRotvec, T>(form));
    case Family::kEuler: return body(Codec<Family::kEuler, T>(form));
    default: return body(Codec<Family::kMatrix, T>(form));
  }
}

}  // namespace stepform::kernels
