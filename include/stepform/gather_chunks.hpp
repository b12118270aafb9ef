#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "stepform/context.hpp"
#include "stepform/delta.hpp"
#include "stepform/episodes.hpp"
#include "stepform/export.hpp"
#include "stepform/view.hpp"

namespace stepform {

inline constexpr std::int64_t kMaxHorizon = std::int64_t{1} << 20;
inline constexpr std::int64_t kMaxWidth = std::int64_t{1} << 16;
inline constexpr std::int64_t kMaxChunkSize = std::int64_t{1} << 28;
inline constexpr std::int64_t kMaxStateSteps = 128;

/// Which rows make the chunk at a frame.
struct ChunkWindow {
  std::int64_t horizon = 1;
  std::int64_t first_step = 0;   ///< Negative looks back, and positive skips ahead.
  std::int64_t hold_window = 1;  ///< Hold-last, counted from each episode's first frame.
  std::int64_t stride = 1;       ///< Step `t` is `first_step + t * stride` from the frame.
  /// The state's history, or its future: offsets from the frame. Without any, a chunk has its own
  /// frame's state. The actions' deltas and statistics are the same either way.
  std::vector<std::int64_t> state_steps{};
};

/// What is done to the rows. Each part is optional, and dense.
struct ChunkTransform {
  std::optional<ConstView> delta_columns;  ///< int64 `[D]`: the state column to subtract, or -1.
  std::optional<ConstView> action_table;   ///< Pooled or per-timestamp, in `compute_dtype`.
  std::optional<ConstView> state_table;    ///< Pooled, in `compute_dtype`.
  /// In place of `delta_columns`, for poses and angles. The chunks and their table then have its
  /// `model_width()`.
  std::optional<DeltaPlan> plan{};
  /// The same for each state, against that of the chunk's own frame. On a GPU it needs a `plan`
  /// too, which may change nothing.
  std::optional<DeltaPlan> state_plan{};
  std::optional<SlotPlan> slots{};
  std::optional<SlotPlan> state_slots{};
};

/// Dense outputs. Columns that take no dimension are zero. `K` counts the window's `state_steps`.
struct Chunks {
  View actions;               ///< `[B, horizon, D or more]`, in any floating dtype
  std::optional<View> state;  ///< `[B, S or more]` or `[B, K, S or more]`, in the same dtype
  View is_pad;                ///< bool `[B, horizon]`
  /// int64 `[2]`, zeroed by the caller. A GPU adds the number of bad frames to the first element
  /// and leaves one of them in the second.
  std::optional<View> faults{};
  /// bool `[B, K]`: the state steps outside the episode, which repeat its nearest state.
  std::optional<View> state_is_pad{};
  /// On the CPU only, dense int64 `[B]`: the row that each chunk goes to, which no other may have.
  /// The outputs may then have any number of rows, and the rest are left as they are.
  std::optional<ConstView> rows{};

  /// The rows that the outputs must have, for so many frames.
  std::int64_t row_count(std::int64_t frames) const {
    return rows && actions.rank() > 0 ? actions.shape[0] : frames;
  }
};

/// The shapes of the outputs that a batch has.
struct ChunkShapes {
  Dims actions;
  std::optional<Dims> state;
  Dims is_pad;
  std::optional<Dims> state_is_pad;
};

/// Those of `batch` chunks, with rows widened to `pad_to`, or the state's to `state_pad_to`. It
/// refuses a chunk that is past a limit, so call it before allocating.
STEPFORM_API ChunkShapes chunk_shapes(const EpisodesView& episodes, std::int64_t batch,
                                      const ChunkWindow& window, const ChunkTransform& transform,
                                      std::int64_t pad_to = 0,
                                      std::optional<std::int64_t> state_pad_to = {});

/// Cuts the chunk at each of `frames` (int64 `[B]`, dense) and transforms it, in one pass.
///
/// On the CPU a frame outside the episodes throws `FrameError` before anything is written. On a
/// GPU it reads nothing outside the arrays, and gives a NaN chunk that is flagged as padding.
STEPFORM_API void gather_chunks(const EpisodesView& episodes, const ConstView& frames,
                                const ChunkWindow& window, const ChunkTransform& transform,
                                const Chunks& out, const Context& context = {});

/// Throws `ArgumentError` unless the window is within the limits.
STEPFORM_API void check_window(const ChunkWindow& window);

/// Throws `FrameError` unless each of `frames`, which are on the host, is in `[0, count)`.
STEPFORM_API void check_frames(const ConstView& frames, std::int64_t count);

}  // namespace stepform
