// The rules that need every row, since what they look for may be in one.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/rules/misfits.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

struct Rows {
  const float* values = nullptr;
  int64_t width = 0;

  Rows() = default;
  Rows(const char* name, const ConstView& view)
      : values(static_cast<const float*>(view.data)), width(view.shape[1]) {
    check_dense(name, view, DType::kFloat32, view.shape, {});
  }
  const float* operator[](int64_t row) const { return values + row * width; }
};

/// NaN changes nothing.
void raise_to(float& most, float value) { most = value > most ? value : most; }

}  // namespace

std::span<const int64_t> checked_offsets(const ConstView& offsets, int64_t frames) {
  check_dense("offsets", offsets, DType::kInt64, offsets.shape, {});
  const std::span rows(static_cast<const int64_t*>(offsets.data),
                       static_cast<std::size_t>(offsets.size()));
  if (rows.front() != 0 || rows.back() != frames || !std::ranges::is_sorted(rows))
    fail("offsets must rise from 0 to the number of frames");
  return rows;
}

Extremes extremes_in(const Statistics& exact, const Delta& delta, const ChunkWindow& window,
                     int64_t width) {
  // A wrap shows at once, at the two steps nearest the frame. Later steps also hold motion.
  std::vector<int64_t> steps(window.horizon);
  std::iota(steps.begin(), steps.end(), 0);
  std::ranges::stable_sort(
      steps, {}, [&](int64_t step) { return std::abs(window.first_step + step * window.stride); });
  steps.resize(std::min<int64_t>(window.horizon, 2));
  const std::vector<int64_t> columns = stored_columns(delta, width);
  const int64_t dimensions = std::ssize(columns);
  Extremes found{std::vector(width, 0.0), {}, {}};
  for (const char* const end : {"per_timestamp_min", "per_timestamp_max"}) {
    const Array& field = exact.actions.at(end);
    check_dense(end, field.view(), DType::kFloat64, {window.horizon, dimensions}, {});
    for (const int64_t step : steps) {
      for (int64_t d = 0; d < dimensions; ++d) {
        double& jump = found.jump[columns[d]];
        jump = std::max(jump, std::abs(field.data<double>()[step * dimensions + d]));
      }
    }
  }
  const auto of_state = [&](const char* name) {
    const Array& field = exact.state->at(name);
    return std::vector(field.data<double>(), field.data<double>() + field.view().size());
  };
  if (exact.state) {
    found.state_low = of_state("min");
    found.state_high = of_state("max");
  }
  return found;
}

Extremes find_extremes(const EpisodesView& episodes, const Delta& delta, int64_t hold_window,
                       bool has_other_steps) {
  check_episodes(episodes, {});
  const std::span offsets = checked_offsets(episodes.offsets, episodes.actions.shape[0]);
  const Rows actions("actions", episodes.actions);
  const Rows state = episodes.state ? Rows("state", *episodes.state) : Rows();
  const std::vector<int64_t> columns = delta_columns(delta, actions.width, state.width);
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> low(state.width, kInfinity);
  std::vector<float> high(state.width, -kInfinity);
  std::vector<float> step(state.width);
  std::vector<float> jump(columns.size());
  for (std::size_t episode = 0; episode + 1 < offsets.size(); ++episode) {
    int64_t held = offsets[episode];
    for (int64_t row = held; row < offsets[episode + 1]; ++row) {
      if (row - held >= hold_window) held = row;
      const float* const now = state[row];
      const float* const next =
          has_other_steps && row + 1 < offsets[episode + 1] ? state[row + 1] : now;
#pragma omp simd
      for (int64_t column = 0; column < state.width; ++column) {
        low[column] = now[column] < low[column] ? now[column] : low[column];
        raise_to(high[column], now[column]);
        raise_to(step[column], std::abs(next[column] - now[column]));
      }
      for (std::size_t d = 0; d < columns.size(); ++d) {
        if (columns[d] >= 0) raise_to(jump[d], std::abs(actions[held][d] - now[columns[d]]));
      }
    }
  }
  Extremes found{
      std::vector(actions.width, 0.0), {low.begin(), low.end()}, {high.begin(), high.end()}};
  for (std::size_t d = 0; d < columns.size(); ++d) {
    if (columns[d] >= 0) found.jump[d] = std::max(jump[d], step[columns[d]]);
  }
  return found;
}

std::optional<Press> find_lost_press(const EpisodesView& episodes, int64_t hold_window) {
  check_episodes(episodes, {});
  const std::span offsets = checked_offsets(episodes.offsets, episodes.actions.shape[0]);
  const Rows actions("actions", episodes.actions);
  if (hold_window <= 1) return {};
  const auto is_pressed = [](float value) { return std::abs(value) > 0; };
  // For each column, where its press began, as long as no held row has been part of it.
  std::vector<int64_t> began(actions.width);
  for (std::size_t episode = 0; episode + 1 < offsets.size(); ++episode) {
    std::ranges::fill(began, -1);
    for (int64_t row = offsets[episode] + 1; row < offsets[episode + 1]; ++row) {
      const bool is_held = (row - offsets[episode]) % hold_window == 0;
      for (int64_t d = 0; d < actions.width; ++d) {
        if (!is_pressed(actions[row][d])) {
          if (began[d] >= 0) return Press{d, began[d]};
        } else if (is_held) {
          began[d] = -1;
        } else if (!is_pressed(actions[row - 1][d])) {
          began[d] = row;
        }
      }
    }
  }
  return {};
}

}  // namespace stepform::host
