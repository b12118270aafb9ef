#pragma once

// The order of an epoch's rows, which count the sources laid end to end. Stored loader states rely
// on every number that is drawn here. On a GPU this is much of the host's time for a batch.

#include <cstdint>
#include <span>
#include <vector>

#include "stepform/loader.hpp"

namespace stepform::host {

/// The elements of a dense int64 array on the host.
inline std::span<std::int64_t> rows_in(const Array& array) {
  return {array.data<std::int64_t>(), static_cast<std::size_t>(array.view().size())};
}

/// The same of a view, which is checked.
std::span<const std::int64_t> rows_in(const char* name, const ConstView& view);

/// An epoch of the `frames`, of which each source has its `sizes`.
Array epoch_order(const Array& frames, const std::vector<std::int64_t>& sizes,
                  const OrderOptions& options, std::int64_t epoch);

/// A worker's rows of an order, from `start` on. Ranks take one each in a round, and past the
/// order's end its first rows come again.
///
/// Where sources take turns, a rank with a fixed seat could meet one of them every time. So there
/// the `seats_turn`, by the golden ratio from round to round, which falls in step with no pattern.
Array rows_of_worker(const Array& order, std::int64_t start, const Batching& batching,
                     bool seats_turn);

/// `count / size`, rounded up. It cannot overflow.
inline std::int64_t groups_of(std::int64_t count, std::int64_t size) {
  return count / size + (count % size > 0 ? 1 : 0);
}

/// How many of `count` rows each rank gets.
inline std::int64_t rows_per_rank(std::int64_t count, const Batching& batching) {
  if (!batching.drop_last) return groups_of(count, batching.world_size);
  return count / batching.world_size / batching.batch_size * batching.batch_size;
}

}  // namespace stepform::host
