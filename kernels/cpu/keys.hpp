#pragma once

// Vector loops over arrays of keys.

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/stats/plan.hpp"

namespace stepform::kernels::cpu {

/// Filters store whole vectors, so their output needs this much room past the input's length.
inline constexpr int64_t kFilterSlack = 16;

/// The keys between two intervals, where most of the data should be. Empty if `high < low`.
struct Gap {
  Key low = 0;
  Key high = -1;
};

struct CountedGap : Gap {
  float share;    ///< Of the values that are expected in it.
  int64_t count;  ///< Of those that were dropped.
};

/// Drops and counts the keys in any of the gaps, which are apart and not empty. Returns how many
/// are left, at the front. There are fewer than 2^31.
int64_t drop_gaps(std::span<Key> keys, std::span<CountedGap> gaps);

/// Copies the keys that do not lie from `low` to `high` (at least `low`). Returns how many. `out`
/// may be where the keys are.
int64_t keep_outside(std::span<const Key> keys, Key low, Key high, Key* out);

/// For fewer than 2^31 keys.
IntervalCounts count_against(std::span<const Key> keys, Key low, Key high);

/// Counts too, and copies the keys strictly between the ends. `out` has room for all the keys, and
/// may be where they are.
IntervalCounts split(std::span<const Key> keys, Key low, Key high, Key* out);

/// How many keys lie to either side of a pivot.
struct Sides {
  int64_t lower;
  int64_t upper;
};

/// Copies the keys below `pivot` to `lower`, and those above it to `upper`. Each has room for all
/// the keys, and `lower` may be where they are.
Sides partition(std::span<const Key> keys, Key pivot, Key* lower, Key* upper);

/// The same, but keys that equal `pivot` go to `lower`. It is less than `kMaxKey`.
Sides cut_after(std::span<const Key> keys, Key pivot, Key* lower, Key* upper);

/// The place of the first NaN or infinity, or the size if there is none.
int64_t first_not_finite(std::span<const float> values);

/// `answers[i]` becomes the key with `ranks[i]` keys before it in order. `ranks` ascend.
void select(std::span<const Key> keys, std::span<const int64_t> ranks, Key* answers);

/// The keys at `ranks`, which come in any order. One outside the keys gives the furthest there is.
std::vector<Key> keys_at(std::span<const Key> keys, const std::vector<int64_t>& ranks);

}  // namespace stepform::kernels::cpu
