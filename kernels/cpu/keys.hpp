#pragma once

// Vector loops over arrays of keys.

#include <cstdint>
#include <span>

#include "kernels/stats/plan.hpp"

namespace stepform::kernels::cpu {

/// Filters store whole vectors, so their output needs this much room past the input's length.
inline constexpr int64_t kFilterSlack = 8;

/// Copies the keys from `low` to `high` (at least `low`), or all the others. Returns how many.
/// `out` may be where the keys are.
int64_t keep_inside(std::span<const Key> keys, Key low, Key high, Key* out);
int64_t keep_outside(std::span<const Key> keys, Key low, Key high, Key* out);

/// For fewer than 2^31 keys.
IntervalCounts count_against(std::span<const Key> keys, Key low, Key high);

/// The place of the first NaN or infinity, or the size if there is none.
int64_t first_not_finite(std::span<const float> values);

/// `answers[i]` becomes the key with `ranks[i]` keys before it in order. `ranks` ascend, and `keys`
/// are left in any order.
void select(std::span<Key> keys, std::span<const int64_t> ranks, Key* answers);

}  // namespace stepform::kernels::cpu
