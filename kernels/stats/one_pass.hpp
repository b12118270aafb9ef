#pragma once

// A first pass over data that is all on one device. It brackets, scans and selects there, and the
// engine sees only what it found.

#include <cmath>
#include <functional>
#include <vector>

#include "kernels/stats/moments.hpp"
#include "kernels/stats/plan.hpp"
#include "kernels/stats/sample.hpp"
#include "kernels/stats/series.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels {

/// The ranks that bracket a quantile in a sample of `size`. They may lie outside it.
struct SampleRanks {
  /// Standard deviations of the sample's rank, to either side. One miss among thousands of brackets
  /// costs a GPU more passes and waits, so they are wide enough to miss once in a million.
  static constexpr double kSigmas = 5;

  int64_t low;
  int64_t high;

  STEPFORM_SHARED static SampleRanks around(double quantile, int64_t size) {
    const double rank = quantile * static_cast<double>(size - 1);
    // The constant covers the skew of a rank near an end.
    const double reach = kSigmas * std::sqrt(rank * (1 - quantile)) + 8;
    return {static_cast<int64_t>(std::floor(rank - reach)),
            static_cast<int64_t>(std::ceil(rank + reach))};
  }
};

/// Room for `size` collected keys of each of some groups, one after another from `first` on.
struct KeyRoom {
  static constexpr int64_t kMostSize = int64_t{1} << 30;

  int64_t first;
  int64_t size;
};

struct WantedQuantile {
  double quantile;
  KeyRoom cells;
  KeyRoom pooled;
};

struct OnePassPlan {
  Series series;
  std::vector<Pick> sample{};
  std::vector<WantedQuantile> quantiles{};
  int64_t key_count = 0;

  Groups groups() const { return {series.rows.horizon, series.relative.width}; }
};

/// A rank's key lies from `low` to `high`. Unless they are equal, which settles it, the group has
/// `below` keys under that range and `inside` in it.
struct Located {
  Key low;
  Key high;
  int64_t below;
  int64_t inside;
};

/// The rest means nothing if there is a fault, or a cell with no values or with infinite ones.
struct OnePassResult {
  Fault fault;
  std::vector<Moments> cells;
  std::vector<Located> ranks;  ///< Per group and quantile: the ranks to either side.
};

namespace cpu {

/// Whether `one_pass` takes the series, in `workspace` bytes, and is quicker than a guess and a
/// scan. The answer does not depend on the threads, so neither do a mean's last bits.
bool one_pass_pays(const Series& series, int64_t quantiles, int64_t workspace);

/// `progress` is given no frames: it only lets the caller stop the work.
OnePassResult one_pass(const Series& series, const std::vector<double>& quantiles,
                       const std::function<void(int64_t)>& progress, const Context& context);

}  // namespace cpu

namespace cuda {

/// Runs the plans in one workspace, and waits once. Each series must have a frame.
std::vector<OnePassResult> one_pass(const std::vector<OnePassPlan>& plans, const Context& context);

}  // namespace cuda

}  // namespace stepform::kernels
