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
};

/// A bracket for each group and, within it, each quantile, from a sample of the series.
std::vector<Bracket> guess_brackets(const kernels::Series& series,
                                    const std::vector<double>& quantiles,
                                    const kernels::Progress& progress, const Context& context);

/// A pass with an interval on each bracket. `starts` divides them among the groups.
///
/// Intervals collect their keys if `may_collect` and `workspace` bytes allow, which settles a rank
/// at once. The others get histograms, as fine as there is room for.
kernels::Plan plan_pass(const kernels::Groups& groups, const std::vector<Bracket>& brackets,
                        std::vector<std::int64_t> starts, bool may_collect, std::int64_t workspace);

}  // namespace stepform::host
