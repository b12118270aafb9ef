#pragma once

#include <optional>
#include <span>
#include <vector>

#include "host/stats/goal.hpp"
#include "kernels/stats/shared_keys.hpp"

namespace stepform::host {

/// Shared keys in order, from which any step's order statistics can be read.
class SharedRanks {
 public:
  SharedRanks(kernels::SharedKeys keys, std::int64_t horizon);

  /// The key with `rank` keys before it at a step, or at all of them together if `step` is the
  /// horizon. Nothing if there are too few, as after an overflow.
  std::optional<kernels::Key> find(std::int64_t rank, std::int64_t step) const;

 private:
  void sum_blocks();

  kernels::SharedKeys keys_;
  std::int64_t horizon_ = 0;
  std::int64_t block_ = 1;                  // Edge keys in a block.
  std::vector<std::int64_t> inner_before_;  // For each edge key.
  /// For each block, and each `step` that `find` takes: how many edge keys count before the block.
  std::vector<std::int64_t> edges_before_;
};

/// The same for a mixture, in which what a key weighs depends on its source and on the step.
class MixedRanks {
 public:
  MixedRanks(std::span<const kernels::SharedKeys> sources, std::int64_t horizon);

  /// The key at which `goal` is met, if `counts` of each source's keys lie before all of these.
  std::optional<kernels::Key> find(const Goal& goal, std::vector<std::int64_t> counts,
                                   std::int64_t step) const;

 private:
  struct Entry {
    kernels::Key key;
    std::uint32_t source;
    kernels::StepWeights weights;
  };

  std::int64_t horizon_;
  std::int64_t sources_;
  std::int64_t block_;  // Entries in a block.
  std::vector<Entry> entries_;
  /// For each block, source and `step`: how many of the source's keys count before the block.
  std::vector<std::int64_t> before_;
};

}  // namespace stepform::host
