#pragma once

// Rules for episodes that a user holds as arrays. The views are dense, and on the host.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stepform/array.hpp"
#include "stepform/export.hpp"
#include "stepform/resample.hpp"

namespace stepform::host {

/// The lengths of what describes some episodes, where they have it.
struct EpisodeLengths {
  std::int64_t actions = 0;
  std::optional<std::int64_t> state{};
  std::optional<std::int64_t> index{};
  std::optional<std::int64_t> episode_index{};
  std::optional<std::int64_t> dataset_index{};
};

/// Throws `ArgumentError` unless the offsets rise from 0 to the frames, and the lengths fit them.
STEPFORM_API void check_lengths(const ConstView& offsets, const EpisodeLengths& lengths);

/// `check_precision` of each episode by itself, as when it is read from a file. `values` is float64
/// `[frames, width]`, and errors name the `role` and the episode's number.
STEPFORM_API void check_precision_by_episode(const ConstView& values, const ConstView& offsets,
                                             const ConstView& numbers, const std::string& role,
                                             const std::vector<std::string>& accept);

/// The place of each of the `wanted` numbers in a sorted `index`. Throws `FrameError` unless it is
/// there exactly once.
STEPFORM_API Array places_in_index(const ConstView& index, const ConstView& wanted);

/// What has become of the increments of episodes since they were recorded.
struct Increments {
  std::vector<std::int64_t> summed{};  ///< The dimensions that were read as `summed`.
  std::int64_t rows = 1;               ///< How many rows each of those now adds up.
  bool were_resampled = false;
};

/// Throws `ArgumentError` if an increment would count twice under the options, or not at all.
/// `is_thinned` says that some rows are about to be passed over.
STEPFORM_API void check_summed_once(const Increments& earlier, const RecipeOptions& options,
                                    bool is_thinned);

/// `resample`, of episodes whose frames come at `rate`.
STEPFORM_API Resampled resample_from(const EpisodesView& episodes, double rate,
                                     const RecipeOptions& options);

}  // namespace stepform::host
