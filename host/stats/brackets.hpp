#pragma once

#include <cstdint>
#include <vector>

#include "kernels/stats/scan.hpp"

namespace stepform::host {

/// Keys that should surround a rank, and at most how many should lie strictly between them.
struct Bracket {
  kernels::Key low;
  kernels::Key high;
  std::int64_t between;
  double quantile;
  /// The least room in which an interval that narrows should keep the rank, or 0 if it must not.
  std::int64_t least_room = 0;
  bool is_shared = false;  ///< By all the groups of a dimension, whose keys are then kept once.
};

/// What a guess is for.
struct GuessScope {
  std::int64_t frames;  ///< Of all the data. The series that is sampled may be only a part of it.
  bool on_cpu;          ///< Only the CPU's scans share keys and narrow.
};

/// A bracket for each group and, within it, each quantile, from a sample of the series.
std::vector<Bracket> guess_brackets(const kernels::Series& series, const GuessScope& scope,
                                    const std::vector<double>& quantiles,
                                    const kernels::Progress& progress, const Context& context);

/// A pass with an interval on each bracket. `starts` divides them among the groups.
///
/// Intervals collect their keys if `may_collect` and `workspace` bytes allow, which settles a rank
/// at once, or if it allows them all to as they narrow. The others get histograms, as fine as there
/// is room for.
kernels::Plan plan_pass(const kernels::Groups& groups, std::vector<Bracket> brackets,
                        std::vector<std::int64_t> starts, bool may_collect, std::int64_t workspace);

}  // namespace stepform::host
