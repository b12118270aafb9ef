#include <algorithm>
#include <set>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/stats/counting.hpp"

namespace stepform::host {
namespace {

using std::int64_t;
using ColumnRows = std::vector<std::vector<int64_t>>;

const std::optional<std::vector<std::string>>& asked_columns(const RecipeOptions& options,
                                                             Role role) {
  return role == Role::kActions ? options.actions.columns : options.state.columns;
}

bool spells_an_order(const std::vector<std::string>& now, const std::vector<std::string>& then) {
  const auto is_joint = [](const std::string& name) { return name.find('/') != std::string::npos; };
  return now != then && (std::set(now.begin(), now.end()) == std::set(then.begin(), then.end()) ||
                         std::ranges::any_of(now, is_joint));
}

/// For each row in turn, its columns of all the frames. Column -1 is 0, whose subtraction changes
/// no bit.
Array stacked_columns(const ConstView& values, const ColumnRows& rows) {
  check_dense("episodes", values, DType::kFloat32, values.shape, {});
  const int64_t frames = values.shape[0];
  const int64_t width = values.shape[1];
  Array stacked(DType::kFloat32, {frames * std::ssize(rows), std::ssize(rows.front())});
  auto* out = stacked.data<float>();
  for (const std::vector<int64_t>& row : rows) {
    if (std::ranges::max(row) >= width) fail("the state has no column ", std::ranges::max(row));
    const auto* frame = static_cast<const float*>(values.data);
    for (int64_t i = 0; i < frames; ++i, frame += width) {
      for (const int64_t column : row) *out++ = column < 0 ? 0 : frame[column];
    }
  }
  return stacked;
}

Array repeated_offsets(const ConstView& offsets, int64_t times) {
  const auto* bounds = static_cast<const int64_t*>(offsets.data);
  const int64_t episodes = offsets.size() - 1;
  std::vector<int64_t> all{0};
  for (int64_t copy = 0; copy < times; ++copy) {
    for (int64_t e = 1; e <= episodes; ++e) all.push_back(copy * bounds[episodes] + bounds[e]);
  }
  return copy_to({all.data(), {std::ssize(all)}}, Device::cpu());
}

ColumnRows stored_rows_of(ColumnRows rows, const Delta& parts, int64_t width) {
  const std::vector<int64_t> stored = stored_columns(parts, width);
  for (std::vector<int64_t>& row : rows) {
    if (row.empty() || row.size() != rows.front().size()) fail("the rows must be equally long");
    for (int64_t& dimension : row) {
      if (dimension < 0 || dimension >= std::ssize(stored))
        fail("prepare changed the width, so statistics cannot be keyed by column");
      dimension = stored[dimension];
    }
  }
  return rows;
}

}  // namespace

Layout named_layout(const RecipeOptions& options, const Widths& model) {
  Layout layout;
  for (const auto& [role, width] : stored_widths(options, model)) {
    const auto& names = asked_columns(options, role);
    if (width == 0) continue;
    if (!names || names->size() != 1) return {};
    layout.columns(role).push_back({names->front(), {width}});
  }
  return layout;
}

std::optional<Layout> joints_to_refit(std::optional<Layout> earlier, const RecipeOptions& options) {
  if (!earlier || !counts_places(options)) return std::nullopt;
  const std::vector<std::string> none;
  for (const Role role : kRoles) {
    if (spells_an_order(asked_columns(options, role).value_or(none),
                        earlier->names().of(role).value_or(none))) {
      earlier->columns(role).clear();
    }
  }
  earlier->fps.reset();
  earlier->fps_is_integer = false;
  earlier->pooled_fps.clear();
  return earlier;
}

Episodes pooled_rows(const EpisodesView& episodes, Role role, const ColumnRows& rows,
                     const RecipeOptions& chunk) {
  check_episodes(episodes, {});
  const bool of_actions = role == Role::kActions;
  const Pairs pairs = of_actions ? pairs_of(chunk) : Pairs{};
  if (rows.empty()) fail("there are no rows to pool");
  if (!episodes.state && (!of_actions || !pairs.empty())) fail("these episodes have no state");
  const ConstView& values = of_actions ? episodes.actions : *episodes.state;
  const Delta poses{.poses = of_actions ? chunk.delta.poses : std::vector<Pose>{}};
  ColumnRows columns = stored_rows_of(rows, poses, values.shape[1]);

  Episodes pooled;
  pooled.actions = stacked_columns(values, columns);
  pooled.offsets = repeated_offsets(episodes.offsets, std::ssize(rows));
  if (pairs.empty()) return pooled;
  for (std::vector<int64_t>& row : columns) {
    for (int64_t& column : row) column = pairs.contains(column) ? pairs.at(column) : -1;
  }
  pooled.state = stacked_columns(*episodes.state, columns);
  return pooled;
}

}  // namespace stepform::host
