// A layout's dimensions: where they lie, and what they are called.

#include <algorithm>

#include "host/message.hpp"
#include "host/recipe/derived.hpp"
#include "stepform/layout.hpp"

namespace stepform {
namespace {

using host::message;

/// The labels of the model's dimensions, from those of the stored ones.
std::vector<std::string> labels_after(const Delta& parts, const std::vector<std::string>& stored) {
  const std::vector<std::int64_t> sources = stored_columns(parts, std::ssize(stored));
  std::vector<std::string> labels;
  labels.reserve(sources.size());
  for (const std::int64_t column : sources) labels.push_back(stored[column]);
  const auto first_of = [&](std::int64_t column) {
    return labels.begin() + (std::ranges::find(sources, column) - sources.begin());
  };
  for (const Pose& pose : parts.poses) {
    auto label = first_of(pose.at);
    for (const char axis : {'x', 'y', 'z'}) *label++ = message("pose ", pose.at, " ", axis);
    const Rotation form = pose.to.value_or(pose.rotation);
    for (std::int64_t i = 0; i < rotation_width(form); ++i) {
      *label++ = message("pose ", pose.at, " ", to_string(form), "[", i, "]");
    }
  }
  for (const Sincos& span : parts.sincos) {
    const auto sines = first_of(span.at);
    for (std::int64_t i = 0; i < span.count; ++i) {
      sines[i] = "sin " + stored[span.at + i];
      sines[span.count + i] = "cos " + stored[span.at + i];
    }
  }
  return labels;
}

std::vector<Span> poses_and_angles_in(const Delta& parts) {
  std::vector<Span> spans;
  spans.reserve(parts.poses.size() + parts.angles.size());
  for (const Pose& pose : parts.poses) {
    spans.push_back({pose.at, pose.at + host::pose_width(pose.rotation)});
  }
  for (const Angle& angle : parts.angles) spans.push_back({angle.at, angle.at + 1});
  return spans;
}

}  // namespace

std::int64_t Column::width() const {
  // A declared shape may hold anything. No width near this one is ever read.
  constexpr std::int64_t kMost = std::int64_t{1} << 31;
  std::int64_t values = 1;
  for (const std::int64_t size : shape) {
    values = std::min(values * std::clamp<std::int64_t>(size, 0, kMost), kMost);
  }
  return values;
}

ColumnSpec Layout::names() const {
  if (actions.empty()) return {};
  ColumnSpec spec;
  for (const Role role : host::kRoles) {
    auto& own = spec.of(role).emplace();
    for (const Column& column : columns(role)) own.push_back(column.name);
  }
  return spec;
}

std::int64_t Layout::width(Role role) const {
  std::int64_t values = 0;
  for (const Column& column : columns(role)) values += column.width();
  return values;
}

std::vector<std::pair<Column, Span>> Layout::column_spans(Role role) const {
  std::vector<std::pair<Column, Span>> spans;
  for (const Column& column : columns(role)) {
    const std::int64_t start = spans.empty() ? 0 : spans.back().second.stop;
    spans.emplace_back(column, Span{start, start + column.width()});
  }
  return spans;
}

std::vector<std::pair<Group, Span>> Layout::group_spans(Role role) const {
  std::vector<std::pair<Group, Span>> spans;
  std::int64_t start = 0;
  for (const Column& column : columns(role)) {
    for (const Group& group : groups) {
      const bool fits = 0 <= group.start && group.start < group.end && group.end <= column.width();
      if (group.role != role || group.column != column.name || !fits) continue;
      spans.emplace_back(group, Span{start + group.start, start + group.end});
    }
    start += column.width();
  }
  return spans;
}

std::vector<std::string> Layout::declared_names(Role role) const {
  std::vector<std::string> all;
  for (const Column& column : columns(role)) {
    const std::vector<std::string>& own = column.dimension_names;
    if (std::ssize(own) == column.width()) {
      all.insert(all.end(), own.begin(), own.end());
    } else {
      all.resize(all.size() + column.width());
    }
  }
  return all;
}

std::vector<std::string> Layout::labels(Role role, std::int64_t count) const {
  const std::vector<Column>& own = columns(role);
  const bool is_one_unnamed = own.size() == 1 && count > 1 && own[0].dimension_names.empty();
  std::vector<std::string> all;
  if (count != width(role) || is_one_unnamed) {
    for (std::int64_t d = 0; d < count; ++d) all.push_back(std::to_string(d));
    return all;
  }
  for (const Column& column : own) {
    const bool is_named = std::ssize(column.dimension_names) == column.width();
    for (std::int64_t i = 0; i < column.width(); ++i) {
      all.push_back(is_named              ? column.dimension_names[i]
                    : column.width() == 1 ? column.name
                                          : message(column.name, "[", i, "]"));
    }
  }
  return all;
}

std::vector<std::string> Layout::model_labels(Role role, std::int64_t count,
                                              const RecipeOptions& options) const {
  if (role == Role::kActions) return for_model(options).labels(role, count);
  const Delta& parts = options.parts(role);
  return labels_after(parts, labels(role, stored_width(parts, count)));
}

Layout Layout::for_model(const RecipeOptions& options) const {
  const std::int64_t stored = width(Role::kActions);
  const std::vector<Span> parts = poses_and_angles_in(options.delta);
  if (parts.empty() || std::ranges::max(parts, {}, &Span::stop).stop > stored) return *this;
  const std::vector<std::int64_t> sources = stored_columns(options.delta, stored);
  const auto all = labels_after(options.delta, labels(Role::kActions, stored));
  Layout model = *this;
  Span span;
  for (Column& column : model.actions) {
    span = {span.stop, span.stop + column.width()};
    const auto meets = [&](Span part) { return part.start < span.stop && span.start < part.stop; };
    if (std::ranges::none_of(parts, meets)) continue;
    column.dimension_names.clear();
    for (std::size_t d = 0; d < sources.size(); ++d) {
      if (span.contains(sources[d])) column.dimension_names.push_back(all[d]);
    }
    column.shape = {std::ssize(column.dimension_names)};
  }
  return model;
}

Layout Layout::at_rate(std::optional<double> rate) const {
  Layout resampled = *this;
  if (!rate) return resampled;
  resampled.fps = rate;
  resampled.pooled_fps.clear();
  resampled.fps_is_measured = resampled.fps_is_integer = false;
  return resampled;
}

}  // namespace stepform
