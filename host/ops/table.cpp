#include <algorithm>
#include <cmath>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "kernels/make_table.hpp"
#include "stepform/table.hpp"

namespace stepform {
namespace {

double usual_eps(Convention convention) {
  if (convention == Convention::kGr00t || convention == Convention::kGr00tN15) return 0;
  return convention == Convention::kOpenpi ? 1e-6 : 1e-8;
}

}  // namespace

Dims table_shape(const Formula& formula, const Dims& statistics, std::int64_t width) {
  if (statistics.rank() != 1 && statistics.rank() != 2) {
    host::fail("statistics must be [width] or [steps, width], not ", statistics);
  }
  if (formula.clip && !(*formula.clip > 0))
    host::fail("clip must be positive, not ", *formula.clip);
  if (formula.min_spread && !(*formula.min_spread >= 0)) {
    host::fail("min_spread must be 0 or more, not ", *formula.min_spread);
  }
  if (formula.eps && !(*formula.eps > 0 && std::isfinite(*formula.eps))) {
    host::fail("eps must be positive and finite, not ", *formula.eps);
  }
  if (formula.eps && usual_eps(formula.convention) == 0) {
    host::fail("convention gr00t has no eps");
  }
  const bool forward = formula.direction == Direction::kNormalize;
  if (forward && width > statistics[-1]) {
    host::fail("the data has width ", width, ", but the statistics have width ", statistics[-1]);
  }
  const std::int64_t steps = statistics.rank() == 2 ? statistics[0] : 1;
  if (width < 0 || steps < 0 || width > kMaxTableCells / std::max<std::int64_t>(steps, 1)) {
    host::fail("a table may have from 0 to ", kMaxTableCells, " cells, not ", Dims{steps, width});
  }
  const Convention clamping = forward ? Convention::kOpenvla : Convention::kGr00t;
  const bool bounds_quantiles =
      formula.convention == Convention::kGr00tN15 && formula.mode == Mode::kQuantile;
  const bool clamps = (forward && (formula.clip.has_value() || bounds_quantiles)) ||
                      (formula.convention == clamping && formula.mode != Mode::kMeanStd);
  Dims shape{clamps ? kernels::kClampedPlanes : kernels::kPlainPlanes};
  if (statistics.rank() == 2) shape.push_back(statistics[0]);
  shape.push_back(width);
  return shape;
}

void make_table(const Formula& formula, const ConstView& first, const ConstView& second,
                const ConstView* mask, const View& table, const Context& context) {
  host::check_input("the first statistic", first, context);
  host::check_input("the second statistic", second, context);
  if (first.shape != second.shape) {
    host::fail("the statistics differ in shape: ", first.shape, " and ", second.shape);
  }
  const std::int64_t width = table.rank() == 0 ? 0 : table.shape[-1];
  host::check_dense("table", table, compute_dtype(table.dtype, table.dtype),
                    table_shape(formula, first.shape, width), context);
  if (mask != nullptr) {
    host::check_dense("mask", *mask, DType::kBool, {mask->size()}, context);
    if (mask->size() > first.shape[-1] || mask->size() < std::min(width, first.shape[-1])) {
      host::fail("mask has ", mask->size(), " booleans, but the data has width ", width,
                 " and the statistics have width ", first.shape[-1]);
    }
  }
  for (const ConstView* input : {&first, &second, mask}) {
    if (input != nullptr) host::check_apart("table", table, "an input", *input);
  }
  if (table.size() == 0) return;

  const kernels::MakeTableArgs args{
      .first = kernels::Matrix::of(first),
      .second = kernels::Matrix::of(second),
      .mask = mask == nullptr ? nullptr : static_cast<const std::uint8_t*>(mask->data),
      .mask_width = mask == nullptr ? 0 : mask->size(),
      .is_range = formula.mode != Mode::kMeanStd,
      .is_min_max = formula.mode == Mode::kMinMax,
      .inverse = formula.direction == Direction::kUnnormalize,
      .convention = formula.convention,
      .clip = formula.clip.value_or(HUGE_VAL),
      .min_spread = formula.min_spread.value_or(-HUGE_VAL),
      .eps = formula.eps.value_or(usual_eps(formula.convention)),
      .table = table.mutable_data(),
      .is_float64 = table.dtype == DType::kFloat64,
      .clamps = table.shape[0] == kernels::kClampedPlanes,
      .steps = table.rank() == 3 ? table.shape[1] : 1,
      .width = width};
  (context.device.is_cuda() ? kernels::cuda::make_table : kernels::cpu::make_table)(args, context);
}

}  // namespace stepform
