#include <algorithm>

#include "host/message.hpp"
#include "host/rules/remedies.hpp"
#include "host/rules/turns.hpp"
#include "host/rules/words.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

/// The pose or the angle that a dimension is in.
struct Declared {
  std::string name;  ///< Empty for a plain delta.
  int64_t at = 0;
  bool is_angle = false;
};

/// `twin` is what the names of the role's options begin with.
Declared declared_at(const Delta& parts, int64_t dimension, const std::string& twin) {
  const auto spelled = [&](const char* kind, int64_t at, const std::string& form) {
    if (uses_flags()) {
      return message(option(twin + lower_case(kind)), " ", at, form.empty() ? "" : ":", form);
    }
    return message(twin, "relative=[", kind, "(", at, form.empty() ? "" : ", '" + form + "'", ")]");
  };
  for (const Angle& angle : parts.angles) {
    if (angle.at == dimension) return {spelled("Angle", angle.at, ""), angle.at, true};
  }
  for (const Pose& pose : parts.poses) {
    if (dimension >= pose.at && dimension < pose.at + 3 + rotation_width(pose.rotation))
      return {spelled("Pose", pose.at, to_string(pose.rotation)), pose.at};
  }
  return {};
}

/// The `state_index` that gives every delta the column that it follows.
std::string right_columns(std::span<const Misfit> found, const Delta& parts) {
  std::vector<int64_t> columns = delta_columns(parts, std::ssize(parts.dimensions), kMaxWidth);
  while (columns.back() < 0) columns.pop_back();
  for (const Misfit& misfit : found) {
    const int64_t d = misfit.dimension;
    if (misfit.kind == Misfit::Kind::kWrongColumn && d < std::ssize(columns) && columns[d] >= 0)
      columns[d] = misfit.other;
  }
  Value::List list;
  for (int64_t d = 0; d < std::ssize(columns); ++d)
    list.push_back({columns[d] < 0 ? d : columns[d]});
  return setting("state_index", {std::move(list)});
}

}  // namespace

const char* cause_of(Misfit::Kind kind) {
  using enum Misfit::Kind;
  const bool is_of_pair =
      kind == kDeltaAlready || kind == kWrongColumn || kind == kOtherUnits || kind == kUnrelated;
  return is_of_pair ? "delta" : "rotation";
}

std::string describe(const Misfit& misfit, std::span<const Misfit> found, const Delta& parts,
                     Role role, const DataNames& names) {
  const bool of_state = role == Role::kState;
  const std::string twin = of_state ? "state_" : "";
  const auto part_option = [&](const char* kind) {
    return uses_flags() ? option(twin + lower_case(kind))
                        : message(twin, "relative=[", kind, "(...)]");
  };
  const Declared declared = declared_at(parts, misfit.dimension, twin);
  const std::string own = of_state ? "state " + label(names.state, misfit.dimension)
                                   : "action " + label(names.actions, misfit.dimension);
  const std::string other = misfit.other < 0 ? "" : "state " + label(names.state, misfit.other);
  const std::string leave_out =
      declared.name.empty() ? "leave it out of " + option("delta") : "leave out " + declared.name;
  const std::string where =
      declared.name + ": in the " + (of_state || misfit.is_in_state ? "state, " : "actions, ");
  const char* const degrees = declared.is_angle ? "period=360" : "degrees";
  const std::string value = digits(misfit.value, 3);
  switch (misfit.kind) {
    using enum Misfit::Kind;
    case kDeltaAlready:
      return message(own, " is a delta or a velocity already, or has other units than the state, ",
                     "so it cannot subtract the state: ", leave_out);
    case kOtherUnits:
      return message(other, " is ", value, " times ", own,
                     ", so the two have other units: convert one of them in ", option("prepare"));
    case kUnrelated:
      return message(own, " subtracts ", other, ", which does not follow it and is ", value,
                     " away on average: name the right columns with ", option("state"), ", or ",
                     leave_out);
    case kWrongColumn:
      return message(own, " follows ", other, ", but it subtracts another column, which is ", value,
                     " away on average: give ",
                     declared.name.empty()
                         ? right_columns(found, parts)
                         : message(declared.name,
                                   " state_at=", misfit.other - misfit.dimension + declared.at));
    case kWraps:
      return message(
          "the delta of ", own, " jumps by a full turn of ", digits(misfit.value, 5),
          ", so it is an angle that wraps: use ", part_option("Pose"), " for an end effector, or ",
          part_option("Angle"), " for a joint",
          misfit.value == kRadianTurn ? "" : ", with period=" + digits(misfit.value, 10));
    case kFlips:
      return message(own, " is in a rotation vector that turns round at half a turn, so its delta ",
                     "jumps: use ", part_option("Pose"));
    case kQuaternionDelta:
      return message("the four deltas from ", own, " on are of a quaternion, and the difference ",
                     "of two quaternions is no rotation: use ", part_option("Pose"));
    case kDegrees:
      return message(where, "angles reach ", digits(misfit.value, 4), ", as degrees do: add ",
                     degrees);
    case kRadians: return message(where, "angles wrap at 2π, as radians do: leave out ", degrees);
    case kNotUnit:
      return message(where, "the rotation has a vector of length ", value,
                     ", where that form has 1: give the pose's right first column and form");
    case kQuaternion: break;
  }
  return where + "the rotation is a quaternion: declare it as quat_xyzw or quat_wxyz";
}

}  // namespace stepform::host
