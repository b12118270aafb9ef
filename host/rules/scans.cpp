// The rules that need every row, since what they look for may be in one.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/rules/misfits.hpp"
#include "host/rules/turns.hpp"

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

/// Neighbouring deltas of neighbouring state columns, which one vector loop takes.
struct DeltaRun {
  int64_t dimension;
  int64_t column;
  int64_t count;
};

std::vector<DeltaRun> runs_of(const std::vector<int64_t>& columns) {
  std::vector<DeltaRun> runs;
  for (int64_t d = 0; d < std::ssize(columns); ++d) {
    if (columns[d] < 0) continue;
    if (d > 0 && columns[d - 1] >= 0 && columns[d - 1] + 1 == columns[d]) {
      ++runs.back().count;
    } else {
      runs.push_back({d, columns[d], 1});
    }
  }
  return runs;
}

// The share of its range that a wrap takes in one step, at the least. A
// gripper may take all of it, but it rests before and after, where an angle goes on turning.
constexpr double kLeastWrap = 0.8;
constexpr int64_t kTurningSteps = 5;

// Noise crosses its range by chance. Over half of uniform noise's steps are wider than this share
// of its range. An angle has such steps only where it wraps.
constexpr double kWideStep = 0.25;

bool is_noise(const Rows& rows, int64_t frames, int64_t column, double range) {
  int64_t wide = 0;
  for (int64_t row = 0; row + 1 < frames; ++row)
    wide += static_cast<int64_t>(std::abs(rows[row + 1][column] - rows[row][column]) >
                                 kWideStep * range);
  return 5 * wide > frames;
}

/// The mean step of a column in the steps from `first`, if it goes steadily in `direction`. Else 0.
double steady_step(const Rows& rows, int64_t column, int64_t first, double direction) {
  double path = 0;
  double most = 0;
  for (int64_t row = first; row < first + kTurningSteps; ++row) {
    const double step = std::abs(rows[row + 1][column] - rows[row][column]);
    path += step;
    most = std::max(most, step);
  }
  const double net = direction * (rows[first + kTurningSteps][column] - rows[first][column]);
  return net > 0.9 * path && net > 1.5 * most ? net / kTurningSteps : 0;
}

/// A period as people give it: a power of two, a turn in radians, or else with three digits.
double round_period(double period) {
  for (const double usual : {std::exp2(std::round(std::log2(period))), kRadianTurn}) {
    if (std::abs(period - usual) < 0.01 * usual) return usual;
  }
  const double unit = std::pow(10, std::floor(std::log10(period)) - 2);
  return std::round(period / unit) * unit;
}

/// The period, if the jump after `row` goes from one end of the `range` to the other, and the
/// column turns on through it. Else 0.
double period_at(const Rows& rows, int64_t column, int64_t row, double range) {
  const double jump = rows[row + 1][column] - rows[row][column];
  const double direction = -std::copysign(1.0, jump);
  const double before = steady_step(rows, column, row - kTurningSteps, direction);
  const double after = steady_step(rows, column, row + 1, direction);
  if (before == 0 || after == 0 || range - std::abs(jump) > 2 * (before + after)) return 0;
  return round_period(std::abs(jump) + (before + after) / 2);
}

/// Whether a column is among three that go from one form of a rotation vector to the other.
bool flips_at(const Rows& rows, int64_t column, int64_t row) {
  for (int64_t at = std::max<int64_t>(column - 2, 0); at <= std::min(column, rows.width - 3);
       ++at) {
    const Vector3 now{rows[row][at], rows[row][at + 1], rows[row][at + 2]};
    const Vector3 next{rows[row + 1][at], rows[row + 1][at + 1], rows[row + 1][at + 2]};
    if (now[column - at] == -next[column - at]) continue;  // So do a hand's two commands.
    for (const double turn : {kRadianTurn, kDegreeTurn}) {
      if (std::abs(length_of(now) - turn / 2) < kNearEnd * turn &&
          distance_between(flipped(now, turn), next) < kNearEnd * turn) {
        return true;
      }
    }
  }
  return false;
}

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
  const std::vector<DeltaRun> runs = runs_of(columns);
  for (std::size_t episode = 0; episode + 1 < offsets.size(); ++episode) {
    int64_t held = offsets[episode];
    for (int64_t row = held; row < offsets[episode + 1]; ++row) {
      if (row - held >= hold_window) held = row;
      const float* const now = state[row];
      const float* const next = row + 1 < offsets[episode + 1] ? state[row + 1] : now;
#pragma omp simd
      for (int64_t column = 0; column < state.width; ++column) {
        low[column] = now[column] < low[column] ? now[column] : low[column];
        raise_to(high[column], now[column]);
        raise_to(step[column], std::abs(next[column] - now[column]));
      }
      for (const DeltaRun& run : runs) {
        float* const most = jump.data() + run.dimension;
        const float* const action = actions[held] + run.dimension;
        const float* const base = now + run.column;
#pragma omp simd
        for (int64_t i = 0; i < run.count; ++i) raise_to(most[i], std::abs(action[i] - base[i]));
      }
    }
  }
  Extremes found{std::vector(actions.width, 0.0),
                 {low.begin(), low.end()},
                 {high.begin(), high.end()},
                 {step.begin(), step.end()}};
  for (std::size_t d = 0; d < columns.size(); ++d) {
    if (columns[d] >= 0) found.jump[d] = std::max(jump[d], has_other_steps ? step[columns[d]] : 0);
  }
  return found;
}

std::vector<int64_t> jumping_deltas(const Extremes& extremes, const Delta& delta) {
  const std::vector<int64_t> columns =
      delta_columns(delta, std::ssize(extremes.jump), std::ssize(extremes.state_low));
  std::vector<int64_t> suspects;
  for (int64_t d = 0; d < std::ssize(columns); ++d) {
    if (columns[d] < 0) continue;
    const double range = extremes.state_high[columns[d]] - extremes.state_low[columns[d]];
    const double step = extremes.state_step.empty() ? range : extremes.state_step[columns[d]];
    if (std::min(extremes.jump[d], step) > kLeastWrap * range && extremes.jump[d] < 2 * range)
      suspects.push_back(d);
  }
  return suspects;
}

std::vector<Misfit> find_wraps(const EpisodesView& episodes, std::span<const int64_t> suspects,
                               const Extremes& extremes, const Delta& delta) {
  const std::span offsets = checked_offsets(episodes.offsets, episodes.actions.shape[0]);
  const Rows state("state", *episodes.state);
  const std::vector<int64_t> columns = delta_columns(delta, episodes.actions.shape[1], state.width);
  const auto misfit_of = [&](int64_t d) -> std::optional<Misfit> {
    const int64_t column = columns[d];
    const double range = extremes.state_high[column] - extremes.state_low[column];
    if (is_noise(state, offsets.back(), column, range)) return {};
    for (std::size_t episode = 0; episode + 1 < offsets.size(); ++episode) {
      const int64_t first = offsets[episode];
      const int64_t last = offsets[episode + 1] - 1;
      for (int64_t row = first; row < last; ++row) {
        if (!(std::abs(state[row + 1][column] - state[row][column]) > kLeastWrap * range)) continue;
        if (flips_at(state, column, row)) return Misfit{Misfit::Kind::kFlips, d};
        if (row - kTurningSteps < first || row + kTurningSteps >= last) continue;
        if (const double period = period_at(state, column, row, range); period > 0)
          return Misfit{Misfit::Kind::kWraps, d, false, -1, period};
      }
    }
    return {};
  };
  std::vector<Misfit> found;
  for (const int64_t d : suspects) {
    if (const std::optional<Misfit> misfit = misfit_of(d)) found.push_back(*misfit);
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
