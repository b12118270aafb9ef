#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "host/message.hpp"
#include "host/ops/rotation.hpp"
#include "host/reader/interpolator.hpp"
#include "host/rules/turns.hpp"
#include "kernels/rotation/single.hpp"

namespace stepform::host {
namespace {

using std::int64_t;
using RotationValues = kernels::FormValues<double>;
using UnitQuaternion = kernels::Quaternion<double>;

/// Across a wrap, the result is in `[-period / 2, period / 2)` if either angle is negative, and
/// else in `[0, period)`.
double short_way(double from, double to, double share, double period) {
  const double turns = std::round((to - from) / period);
  const double angle = from + share * (to - from - turns * period);
  if (turns == 0) return angle;
  const double least = std::min(from, to) < 0 ? -period / 2 : 0;
  return angle - period * std::floor((angle - least) / period);
}

UnitQuaternion slerp_between(const UnitQuaternion& from, const UnitQuaternion& to, double share) {
  const UnitQuaternion turn = from.inverse() * to;
  const double sine = std::sqrt(dot(turn.v, turn.v));
  if (sine == 0) return from;
  const double half = share * std::atan2(sine, std::abs(turn.w));
  const double scale = std::copysign(std::sin(half) / sine, turn.w);
  return from * UnitQuaternion{turn.v * scale, std::cos(half)};
}

/// Encoders give a rotation's principal values. This takes the equivalent ones that `like` uses.
RotationValues written_like(const kernels::Form& form, RotationValues values,
                            const RotationValues& like) {
  constexpr double kRounding = 1 + 1e-6;
  const double half_turn = form.degrees ? 180 : std::numbers::pi;
  const double agreement = dot(values.vector(0), like.vector(0));
  double scale = 1;
  if (form.family == kernels::Family::kQuaternion) {
    scale = agreement + values.at[3] * like.at[3] < 0 ? -1 : 1;
  } else if (form.family == kernels::Family::kRotvec) {
    const bool is_long = std::sqrt(dot(like.vector(0), like.vector(0))) > half_turn * kRounding;
    const double length = std::sqrt(dot(values.vector(0), values.vector(0)));
    scale = is_long && agreement < 0 ? 1 - 2 * half_turn / length : 1;
  } else if (form.family == kernels::Family::kEuler) {
    const bool is_over =
        std::abs(std::remainder(like.at[1], 2 * half_turn)) > half_turn / 2 * kRounding;
    for (int i = 0; i < 3; ++i) {
      double& angle = values.at[i];
      if (is_over) angle = half_turn + (i == 1 ? -angle : angle);
      if (is_over || std::abs(like.at[i]) > half_turn * kRounding) {
        angle = like.at[i] + std::remainder(angle - like.at[i], 2 * half_turn);
      }
    }
  }
  for (double& value : values.at) value *= scale;
  return values;
}

/// Whether two vectors point opposite ways, and have `length`, or the share `least` of it.
bool are_opposite(const float* from, const float* to, int count, double length, double least) {
  const auto product = [&](const float* a, const float* b) {
    return std::inner_product(a, a + count, b, 0.0) / (length * length);
  };
  const double own = product(from, from);
  const double other = product(to, to);
  return std::min(own, other) > least * least && std::max(own, other) < 1.002 &&
         product(from, to) < -0.99 * std::sqrt(own * other);
}

}  // namespace

std::vector<int64_t> flagged_dimensions(const char* name, const std::vector<bool>& flags,
                                        int64_t width) {
  std::vector<int64_t> dimensions;
  for (int64_t d = 0; d < std::ssize(flags); ++d) {
    if (flags[d] && d >= width) fail(name, " has dimension ", d, ", and the data has ", width);
    if (flags[d]) dimensions.push_back(d);
  }
  return dimensions;
}

Interpolator::Interpolator(const char* name, const Interpolation& interpolation, int64_t row_width,
                           bool has_rounding)
    : name_(name), rounding_at_(has_rounding ? row_width / 2 : 0) {
  const int64_t width = row_width - rounding_at_;
  lines_ = flagged_dimensions(name, interpolation.dimensions, width);
  constexpr int64_t kPosition = 3;
  for (const Pose& pose : interpolation.poses) {
    const int64_t first = std::clamp<int64_t>(pose.at, 0, width) + kPosition;
    const int64_t end = first + rotation_width(pose.rotation);
    if (std::erase_if(lines_, [&](int64_t d) { return first <= d && d < end; }) == 0) continue;
    if (pose.at < 0 || end > width) fail("the pose at ", pose.at, " ends past the width, ", width);
    rotations_.push_back({first, form_of(pose.rotation, pose.degrees)});
  }
  for (const Angle& angle : interpolation.angles) {
    if (!(angle.period > 0)) fail("an angle's period must be positive, not ", angle.period);
    if (std::erase(lines_, angle.at) > 0) angles_.push_back(angle);
  }
}

void Interpolator::check_step(const float* from, const float* to) const {
  constexpr double kLeastJump = 0.9;  // A unit quaternion has a part of 0.5 or more.
  const auto jumps = [&](int64_t d) { return std::abs(to[d] - from[d]) > kLeastJump; };
  if (std::ranges::none_of(lines_, jumps)) return;
  const auto refuse_jump = [&](const auto&... fault) {
    fail<DataError>(name_, " has ", fault...,
                    " between two frames, so the values between would be wrong: declare that pose "
                    "or angle, or leave it out of ",
                    name_);
  };
  for (std::size_t i = 0; i < lines_.size(); ++i) {
    const int64_t d = lines_[i];
    const auto flips = [&](int count, double length, double least) {
      return i + count <= lines_.size() && lines_[i + count - 1] == d + count - 1 &&
             are_opposite(from + d, to + d, count, length, least);
    };
    if (flips(4, 1, 0.999)) {
      refuse_jump("dimensions ", d, " to ", d + 3, ", a quaternion that changes its sign");
    }
    if (flips(3, std::numbers::pi, 1 - 2 * kNearEnd)) {
      refuse_jump("dimensions ", d, " to ", d + 2, ", a rotation that wraps at half a turn");
    }
    const ValueRange step{std::min(from[d], to[d]), std::max(from[d], to[d])};
    const auto wraps = [&](double turn) {
      // GR1's hands switch between -3 and 3, which is 0.955 of a turn.
      const bool is_switch = step.low == -step.high && step.high - step.low < 0.99 * turn;
      return step.ends_reached(turn) == 2 && !is_switch;
    };
    if (wraps(kRadianTurn) || wraps(kDegreeTurn)) {
      refuse_jump("dimension ", d, ", an angle that wraps from ", from[d], " to ", to[d]);
    }
  }
}

void Interpolator::operator()(const float* from, const float* to, double share, float* out) const {
  for (const int64_t d : lines_) {
    const auto exact = [&](const float* row) {
      return static_cast<double>(row[d]) + (rounding_at_ > 0 ? row[d + rounding_at_] : 0);
    };
    const double value = exact(from) + share * (exact(to) - exact(from));
    out[d] = static_cast<float>(value);
    if (rounding_at_ > 0) out[d + rounding_at_] = static_cast<float>(value - out[d]);
  }
  for (const Angle& angle : angles_) {
    out[angle.at] =
        static_cast<float>(short_way(from[angle.at], to[angle.at], share, angle.period));
  }
  for (const Turn& turn : rotations_) {
    const kernels::Form& form = turn.form;
    const auto read = [&](const float* row) {
      return kernels::read_values<double>(form,
                                          [&](int place) { return row[turn.column + place]; });
    };
    const RotationValues first = read(from);
    const UnitQuaternion between =
        slerp_between(kernels::decode(form, first), kernels::decode(form, read(to)), share);
    kernels::write_values(
        form, written_like(form, kernels::encode(form, between), first),
        [&](int place, double value) { out[turn.column + place] = static_cast<float>(value); });
  }
}

}  // namespace stepform::host
