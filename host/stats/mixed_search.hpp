#pragma once

// Where a mixture's goal is met, in what a pass has found of each source. Plain data knows the rank
// that it wants beforehand, and so has faster ways: `Tally::find_bins` and `kernels::cpu::select`.

#include <optional>
#include <span>
#include <vector>

#include "host/stats/goal.hpp"
#include "kernels/stats/plan.hpp"

namespace stepform::host {

/// Each source's answer, all with the same bin, from its histogram of `size` bins. `below` counts
/// its keys before those. Only the totals mean anything if the goal is met outside them.
std::vector<kernels::BinAnswer> find_mixed_bin(const Goal& goal, std::vector<std::int64_t> below,
                                               std::span<const std::int64_t* const> bins,
                                               std::int64_t size);

/// Among each source's collected keys, which lie from `low` to `high` in no order. Nothing if they
/// do not meet the goal.
std::optional<kernels::Key> find_mixed_key(const Goal& goal, std::vector<std::int64_t> below,
                                           std::vector<std::span<const kernels::Key>> keys,
                                           kernels::Key low, kernels::Key high);

}  // namespace stepform::host
