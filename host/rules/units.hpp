#pragma once

// Data in other units than its statistics, or than the data that it is pooled with.

#include <array>
#include <vector>

#include "stepform/rules.hpp"

namespace stepform::host {

/// Of a dimension, its usual magnitude, which no stray row moves, its largest, and its std. Each is
/// NaN if it is not known.
using Magnitude = std::array<double, 3>;
/// Of each dimension of the actions, and of the state. A role may have none.
using Magnitudes = std::array<std::vector<Magnitude>, 2>;

/// Of the stored values, from a sample of the first of the pooled datasets.
STEPFORM_API Magnitudes magnitudes_of(const EpisodesView& episodes, const DataNames& names,
                                      const Context& context);

/// Refuses each pooled dataset whose stored values are many times as large as those of the `first`,
/// or as small.
void check_units(const EpisodesView& episodes, const RecipeOptions& options,
                 const Magnitudes& first, const DataNames& names, const Context& context);

/// The same for the values that the recipe's model would get, against its statistics.
STEPFORM_API void check_units(const EpisodesView& episodes, const Recipe& recipe,
                              const DataNames& names, const Context& context);

/// Refuses a state that often encodes beyond 1,000, with values that its statistics never saw.
void check_encoded_state(const EpisodesView& episodes, const Recipe& recipe, const DataNames& names,
                         const Context& context);

/// Refuses an absolute action that rested in the fit, and here encodes beyond 1,000 even once.
void check_resting_actions(const EpisodesView& episodes, const Recipe& recipe,
                           const DataNames& names, const Context& context);

}  // namespace stepform::host
