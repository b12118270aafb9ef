#include <algorithm>
#include <array>
#include <string>

#include "host/message.hpp"
#include "host/ops/delta_plan.hpp"
#include "host/ops/rotation.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform {
namespace {

using host::fail;
using kernels::Part;
using std::int64_t;

constexpr std::array kFrameNames{"body", "world", "mixed", "absolute"};
/// Periods whose halves and reciprocals float32 holds with room to spare.
constexpr double kLeastPeriod = 1e-30;
constexpr double kMostPeriod = 1e30;

std::string describe(const Part& part) {
  constexpr std::array kNames{"delta dimension ", "the angle at column ", "the pose at column "};
  return host::message(kNames[static_cast<int>(part.kind)], part.stored.column);
}

int column_of(const char* name, int64_t column) {
  if (column < 0 || column >= kMaxWidth)
    fail(name, " must be from 0 to ", kMaxWidth - 1, ", not ", column);
  return static_cast<int>(column);
}

Part single_column(Part::Kind kind, int column, int state_column) {
  Part part{};
  part.kind = kind;
  part.stored.column = column;
  part.state.column = state_column;
  return part;
}

Part part_of(const Angle& angle) {
  if (!(angle.period >= kLeastPeriod && angle.period <= kMostPeriod)) {
    fail("an angle's period must be from ", kLeastPeriod, " to ", kMostPeriod, ", not ",
         angle.period);
  }
  const int at = column_of("an angle's at", angle.at);
  Part part = single_column(Part::Kind::kAngle, at,
                            column_of("an angle's state_at", angle.state_at.value_or(at)));
  part.period32 = kernels::Period<float>::of(angle.period);
  part.period64 = kernels::Period<double>::of(angle.period);
  return part;
}

Part part_of(const Pose& pose) {
  if (pose.frame > PoseFrame::kAbsolute)
    fail("no frame has the number ", static_cast<int>(pose.frame));
  Part part{};
  part.kind = Part::Kind::kPose;
  part.frame = pose.frame;
  part.stored = {column_of("a pose's at", pose.at), host::form_of(pose.rotation, pose.degrees)};
  part.model.form = host::form_of(pose.to.value_or(pose.rotation), pose.degrees);
  part.state = {column_of("a pose's state_at", pose.state_at.value_or(pose.at)),
                host::form_of(pose.state_rotation.value_or(pose.rotation), pose.degrees)};
  if (pose.frame == PoseFrame::kAbsolute) part.state.column = -1;
  return part;
}

void check_fits(const Part& part, const kernels::Placement& in, const char* name, const char* owner,
                int64_t width) {
  const int last = in.column + part.width(in) - 1;
  if (last < width) return;
  const std::string columns = part.is_pose() ? host::message("columns ", in.column, " to ", last)
                                             : host::message("column ", last);
  fail(describe(part), " needs ", name, " ", columns, ", but ", owner, " width ", width);
}

/// The angles, the poses and the plain deltas, which have been checked, in the order of their
/// columns.
std::vector<Part> declared_parts(const Delta& delta, int64_t width, int64_t state_width) {
  std::vector<Part> parts;
  const std::vector<int64_t> columns = delta_columns(delta, width, state_width);
  for (int at = 0; at < std::ssize(columns); ++at) {
    if (columns[at] < 0) continue;
    parts.push_back(single_column(Part::Kind::kPlain, at, column_of("state_index", columns[at])));
  }
  for (const Angle& angle : delta.angles) parts.push_back(part_of(angle));
  for (const Pose& pose : delta.poses) parts.push_back(part_of(pose));
  std::ranges::stable_sort(parts, {}, [](const Part& part) { return part.stored.column; });
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Part& part = parts[i];
    if (i + 1 < parts.size() &&
        parts[i + 1].stored.column < part.stored.column + part.width(part.stored)) {
      fail(describe(part), " and ", describe(parts[i + 1]), " overlap: both take action column ",
           parts[i + 1].stored.column);
    }
    check_fits(part, part.stored, "action", "the actions have", width);
    if (!part.reads_state()) continue;
    if (state_width == 0) fail(describe(part), " needs a state, and there is none");
    check_fits(part, part.state, "state", "the state has", state_width);
  }
  return parts;
}

int64_t checked_model_width(const std::vector<Part>& declared, int64_t width) {
  int64_t model = width;
  for (const Part& part : declared) model += part.width(part.model) - part.width(part.stored);
  if (std::max(width, model) > kMaxRelativeWidth) {
    fail("actions with poses or angles may have ", kMaxRelativeWidth, " columns, not ",
         std::max(width, model));
  }
  return model;
}

}  // namespace

PoseFrame parse_pose_frame(std::string_view name) {
  const auto* found = std::ranges::find(kFrameNames, name);
  if (found == kFrameNames.end()) {
    fail("'", name, "' is not a frame; the frames are body, world, mixed and absolute");
  }
  return static_cast<PoseFrame>(found - kFrameNames.begin());
}

int64_t model_width(const Delta& delta, int64_t width, int64_t state_width) {
  if (!delta.is_plain())
    return checked_model_width(declared_parts(delta, width, state_width), width);
  delta_columns(delta, width, state_width);
  return width;
}

int64_t stored_width(const Delta& delta, int64_t model_width) {
  std::vector<Part> poses(delta.poses.size());
  std::ranges::transform(delta.poses, poses.begin(),
                         [](const Pose& pose) { return part_of(pose); });
  std::ranges::sort(poses, {}, [](const Part& pose) { return pose.stored.column; });
  int shift = 0;
  for (Part& pose : poses) {
    pose.model.column = pose.stored.column + shift;
    check_fits(pose, pose.model, "the model's", "the data has", model_width);
    shift += pose.width(pose.model) - pose.width(pose.stored);
  }
  return model_width - shift;
}

DeltaPlan::DeltaPlan(const Delta& delta, int64_t width, int64_t state_width, const Context& context)
    : width_(width), pose_count_(std::ssize(delta.poses)) {
  if (width < 1) fail("the actions must have a width of at least 1, not ", width);
  const std::vector<Part> declared = declared_parts(delta, width, state_width);
  model_width_ = checked_model_width(declared, width);

  std::vector<Part> parts;
  auto next = declared.begin();
  for (int at = 0, dimension = 0, poses = 0; at < width;) {
    const bool is_declared = next != declared.end() && next->stored.column == at;
    Part part = is_declared ? *next++ : single_column(Part::Kind::kPlain, at, -1);
    part.model.column = dimension;
    part.pose = poses;
    part.slot = static_cast<int>(parts.size()) + (kernels::kPoseValues - 1) * poses;
    parts.push_back(part);
    at += part.width(part.stored);
    dimension += part.width(part.model);
    poses += part.is_pose() ? 1 : 0;
    if (part.reads_state()) {
      least_state_width_ =
          std::max<int64_t>(least_state_width_, part.state.column + part.width(part.state));
    }
  }
  parts_ = copy_to({parts.data(), DType::kUInt8, {std::ssize(parts), sizeof(Part)}}, context.device,
                   context.stream);
}

kernels::Parts host::check_plan(const DeltaPlan& plan, int64_t state_width,
                                const Context& context) {
  const View& parts = plan.parts();
  if (parts.device != context.device) {
    fail("the plan is on ", parts.device, ", but the call runs on ", context.device);
  }
  if (state_width < plan.least_state_width()) {
    fail("the plan needs a state of at least ", plan.least_state_width(), " columns, not ",
         state_width);
  }
  return {static_cast<const Part*>(parts.data), static_cast<int>(parts.shape[0]),
          static_cast<int>(plan.pose_count()), static_cast<int>(plan.width()),
          static_cast<int>(plan.model_width())};
}

}  // namespace stepform
