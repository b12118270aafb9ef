#pragma once

// Data in other units than its statistics, or than the data that it is pooled with.

#include <array>
#include <string>
#include <vector>

#include "stepform/rules.hpp"

namespace stepform::host {

/// Of a dimension, its usual magnitude, which no stray row moves, and its largest. NaN if unknown.
using Magnitude = std::array<double, 2>;
/// Of each stored dimension of the actions, and of the state. A role may have none.
using Magnitudes = std::array<std::vector<Magnitude>, 2>;

/// From a role's statistics, if those are of its values as they are stored.
STEPFORM_API std::vector<Magnitude> magnitudes_in(const NormStats& stats,
                                                  const RecipeOptions& options, Role role);

/// From a sample of the first of the pooled datasets.
STEPFORM_API Magnitudes magnitudes_of(const EpisodesView& episodes, const DataNames& names,
                                      const Context& context);

/// Refuses each pooled dataset of which most dimensions of a role are many times as large as in
/// `like`, or as small. `like_name` says whose those are.
STEPFORM_API void check_units(const EpisodesView& episodes, const RecipeOptions& options,
                              const DataNames& names, const Magnitudes& like,
                              const std::string& like_name, const Context& context);

}  // namespace stepform::host
