#pragma once

// Whether a recipe can stand in for the normalization and the deltas of an openpi config.

#include <cstdint>
#include <string>
#include <vector>

#include "stepform/recipe.hpp"

namespace stepform::host {

/// What a config does with the samples that a recipe encodes.
struct OpenpiModel {
  std::string type;  ///< "pi0", "pi05" or "pi0_fast"
  std::int64_t horizon = 1;
  std::int64_t action_dim = 0;
  bool discrete_state_input = false;
  std::vector<bool> delta{};  ///< The mask of its `DeltaActions`.
};

/// Throws `DataError` for options that the config's samples would not follow.
STEPFORM_API void check_options(const OpenpiModel& model, const RecipeOptions& options);

/// Throws `DataError` unless the model can take a recipe's rows, without their padding.
STEPFORM_API void check_widths(const OpenpiModel& model, const Recipe& recipe);

}  // namespace stepform::host
