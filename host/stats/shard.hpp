#pragma once

#include <cstdint>
#include <optional>

#include "kernels/stats/series.hpp"
#include "runtime/device_vector.hpp"
#include "stepform/stats.hpp"

namespace stepform::host {

/// Episodes that have been checked for a scan, as the series of their actions and their state.
class Shard {
 public:
  Shard(const EpisodesView& episodes, const StatsOptions& options, const Context& context);

  const EpisodesView& episodes() const { return episodes_; }
  const kernels::Series& actions() const { return actions_; }
  kernels::Series state() const;
  std::int64_t longest_episode() const { return longest_episode_; }

  /// Throws `DataError` for a fault in either series, unless it is `kNoFault`.
  void report(kernels::Fault fault, bool is_state_series, const StatsObserver& observer) const;

 private:
  EpisodesView episodes_;
  Array host_offsets_;
  std::optional<Array> delta_columns_;
  std::optional<runtime::DeviceVector<std::int64_t>> gpu_delta_columns_;  // They need no wait.
  std::optional<DeltaPlan> plan_;
  kernels::Series actions_{};
  std::int64_t longest_episode_ = 0;
};

}  // namespace stepform::host
