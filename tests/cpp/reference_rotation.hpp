#pragma once

// Rotations as matrices, written plainly with the standard library's functions.

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <numbers>
#include <string>
#include <utility>

#include "kernels/cpu/isa.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {

inline constexpr int kForms = static_cast<int>(Rotation::kIntrinsicZyx) + 1;
inline constexpr double kPi = std::numbers::pi;

using Triple = std::array<double, 3>;

inline double length(const Triple& v) { return std::hypot(v[0], v[1], v[2]); }

inline Triple unit(const Triple& v) {
  return {v[0] / length(v), v[1] / length(v), v[2] / length(v)};
}

inline Triple cross(const Triple& a, const Triple& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

struct ReferenceRotation {
  std::array<Triple, 3> rows{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};

  /// By Rodrigues' formula.
  static ReferenceRotation about(const Triple& direction, double angle) {
    ReferenceRotation result;
    if (length(direction) == 0) return result;
    const Triple axis = unit(direction);
    for (int i = 0; i < 3; ++i) {
      const Triple own = result.rows[i];
      for (int j = 0; j < 3; ++j) {
        result.rows[i][j] = own[j] * std::cos(angle) + cross(own, axis)[j] * std::sin(angle) +
                            axis[i] * axis[j] * (1 - std::cos(angle));
      }
    }
    return result;
  }

  static ReferenceRotation read(const double* x, Rotation form, bool degrees) {
    const std::string name = to_string(form);
    const auto radians = [=](double angle) {
      return degrees ? std::fmod(angle, 360) * kPi / 180 : angle;
    };
    if (name.starts_with("quat")) {
      const double* v = form == Rotation::kQuatWxyz ? x + 1 : x;
      const Triple axis{v[0], v[1], v[2]};
      return about(axis, 2 * std::atan2(length(axis), x[v == x ? 3 : 0]));
    }
    const Triple first{x[0], x[1], x[2]};
    if (form == Rotation::kRotvec) return about(first, radians(length(first)));
    if (name.starts_with("euler")) {
      ReferenceRotation result;
      for (int i = 0; i < 3; ++i) {
        const auto turn =
            about(ReferenceRotation{}.rows[std::tolower(name[6 + i]) - 'x'], radians(x[i]));
        result = name[6] >= 'x' ? turn * result : result * turn;
      }
      return result;
    }
    const bool interleaved = form == Rotation::kRot6dInterleaved;
    const Triple a = unit(interleaved ? Triple{x[0], x[2], x[4]} : first);
    const Triple normal =
        unit(cross(a, unit(interleaved ? Triple{x[1], x[3], x[5]} : Triple{x[3], x[4], x[5]})));
    const ReferenceRotation result{{a, cross(normal, a), normal}};
    return interleaved || form == Rotation::kRot6dCols ? result.inverse() : result;
  }

  ReferenceRotation inverse() const {
    ReferenceRotation result;
    for (int i = 0; i < 9; ++i) result.rows[i / 3][i % 3] = rows[i % 3][i / 3];
    return result;
  }

  Triple operator*(const Triple& v) const {
    Triple result{};
    for (int i = 0; i < 9; ++i) result[i / 3] += rows[i / 3][i % 3] * v[i % 3];
    return result;
  }

  ReferenceRotation operator*(const ReferenceRotation& other) const {
    const ReferenceRotation columns = other.inverse();
    return {{columns * rows[0], columns * rows[1], columns * rows[2]}};
  }

  /// The angle between two that are near each other.
  double distance(const ReferenceRotation& other) const {
    double squares = 0;
    for (int i = 0; i < 9; ++i)
      squares += std::pow(rows[i / 3][i % 3] - other.rows[i / 3][i % 3], 2);
    return std::sqrt(squares / 2);
  }
};

/// The documented bound in float32, and the like of it in float64.
inline double rotation_bound(DType dtype) { return dtype == DType::kFloat64 ? 1e-14 : 3e-6; }

/// Holds a back end to the bits of the fastest CPU code.
class SameBitsTest : public BackendTest {
 protected:
  /// Returns what `run()` gives on this back end. It takes its arrays from the fixture.
  Values same_as_cpu(const std::function<Values()>& run) {
    const Values own = run();
    if (GetParam() == "cpu") return own;
    const Context given = std::exchange(context, Context{});
    kernels::cpu::limit_isa(kernels::cpu::best_isa());
    const Values expected = run();
    use_own_isa();
    context = given;
    const auto same = [](double a, double b) {
      return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
    };
    EXPECT_TRUE(std::ranges::equal(own, expected, same)) << "the bits are not the CPU's";
    return own;
  }
};

}  // namespace stepform::test
