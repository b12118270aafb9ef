#pragma once

// What data must be like for a recipe's numbers to be right. docs/definitions.md lists the rules.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stepform/chunker.hpp"
#include "stepform/context.hpp"
#include "stepform/episodes.hpp"
#include "stepform/export.hpp"
#include "stepform/norm_stats.hpp"
#include "stepform/normalizer.hpp"
#include "stepform/recipe.hpp"
#include "stepform/stats.hpp"

namespace stepform {

/// What messages call the parts of some episodes. What is left out is called by its place.
struct DataNames {
  std::vector<std::string> actions{};  ///< Of each stored dimension.
  std::vector<std::string> state{};
  const std::int64_t* episode_index = nullptr;  ///< `[episodes]`, on the host
  /// `[episodes]`, on the host: which of several pooled datasets each is from.
  const std::int64_t* dataset_index = nullptr;
  std::string place{};  ///< Of all the episodes.
};

/// Throws `DataError` unless the recipe can be trained on these float32 episodes. It applies every
/// rule: those of `Recipe::chunker_options` and of `check_data`, and those on a state that encodes
/// beyond 1,000, on other units than the statistics have, and on NaN and infinity.
STEPFORM_API void check_training(const Recipe& recipe, const EpisodesView& episodes,
                                 const DataNames& names = {}, const Context& context = {});

/// What gives a model its batches, once `check_training` has passed. The episodes must outlive it.
STEPFORM_API Chunker make_chunker(const Recipe& recipe, const EpisodesView& episodes,
                                  const DataNames& names = {}, const Context& context = {});

/// Throws `DataError`, with the place and the remedy, if float32 episodes contradict the options'
/// deltas, poses, angles or hold-last, unless the cause is accepted. Each pooled dataset is judged
/// by itself. The chunk's `exact` statistics, if there are any yet, save a scan.
STEPFORM_API void check_data(const EpisodesView& episodes, const RecipeOptions& options,
                             const DataNames& names = {}, const Statistics* exact = nullptr,
                             const Context& context = {});

/// The action dimensions for which `check_data` would refuse a delta, an angle or a pose.
STEPFORM_API std::vector<std::int64_t> misfit_dimensions(const EpisodesView& episodes,
                                                         const RecipeOptions& options,
                                                         const Context& context = {});

/// The statistics to train with. Under mode quantile, a cell whose quantiles miss all of its
/// motion, as a rarely used gripper's do, takes its min and max. `parts` are the track's own.
STEPFORM_API NormStats with_rare_ranges(const NormStats& exact, const TrackOptions& track,
                                        const Delta& parts);

/// The dimensions of a role that the options would scale by such quantiles.
STEPFORM_API std::vector<std::int64_t> missed_dimensions(const NormStats& stats,
                                                         const RecipeOptions& options, Role role);

}  // namespace stepform
