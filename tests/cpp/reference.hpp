#pragma once

// The definitions, written plainly in float64.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tests/cpp/backend.hpp"

namespace stepform::test {

/// A random table whose cells float32 holds exactly.
struct ReferenceTable {
  Dims shape;
  Values cells;

  /// `steps` is 0 for a pooled table.
  ReferenceTable(int64_t steps, int64_t width, bool clamps = false)
      : shape(steps == 0 ? Dims{clamps ? 5 : 3, width} : Dims{clamps ? 5 : 3, steps, width}) {
    const std::vector<std::pair<double, double>> ranges{
        {-2, 2}, {0.25, 1}, {-1, 1}, {-2, -1}, {1, 2}};
    for (int plane = 0; plane < shape[0]; ++plane) {
      const Values values = random_values(count_of(shape) / shape[0], DType::kFloat32,
                                          ranges[plane].first, ranges[plane].second, plane + 1);
      cells.insert(cells.end(), values.begin(), values.end());
    }
  }

  double apply(double x, int64_t step, int64_t column) const {
    const int64_t plane = std::ssize(cells) / shape[0];
    const double* cell = cells.data() + (shape.rank() == 3 ? step * shape[2] : 0) + column;
    const double y = (x - cell[0]) * cell[plane] + cell[2 * plane];
    return shape[0] == 3 || std::isnan(y) ? y : std::clamp(y, cell[3 * plane], cell[4 * plane]);
  }

  Values apply(Values x, const Dims& x_shape) const {
    const int64_t width = x_shape[-1];
    const int64_t steps = x_shape.rank() > 1 ? x_shape[-2] : 1;
    for (int64_t i = 0; i < std::ssize(x); ++i) x[i] = apply(x[i], i / width % steps, i % width);
    return x;
  }
};

struct ReferenceStep {
  int64_t row;
  bool is_pad;
};

inline ReferenceStep reference_step(const std::vector<int64_t>& offsets, const ChunkWindow& window,
                                    int64_t frame, int64_t step) {
  const auto next = std::ranges::upper_bound(offsets, frame);
  const int64_t wanted = frame + window.first_step + step * window.stride;
  const int64_t nearest = std::clamp(wanted, next[-1], next[0] - 1);
  return {nearest - (nearest - next[-1]) % window.hold_window, nearest != wanted};
}

/// The row of each of the window's states, of which it has at least one.
inline std::vector<ReferenceStep> reference_history(const std::vector<int64_t>& offsets,
                                                    const ChunkWindow& window, int64_t frame) {
  if (window.state_steps.empty()) return {{frame, false}};
  std::vector<ReferenceStep> rows;
  rows.reserve(window.state_steps.size());
  for (const int64_t step : window.state_steps)
    rows.push_back(reference_step(offsets, {1, step}, frame, 0));
  return rows;
}

}  // namespace stepform::test
