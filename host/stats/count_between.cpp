#include <algorithm>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/stats/shard.hpp"
#include "host/stats/tally.hpp"
#include "stepform/stats.hpp"

namespace stepform {

Array count_between(const EpisodesView& episodes, const StatsOptions& options, const ConstView& low,
                    const ConstView& high, const Context& context, const StatsObserver& observer) {
  using std::int64_t;
  if (context.device.is_cuda()) host::fail("count_between runs only on the CPU");
  const host::Shard shard(episodes, options, context);
  const kernels::Groups groups{options.window.horizon, shard.actions().relative.width};
  const Dims shape{low.rank() == 0 ? 0 : low.shape[0], groups.horizon, groups.width};
  host::check_dense("low", low, DType::kFloat32, shape, context);
  host::check_dense("high", high, DType::kFloat32, shape, context);

  // Intervals with no room for keys only count.
  kernels::Plan plan{groups};
  std::vector<int64_t> places;
  for (int64_t group = 0; group < groups.count(); ++group) {
    for (int64_t at = group; group < groups.cells() && at < low.size(); at += groups.cells()) {
      const float from = static_cast<const float*>(low.data)[at];
      const float to = static_cast<const float*>(high.data)[at];
      if (!(from <= to)) continue;
      plan.intervals.push_back(
          {kernels::key_of(from), kernels::key_of(to), kernels::Interval::kCollects, 0.5F, 0, 0});
      places.push_back(at);
    }
    plan.starts.push_back(std::ssize(plan.intervals));
  }
  host::Tally tally(plan);
  shard.report(
      kernels::cpu::scan(shard.actions(), plan, tally.output(context), observer.progress, context),
      false, observer);

  Array counts(DType::kInt64, shape);
  std::fill_n(counts.data<int64_t>(), low.size(), 0);
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    counts.data<int64_t>()[places[i]] = tally.counts(i).inside();
  }
  return counts;
}

}  // namespace stepform
