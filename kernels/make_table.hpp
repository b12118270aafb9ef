#pragma once

// Every normalization formula, as the table cell that computes it.

#include <cmath>

#include "kernels/cell.hpp"
#include "kernels/matrix.hpp"
#include "stepform/context.hpp"
#include "stepform/table.hpp"

namespace stepform::kernels {

struct MakeTableArgs {
  Matrix first;   ///< The mean, or the low end of the range.
  Matrix second;  ///< The std, or the high end.
  const uint8_t* mask;
  int64_t mask_width;
  bool is_range;
  bool is_min_max;
  bool inverse;
  Convention convention;
  double clip;        ///< Infinity for none.
  double min_spread;  ///< Minus infinity for none.
  double eps;         ///< What keeps a spread of 0 from dividing.
  void* table;        ///< `[planes, steps, width]`
  bool is_float64;
  bool clamps;
  int64_t steps;
  int64_t width;
};

STEPFORM_SHARED Cell<double> linear(double centre, double scale, double offset) {
  return {centre, scale, offset, -HUGE_VAL, HUGE_VAL};
}

STEPFORM_SHARED Cell<double> unchanged() { return Cell<double>::identity(); }

STEPFORM_SHARED Cell<double> constant(double value) { return linear(0, 0, value); }

STEPFORM_SHARED Cell<double> mean_std_cell(const MakeTableArgs& args, double mean, double std) {
  if (std < args.min_spread) return constant(args.inverse ? mean : 0);
  if (args.convention == Convention::kOpenpi || !args.inverse) std += args.eps;
  if (args.convention == Convention::kGr00t && std == 0) return unchanged();
  if (args.convention == Convention::kGr00tN15 && std == 0 && !args.inverse) return unchanged();
  return args.inverse ? linear(0, std, mean) : linear(mean, 1 / std, 0);
}

STEPFORM_SHARED Cell<double> range_cell(const MakeTableArgs& args, double low, double high) {
  double range = high - low;
  if (range < args.min_spread) return constant(args.inverse ? low + range / 2 : 0);
  if (args.convention == Convention::kOpenpi) range += args.eps;
  if (args.convention == Convention::kLerobot && range == 0) range = args.eps;
  if (args.convention == Convention::kOpenvla && !args.inverse) {
    if (range == 0 && args.is_min_max) return constant(0);
    return {low, 2 / (range + args.eps), -1, -1, 1};
  }
  if (args.convention == Convention::kGr00tN15 && !args.inverse) {
    if (args.is_min_max) return range == 0 ? constant(0) : linear(low, 2 / range, -1);
    Cell<double> cell = range == 0 ? unchanged() : linear(low, 2 / range, -1);
    cell.upper = args.clip == HUGE_VAL ? 1 : args.clip;
    cell.lower = -cell.upper;
    return cell;
  }
  if (args.convention == Convention::kGr00t) {
    // Clamping the result to the range is clamping the input to [-1, 1]. Where the range is a
    // point the bounds alone decide.
    if (args.inverse) {
      return {-1, range == 0 ? 1 : range / 2, low, lesser(low, high), greater(low, high)};
    }
    if (std::fabs(range) <= 1e-8 + 1e-5 * std::fabs(low)) return constant(0);
  }
  return args.inverse ? linear(-1, range / 2, low) : linear(low, 2 / range, -1);
}

STEPFORM_SHARED Cell<double> formula_cell(const MakeTableArgs& args, int64_t step, int64_t column) {
  if (column >= args.first.width) {  // A model's padding: mean 0 and std 1, or no range at all.
    const bool scaled = !args.is_range && args.convention == Convention::kOpenpi;
    return scaled ? linear(0, 1 + args.eps, 0) : unchanged();
  }
  auto first = args.first.at<double>(step, column);
  auto second = args.second.at<double>(step, column);
  if (column < args.mask_width && args.mask[column] == 0) {
    const bool zeroes = args.convention == Convention::kOpenvla && args.is_min_max && !args.inverse;
    return zeroes && first == second ? constant(0) : unchanged();
  }
  if (args.convention == Convention::kLerobot || args.convention == Convention::kGr00tN15) {
    first = static_cast<float>(first);
    second = static_cast<float>(second);
  }
  Cell<double> cell =
      args.is_range ? range_cell(args, first, second) : mean_std_cell(args, first, second);
  if (!args.inverse) {
    cell.lower = greater(cell.lower, -args.clip);
    cell.upper = lesser(cell.upper, args.clip);
  }
  return cell;
}

/// Rounds a cell to `T`, and moves the rounding error of its centre into its offset.
template <class T>
STEPFORM_SHARED void store_cell(const MakeTableArgs& args, int64_t index, Cell<double> cell) {
  // A spread so small that `T` cannot hold its reciprocal counts as none.
  if (!args.inverse && std::isinf(static_cast<T>(cell.scale))) cell = constant(0);
  const auto centre = static_cast<T>(cell.centre);
  if (centre != cell.centre && std::isfinite(centre)) {
    cell.offset = std::fma(centre - cell.centre, cell.scale, cell.offset);
  }
  const int64_t plane = args.steps * args.width;
  T* first = static_cast<T*>(args.table) + index;
  first[0] = centre;
  first[plane] = static_cast<T>(cell.scale);
  first[2 * plane] = static_cast<T>(cell.offset);
  if (args.clamps) {
    first[3 * plane] = static_cast<T>(cell.lower);
    first[4 * plane] = static_cast<T>(cell.upper);
  }
}

STEPFORM_SHARED void fill_cell(const MakeTableArgs& args, int64_t step, int64_t column) {
  const Cell<double> cell = formula_cell(args, step, column);
  if (args.is_float64) {
    store_cell<double>(args, step * args.width + column, cell);
  } else {
    store_cell<float>(args, step * args.width + column, cell);
  }
}

namespace cpu {
void make_table(const MakeTableArgs& args, const Context& context);
}
namespace cuda {
void make_table(const MakeTableArgs& args, const Context& context);
}

}  // namespace stepform::kernels
