#pragma once

// Which rows of the episodes make a chunk.

#include "kernels/divider.hpp"
#include "kernels/portable.hpp"

namespace stepform::kernels {

/// The rows `[begin, end)` of one episode.
struct Episode {
  int64_t begin;
  int64_t end;

  STEPFORM_SHARED bool contains(int64_t row) const { return begin <= row && row < end; }
};

/// The last of `count` episodes that starts at or before `frame`. The search has no branches, since
/// random frames would mispredict half of them.
STEPFORM_SHARED int64_t find_episode(const int64_t* offsets, int64_t count, int64_t frame) {
  int64_t first = 0;
  for (; count > 1; count -= count / 2)
    first += offsets[first + count / 2] <= frame ? count / 2 : 0;
  return first;
}

struct ChunkRows {
  int64_t horizon;
  int64_t first_step;
  Divider<int64_t> hold;
  int64_t stride = 1;

  /// How far `step` is from the chunk's frame. Over the horizon it is within `kMaxHorizon`.
  STEPFORM_SHARED int64_t offset(int64_t step) const { return first_step + step * stride; }

  /// The rows from the first step's to the last one's, both included.
  STEPFORM_SHARED int64_t span() const { return (horizon - 1) * stride + 1; }

  /// How many steps lie less than `distance` after the chunk's frame. A stride makes it divide, so
  /// it is not for CUDA kernels.
  int64_t steps_before(int64_t distance) const {
    const int64_t rows = clamp<int64_t>(distance - first_step, 0, span());
    return stride == 1 ? rows : ceil_div(rows, stride);
  }

  STEPFORM_SHARED bool is_pad(Episode episode, int64_t frame, int64_t step) const {
    return !episode.contains(frame + offset(step));
  }

  /// The row that stands in for `row`: the nearest in the episode, through hold-last.
  STEPFORM_SHARED int64_t held(Episode episode, int64_t row) const {
    row = clamp(row, episode.begin, episode.end - 1);
    return hold.divisor() == 1 ? row : row - hold.divide(row - episode.begin).remainder;
  }

  /// Never decreases with `step`.
  STEPFORM_SHARED int64_t row(Episode episode, int64_t frame, int64_t step) const {
    return held(episode, frame + offset(step));
  }
};

}  // namespace stepform::kernels
