#pragma once

#include <optional>
#include <vector>

#include "kernels/stats/shared_keys.hpp"

namespace stepform::host {

/// Shared keys in order, from which any step's order statistics can be read.
class SharedRanks {
 public:
  SharedRanks() = default;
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

}  // namespace stepform::host
