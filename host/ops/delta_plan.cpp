#include <algorithm>
#include <array>
#include <string>
#include <utility>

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
  constexpr std::array kNames{"delta dimension ", "the angle at column ", "the pose at column ",
                              "the sine and cosine of column "};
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

/// One for each column.
void add_parts(const Sincos& span, std::vector<Part>& parts) {
  if (span.count < 1 || span.count > kMaxRelativeWidth)
    fail("a count of sines and cosines must be from 1 to ", kMaxRelativeWidth, ", not ",
         span.count);
  const int at = column_of("the at of sines and cosines", span.at);
  for (int i = 0; i < span.count; ++i) {
    parts.push_back(single_column(Part::Kind::kSincos, at + i, -1));
    parts.back().cosine = static_cast<int>(span.count);
  }
}

/// How errors speak of a track.
struct TrackWords {
  const char* name;
  const char* has;
};
constexpr TrackWords kOfActions{"action", "the actions have"};
constexpr TrackWords kOfState{"state", "the state has"};

void check_fits(const Part& part, const kernels::Placement& in, const char* name, const char* owner,
                int64_t width) {
  const int last = in.column + part.width(in) - 1;
  if (last < width) return;
  const std::string columns = part.is_pose() ? host::message("columns ", in.column, " to ", last)
                                             : host::message("column ", last);
  fail(describe(part), " needs ", name, " ", columns, ", but ", owner, " width ", width);
}

/// The parts that change their columns, checked and in the order of those.
std::vector<Part> declared_parts(const Delta& delta, int64_t width, int64_t state_width,
                                 const TrackWords& track = kOfActions) {
  std::vector<Part> parts;
  const std::vector<int64_t> columns = delta_columns(delta, width, state_width);
  for (int at = 0; at < std::ssize(columns); ++at) {
    if (columns[at] < 0) continue;
    parts.push_back(single_column(Part::Kind::kPlain, at, column_of("state_index", columns[at])));
  }
  for (const Angle& angle : delta.angles) parts.push_back(part_of(angle));
  for (const Pose& pose : delta.poses) parts.push_back(part_of(pose));
  for (const Sincos& span : delta.sincos) add_parts(span, parts);
  std::ranges::stable_sort(parts, {}, [](const Part& part) { return part.stored.column; });
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Part& part = parts[i];
    if (i + 1 < parts.size() &&
        parts[i + 1].stored.column < part.stored.column + part.width(part.stored)) {
      fail(describe(part), " and ", describe(parts[i + 1]), " overlap: both take ", track.name,
           " column ", parts[i + 1].stored.column);
    }
    check_fits(part, part.stored, track.name, track.has, width);
    if (!part.reads_state()) continue;
    if (state_width == 0) fail(describe(part), " needs a state, and there is none");
    check_fits(part, part.state, "state", "the state has", state_width);
  }
  return parts;
}

int64_t checked_model_width(const std::vector<Part>& declared, int64_t width) {
  int64_t model = width;
  for (const Part& part : declared)
    model +=
        part.kind == Part::Kind::kSincos ? 1 : part.width(part.model) - part.width(part.stored);
  if (std::max(width, model) > kMaxRelativeWidth) {
    fail("rows with poses, angles or slots may have ", kMaxRelativeWidth, " columns, not ",
         std::max(width, model));
  }
  return model;
}

/// A part for every stored column, with its place among the model's.
std::vector<Part> laid_out(const std::vector<Part>& declared, int64_t width) {
  std::vector<Part> parts;
  auto next = declared.begin();
  int sines = 0;  // Of a span whose cosines are still to come.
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
    if (part.kind == Part::Kind::kSincos && ++sines == part.cosine)
      dimension += std::exchange(sines, 0);
  }
  return parts;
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

int64_t model_state_width(const Delta& delta, int64_t state_width) {
  if (!delta.changes_rows()) return state_width;
  if (state_width == 0)
    fail("state_delta, state_relative and state_sincos need a state, and there is none");
  for (int64_t d = state_width; d < std::ssize(delta.dimensions); ++d) {
    if (delta.dimensions[d])
      fail("state_delta names dimension ", d, ", but the state has width ", state_width);
  }
  return checked_model_width(declared_parts(delta, state_width, state_width, kOfState),
                             state_width);
}

std::vector<int64_t> stored_columns(const Delta& delta, int64_t width) {
  const Delta resizing{.poses = delta.poses, .sincos = delta.sincos};
  std::vector<int64_t> columns(model_width(resizing, width, kMaxWidth));
  for (const Part& part : laid_out(declared_parts(resizing, width, kMaxWidth), width)) {
    for (int i = 0; i < part.width(part.model); ++i)
      columns[part.model.column + i] =
          part.stored.column + std::min(i, part.width(part.stored) - 1);
    columns[part.model.column + part.cosine] = part.stored.column;
  }
  return columns;
}

int64_t stored_width(const Delta& delta, int64_t model_width) {
  std::vector<Part> parts(delta.poses.size());
  std::ranges::transform(delta.poses, parts.begin(),
                         [](const Pose& pose) { return part_of(pose); });
  for (const Sincos& span : delta.sincos) add_parts(span, parts);
  std::ranges::sort(parts, {}, [](const Part& part) { return part.stored.column; });
  int shift = 0;
  for (Part& part : parts) {
    shift += part.is_pose() ? 0 : 1;
    part.model.column = part.stored.column + shift;
    check_fits(part, part.model, "the model's", "the data has", model_width);
    shift += part.width(part.model) - part.width(part.stored);
  }
  return model_width - shift;
}

DeltaPlan::DeltaPlan(const Delta& delta, int64_t width, int64_t state_width, const Context& context)
    : width_(width), pose_count_(std::ssize(delta.poses)), has_sincos_(!delta.sincos.empty()) {
  if (width < 1) fail("the actions must have a width of at least 1, not ", width);
  const std::vector<Part> declared = declared_parts(delta, width, state_width);
  model_width_ = checked_model_width(declared, width);
  for (const Part& part : declared) {
    if (!part.reads_state()) continue;
    least_state_width_ =
        std::max<int64_t>(least_state_width_, part.state.column + part.width(part.state));
  }
  const std::vector<Part> parts = laid_out(declared, width);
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

void host::refuse_sincos(bool has_sincos) {
  if (has_sincos)
    fail("sines and cosines cannot be undone, so only the state's encoding takes them");
}

}  // namespace stepform
