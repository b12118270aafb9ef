#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "host/stats/goal.hpp"
#include "kernels/stats/scan.hpp"

namespace stepform::host {

/// Keys that should surround a quantile, and at most how many of one source should lie strictly
/// between them.
struct Bracket {
  kernels::Key low;
  kernels::Key high;
  std::int64_t between;
  double quantile;  ///< Where it lies in this source.
  /// The least room in which an interval that narrows should keep the rank, or 0 if it must not.
  std::int64_t least_room = 0;
  /// If all the groups of a dimension share it, their keys are kept once, and this source gets
  /// this part of the room for them.
  double shared_part = 0;

  bool is_shared() const { return shared_part > 0; }
};

/// One source's. All the sources of a mixture have the same ends.
using Brackets = std::vector<Bracket>;

inline double deviation_of(double quantile) { return std::sqrt(quantile * (1 - quantile)); }

/// About where a mixture's quantile lies among the `count` keys of a source that has these round
/// it.
inline double own_quantile(double quantile, const Counted& around, std::int64_t count) {
  const auto all = static_cast<double>(std::max<std::int64_t>(count, 1));
  return std::clamp(quantile, static_cast<double>(around.below) / all,
                    static_cast<double>(around.below + around.inside) / all);
}

/// What a guess sees of a source. It has a frame.
struct GuessSource {
  kernels::Series series;
  std::int64_t frames;  ///< Of the whole source.

  bool is_part() const { return frames > series.frame_count; }
};

/// For each source, a bracket for each group and, within it, each quantile, from a sample.
/// `shares` is empty unless the sources are a mixture's. The sources are on the context's device,
/// and `for_gpu` says whether a GPU may make the pass.
std::vector<Brackets> guess_brackets(std::span<const GuessSource> sources,
                                     std::span<const double> shares,
                                     const std::vector<double>& quantiles, bool for_gpu,
                                     const kernels::Progress& progress, const Context& context);

/// For each source, a pass with an interval on each bracket. `starts` divides them among the
/// groups.
///
/// Intervals collect their keys if `workspace` bytes allow, which settles a rank
/// at once, or if it allows them all to as they narrow. The others get histograms, as fine as there
/// is room for.
std::vector<kernels::Plan> plan_pass(const kernels::Groups& groups, std::vector<Brackets> sources,
                                     const std::vector<std::int64_t>& starts,
                                     std::int64_t workspace);

}  // namespace stepform::host
