#pragma once

// The one loop that every counted value goes through.

#include <span>

#include "kernels/cpu/keys.hpp"
#include "kernels/stats/moments.hpp"

namespace stepform::kernels::cpu {

/// A sweep loads whole vectors, so this many values past a run must be readable.
inline constexpr int64_t kSweepSlack = 16;

/// The most frames that one sweep takes. If all are kept, their keys fit the first-level cache.
inline constexpr int64_t kSweptFrames = 4096;

/// One cell's values at `count` consecutive frames, each from `actions[i]` and `bases[i]`. If it
/// `repeats`, all of them take `actions[0]`.
struct FrameRun {
  const float* actions;
  const float* bases;
  int count;
  bool repeats;
  /// How many of the frames start no chunk, and so have no value. The first is never one of them.
  int skipped = 0;
  /// Read only if some are skipped: for each frame, 0 if it is and else 1.
  const std::int32_t* starts = nullptr;

  int values() const { return count - skipped; }
};

/// Writes the keys that lie outside `gap`, and returns how many. `out` has room for all the values,
/// and `kFilterSlack`.
int64_t sweep(std::span<const FrameRun> runs, Gap gap, Key* out);

/// Also gives the moments of the values, of which there are some. They are only for merging with
/// `seen`, the cell's so far: their range may leave out what that one covers.
int64_t sweep(std::span<const FrameRun> runs, Gap gap, Key* out, const Moments& seen,
              Moments& added);

}  // namespace stepform::kernels::cpu
