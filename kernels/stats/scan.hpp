#pragma once

#include <functional>
#include <vector>

#include "kernels/stats/moments.hpp"
#include "kernels/stats/plan.hpp"
#include "kernels/stats/series.hpp"
#include "kernels/stats/shared_keys.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels {

/// What a scan adds to. `bins` and `keys` are on the scan's device, and the rest on the host.
struct ScanOutput {
  Moments* moments;  ///< Per cell, if the plan wants them.
  IntervalCounts* counts;
  int64_t* bins;
  Key* keys;
  SharedKeys* shared = nullptr;  ///< One for each of the plan's `shared_room`.
  Interval* narrowed = nullptr;  ///< The plan's own intervals, if it narrows.
};

using Progress = std::function<void(int64_t)>;

namespace cpu {

/// The most frames in a slab: one dimension's two columns then fit the second-level cache.
inline constexpr int64_t kSlabFrames = 32768;

/// Stops at the first slab that has a fault. `progress` is given frames only between two slabs,
/// and may then move the ends of the plan's intervals.
Fault scan(const Series& series, const Plan& plan, const ScanOutput& out, const Progress& progress,
           const Context& context);

}  // namespace cpu

namespace cuda {

/// Takes no plan that shares keys. If the plan narrows, it does that too, after as many frames as
/// the CPU would. Waits for its work.
Fault scan(const Series& series, const Plan& plan, const ScanOutput& out, const Context& context);

/// Answers on the GPU, so that the histograms never travel.
std::vector<BinAnswer> find_bins(const int64_t* bins, const std::vector<BinQuery>& queries,
                                 const Context& context);

}  // namespace cuda

}  // namespace stepform::kernels
