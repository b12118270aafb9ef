#include <algorithm>
#include <cmath>
#include <vector>

#include "host/checks.hpp"
#include "host/jobs/correlation.hpp"
#include "host/message.hpp"

namespace stepform::host {
namespace {

constexpr std::int64_t kMostCorrelatedCells = 8192;
constexpr double kJitter = 1e-6;
constexpr double kLeastDeviation = 1e-6;

}  // namespace

void check_cells(std::int64_t horizon, std::int64_t width) {
  if (horizon * width > kMostCorrelatedCells)
    fail("a correlation may have ", kMostCorrelatedCells, " cells, not ", horizon, " x ", width);
}

std::int64_t correlated_width(const RecipeOptions& options, std::int64_t width) {
  const std::int64_t padded =
      padded_width(width, options.actions.slots, options.actions.pad_to.value_or(0));
  check_cells(options.window.horizon, padded);
  return padded;
}

Array correlation_of(const ConstView& products, const ConstView& deviations,
                     const RecipeOptions& options) {
  using std::int64_t;
  const int64_t horizon = options.window.horizon;
  const int64_t width = deviations.size() / horizon;
  const int64_t cells = horizon * width;
  check_dense("deviations", deviations, DType::kFloat64, {horizon, width}, {});
  check_dense("products", products, DType::kFloat64, {cells, cells}, {});
  const int64_t padded = correlated_width(options, width);
  const auto* sums = static_cast<const double*>(products.data);

  struct Varying {
    int64_t cell;
    int64_t place;  ///< Among the padded ones.
    double norm;
  };
  std::vector<Varying> varying;
  for (int64_t cell = 0; cell < cells; ++cell) {
    if (static_cast<const double*>(deviations.data)[cell] < kLeastDeviation) continue;
    const std::vector<int64_t>& slots = options.actions.slots;
    const int64_t column = slots.empty() ? cell % width : slots[cell % width];
    varying.push_back({cell, cell / width * padded + column, std::sqrt(sums[cell * cells + cell])});
  }

  const int64_t size = horizon * padded;
  Array correlation(DType::kFloat64, {size, size});
  auto* out = correlation.data<double>();
  std::fill_n(out, size * size, 0);
  for (const Varying& a : varying) {
    for (const Varying& b : varying)
      out[a.place * size + b.place] = sums[a.cell * cells + b.cell] / (a.norm * b.norm);
  }
  for (int64_t place = 0; place < size; ++place) out[place * size + place] = 1 + kJitter;
  return correlation;
}

}  // namespace stepform::host
