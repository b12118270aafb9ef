#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stepform/array.hpp"
#include "stepform/delta.hpp"
#include "stepform/episodes.hpp"
#include "stepform/export.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform {

struct RecipeOptions;

/// The dimensions of one track that are interpolated between two frames.
struct Interpolation {
  std::vector<bool> dimensions{};  ///< One flag per leading dimension.
  /// A rotation with any flag is interpolated by slerp. Only `at`, `rotation` and `degrees` count.
  std::vector<Pose> poses{};
  /// An angle with a flag goes the short way. Only `at` and `period` count.
  std::vector<Angle> angles{};
};

/// A new rate. Frame `k` of an episode lies `k / fps` after its first, up to its last. It is the
/// nearest source frame, and the earlier of two that are as near, but for the flagged dimensions.
struct Resampling {
  std::optional<double> fps{};  ///< Unset keeps the frames.
  Interpolation actions{};
  Interpolation state{};
  /// The action dimensions that are increments. A new frame has the sum of the source's rows from
  /// its own up to the next frame's, or to the end of the episode.
  std::vector<bool> summed{};
  /// For the reader, which then gives the actions as `sum_steps` does.
  ChunkWindow window{};
  /// Whether each row goes on with what float32 rounded off its values: see `ReadOptions`.
  bool has_rounding = false;
  /// Causes of refusal to overrule: "held_rows" lets a press vanish between two new frames.
  std::vector<std::string> accept{};
};

/// What a recipe's `fps` and `summed` ask for, if anything, with the poses and angles that it
/// declares. Its statistics and its chunks are those of episodes that were read with this.
STEPFORM_API std::optional<Resampling> resampling_of(const RecipeOptions& options);

struct Resampled {
  Array actions;
  std::optional<Array> state;
  Array offsets;
  Array rows;  ///< int64 `[frames]`, on the host: each new frame's own source row.
};

/// Brings dense float32 episodes to a new rate. `times` is float64 `[frames]` on the host, in
/// seconds. An episode whose first time is NaN stays as it is. Throws `DataError` if an action
/// that is only 0 or 1, and is not summed, is pressed and released between two new frames.
///
/// The work is done on the host, and the result is on the episodes' device.
STEPFORM_API Resampled resample(const EpisodesView& episodes, const ConstView& times,
                                const Resampling& resampling);

/// The actions from which `window` cuts chunks that lose none of the `summed` increments. Each row
/// has their sum over one step: `stride` or `hold_window` rows, or those up to the episode's end.
///
/// The work is done on the host, and the result is on the episodes' device.
STEPFORM_API Array sum_steps(const EpisodesView& episodes, const std::vector<bool>& summed,
                             const ChunkWindow& window);

}  // namespace stepform
