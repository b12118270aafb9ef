#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>

#include "host/message.hpp"
#include "host/reader/summed_rows.hpp"
#include "host/recipe/executor_schedule.hpp"
#include "kernels/scalar.hpp"
#include "stepform/rotation.hpp"

namespace stepform::host {
namespace {

using UnitQuaternion = kernels::Quaternion<double>;

constexpr Context kThisThread{Device::cpu(), nullptr, 1};
constexpr std::int64_t kRotationOffset = 3;  ///< In a pose, after its position.

std::vector<std::int64_t> flagged_columns(const std::vector<bool>& flags, std::int64_t width) {
  std::vector<std::int64_t> columns;
  for (std::int64_t column = 0; column < std::min(std::ssize(flags), width); ++column) {
    if (flags[column]) columns.push_back(column);
  }
  return columns;
}

UnitQuaternion read_quaternion(const double* xyzw) {
  return {{xyzw[0], xyzw[1], xyzw[2]}, xyzw[3]};
}

UnitQuaternion sum_of(const UnitQuaternion& a, const UnitQuaternion& b) {
  return {a.v + b.v, a.w + b.w};
}

/// Of `q` and `-q`, which are one rotation, the one that is nearer to `other`.
UnitQuaternion signed_like(const UnitQuaternion& q, const UnitQuaternion& other) {
  return q * std::copysign(1.0, dot(q.v, other.v) + q.w * other.w);
}

UnitQuaternion slerp_between(const UnitQuaternion& from, UnitQuaternion to, double fraction) {
  to = signed_like(to, from);
  // The chord gives a small angle all its digits, which the dot product's arc cosine would not.
  const double angle = 2 * std::asin(std::sqrt(sum_of(to, from * -1).squared_length()) / 2);
  if (angle == 0) return from;
  return sum_of(from * std::sin((1 - fraction) * angle), to * std::sin(fraction * angle)) *
         (1 / std::sin(angle));
}

}  // namespace

Schedule::Schedule(const Recipe& recipe, std::int64_t width, const ExecutorOptions& options,
                   std::int64_t capacity)
    : options_(options),
      horizon_(recipe.options.window.horizon),
      first_step_(recipe.options.window.first_step),
      stride_(recipe.options.window.stride),
      duration_((horizon_ - 1) * stride_),
      width_(width),
      capacity_(capacity),
      poses_(recipe.options.delta.poses),
      angles_(recipe.options.delta.angles),
      flips_(recipe),
      binary_columns_(
          flagged_columns(recipe.options.actions.binary.value_or(std::vector<bool>()), width)),
      summed_columns_(flagged_columns(recipe.options.summed, width)),
      summed_ticks_(
          summed_columns_.empty() ? 1 : static_cast<double>(summed_rows(recipe.options.window))) {
  const std::int64_t size = quaternion_at(std::ssize(poses_), 0) + 2 * std::ssize(flips_.watched());
  memory_.resize((capacity + 1) * size);
  for (std::int64_t i = 0; i <= capacity; ++i) {
    spare_.push_back(&memory_[i * size]);
    decayed_.push_back(std::exp(-std::fabs(options.decay) * static_cast<double>(i)));
    total_weights_.push_back(total_weights_.back() + decayed_.back());
  }
  chunks_.reserve(capacity + 1);
}

Schedule::Workspace Schedule::workspace() const {
  return {std::vector<Share>(capacity_), std::vector<double>(width_), std::vector<double>(width_)};
}

void Schedule::stage(const ConstView& commands) {
  double* values = spare_.back();
  kernels::with_elements(commands.data, commands.dtype, [&](const auto* elements) {
    std::transform(elements, elements + horizon_ * width_, values,
                   [](auto element) { return kernels::convert<double>(element); });
  });
  for (std::int64_t index = 0; index < std::ssize(poses_); ++index) {
    const Pose& pose = poses_[index];
    ConstView stored(values + pose.at + kRotationOffset, {horizon_, rotation_width(pose.rotation)});
    stored.strides[0] = width_;
    convert_rotation(stored, pose.rotation, Rotation::kQuatXyzw, pose.degrees,
                     {values + quaternion_at(index, 0), {horizon_, 4}}, kThisThread);
  }
  staged_may_flip_ = stage_extremes();
}

bool Schedule::stage_extremes() {
  double* values = spare_.back();
  std::int64_t at = quaternion_at(std::ssize(poses_), 0);
  bool may_flip = false;
  for (const auto [column, jump] : flips_.watched()) {
    double low = values[column];
    double high = low;
    for (std::int64_t step = 1; step < horizon_; ++step) {
      low = std::min(low, values[step * width_ + column]);
      high = std::max(high, values[step * width_ + column]);
    }
    values[at] = low;
    values[at + 1] = high;
    for (std::size_t i = 0; options_.merge != Merge::kReplace && i < chunks_.size(); ++i) {
      low = std::min(low, chunks_[i].values[at]);
      high = std::max(high, chunks_[i].values[at + 1]);
    }
    may_flip = may_flip || high - low >= jump;
    at += 2;
  }
  return may_flip;
}

void Schedule::link(std::int64_t tick, double last_commanded) {
  const std::int64_t start = tick + first_step_;
  if (staged_may_flip_)
    may_flip_until_ = std::max(may_flip_until_, static_cast<double>(start + duration_));
  const auto place = std::ranges::lower_bound(chunks_, start, {}, &Chunk::start);
  if (place != chunks_.end() && place->start == start) {
    std::swap(place->values, spare_.back());  // Its fade goes on, so a repeat changes nothing.
    return;
  }
  chunks_.insert(place, {start, last_commanded, spare_.back()});
  spare_.pop_back();
  if (spare_.empty()) {
    forget(chunks_.front().start - first_step_);
    spare_.push_back(chunks_.front().values);
    chunks_.erase(chunks_.begin());
  }
}

void Schedule::forget(std::int64_t tick) {
  const auto last = static_cast<double>(tick + first_step_ + duration_);
  forgotten_until_ = std::max(forgotten_until_, last);
}

void Schedule::clear() {
  for (const Chunk& chunk : chunks_) spare_.push_back(chunk.values);
  chunks_.clear();
  forgotten_until_ = kNever;
  may_flip_until_ = kNever;
}

Schedule::Chunks::const_iterator Schedule::after(double tick) const {
  return std::ranges::upper_bound(
      chunks_, tick, {}, [](const Chunk& chunk) { return static_cast<double>(chunk.start); });
}

bool Schedule::covers(double tick) const {
  const auto next = after(tick);
  return tick > forgotten_until_ && next != chunks_.begin() &&
         tick <= static_cast<double>(next[-1].start + duration_);
}

void Schedule::refuse(double tick) const {
  const auto next = after(tick);
  const std::string reason =
      chunks_.empty()            ? "none has been pushed"
      : tick <= forgotten_until_ ? "it is so long past that they are forgotten"
      : next == chunks_.begin()
          ? message("the first begins at tick ", next->start)
          : message("the last before it ends at ", next[-1].start + duration_);
  fail<FrameError>("no chunk covers tick ", std::setprecision(16), tick, ": ", reason);
}

/// All chunks are equally long, so those that cover a tick are neighbours.
Schedule::Shares Schedule::find_shares(double tick, std::span<Share> shares) const {
  const auto end = after(tick);
  const auto begin = std::partition_point(chunks_.begin(), end, [&](const Chunk& chunk) {
    return static_cast<double>(chunk.start + duration_) < tick;
  });
  const std::int64_t count = options_.merge == Merge::kReplace ? 1 : end - begin;
  const double whole = std::floor(tick);
  const auto share_of = [&](std::int64_t age, double weight) {
    const Chunk& chunk = end[-1 - age];
    Share share{chunk.values, static_cast<std::int64_t>(whole) - chunk.start, tick - whole, weight};
    if (stride_ > 1) {
      share.fraction += static_cast<double>(share.step % stride_);
      share.fraction /= static_cast<double>(stride_);
      share.step /= stride_;
    }
    return share;
  };
  if (options_.merge == Merge::kEnsemble) {
    const double scale = 1 / total_weights_[count];
    for (std::int64_t age = 0; age < count; ++age) {
      shares[age] = share_of(age, scale * decayed_[options_.decay < 0 ? age : count - 1 - age]);
    }
    return shares.first(count);
  }
  std::int64_t age = 0;
  for (double unshared = 1; unshared > 0; ++age) {
    const double faded = tick - end[-1 - age].fades_in_from;
    const bool is_fading = age < count - 1 && faded < options_.blend_steps;
    const double part = !is_fading ? 1 : faded > 0 ? faded / options_.blend_steps : 0;
    shares[age] = share_of(age, unshared * part);
    unshared -= shares[age].weight;
  }
  return shares.first(age);
}

/// It sums differences from the newest chunk, so a value on which all agree comes out exactly.
void Schedule::mean_of_rows(Shares shares, double* command) const {
  const double* newest = row_of(shares.front());
  std::fill_n(command, width_, 0);
  for (const Share& share : shares) {
    const double* due = row_of(share);
    const double* next = share.fraction > 0 ? due + width_ : due;
    const double of_due = share.weight;
    const double of_change = share.weight * share.fraction;
#pragma omp simd
    for (std::int64_t i = 0; i < width_; ++i) {
      command[i] += of_due * (due[i] - newest[i]) + of_change * (next[i] - due[i]);
    }
  }
  for (std::int64_t i = 0; i < width_; ++i) command[i] += newest[i];
}

void Schedule::undo_flips(Shares shares, Workspace& workspace) const {
  const auto add_change = [&](const double* row, double weight) {
    for (const auto& own : flips_.watched()) workspace.row[own.column] = row[own.column];
    flips_.bring_near(workspace.row.data(), row_of(shares.front()));
    for (const auto& own : flips_.watched())
      workspace.command[own.column] += weight * (workspace.row[own.column] - row[own.column]);
  };
  for (const Share& share : shares) {
    add_change(row_of(share), share.weight * (1 - share.fraction));
    if (share.fraction > 0) add_change(row_of(share) + width_, share.weight * share.fraction);
  }
}

double Schedule::mean_of_angle(Shares shares, const Angle& angle) const {
  const auto value_of = [&](const Share& share) {
    const double* due = row_of(share) + angle.at;
    if (share.fraction == 0) return *due;
    return *due + share.fraction * std::remainder(due[width_] - *due, angle.period);
  };
  const double newest = value_of(shares.front());
  double difference = 0;
  for (const Share& share : shares) {
    difference += share.weight * std::remainder(value_of(share) - newest, angle.period);
  }
  return newest + difference;
}

/// Not of unit length.
Schedule::Quaternion Schedule::mean_of_rotation(Shares shares, std::int64_t pose) const {
  const auto value_of = [&](const Share& share) {
    const double* due = share.chunk + quaternion_at(pose, share.step);
    if (share.fraction == 0) return read_quaternion(due);
    return slerp_between(read_quaternion(due), read_quaternion(due + 4), share.fraction);
  };
  // Each takes the sign of the sum so far, so that the sum only grows, and never vanishes.
  Quaternion sum{};
  for (const Share& share : shares) {
    sum = sum_of(sum, signed_like(value_of(share), sum) * share.weight);
  }
  return sum;
}

void Schedule::merge(double tick, Workspace& workspace) const {
  const Shares shares = find_shares(tick, workspace.shares);
  double* command = workspace.command.data();
  const double* newest = row_of(shares.front());
  if (shares.size() == 1 && shares.front().fraction == 0) {
    std::copy_n(newest, width_, command);  // A rotation too keeps the bits that it was decoded to.
    return;
  }
  mean_of_rows(shares, command);
  if (tick <= may_flip_until_) undo_flips(shares, workspace);
  for (const std::int64_t column : binary_columns_) command[column] = newest[column];
  for (const std::int64_t column : summed_columns_) {  // Interpolating would change their sum.
    command[column] = 0;
    for (const Share& share : shares) command[column] += share.weight * row_of(share)[column];
  }
  for (const Angle& angle : angles_) command[angle.at] = mean_of_angle(shares, angle);
  for (std::int64_t index = 0; index < std::ssize(poses_); ++index) {
    const Pose& pose = poses_[index];
    const Quaternion mean = mean_of_rotation(shares, index);
    const std::array xyzw{mean.v.x, mean.v.y, mean.v.z, mean.w};
    const View stored(command + pose.at + kRotationOffset, {rotation_width(pose.rotation)});
    convert_rotation({xyzw.data(), {4}}, Rotation::kQuatXyzw, pose.rotation, pose.degrees, stored,
                     kThisThread);
  }
}

void Schedule::share_out_increments(Workspace& workspace) const {
  for (const std::int64_t column : summed_columns_) workspace.command[column] /= summed_ticks_;
}

}  // namespace stepform::host
