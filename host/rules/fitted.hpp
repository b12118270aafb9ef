#pragma once

// Options that would turn the values which a recipe was fitted to into others. Statistics from
// another tool are not judged. Each function throws `DataError`, which begins with `name`.

#include <string>

#include "stepform/recipe.hpp"

namespace stepform::host {

/// The rules on `binary` and `clip_output`, for the pooled statistics of a new fit.
STEPFORM_API void check_fit(const NormStats& stats, const RecipeOptions& options, Role role);

/// Those, and the rules on bins and on quantiles that miss a dimension's motion.
STEPFORM_API void check_for_training(const Recipe& recipe, const std::string& name = {});

/// The same, but a stored recipe's own scaling passes, since a model may have been trained with it.
STEPFORM_API void check_for_serving(const Recipe& recipe, const std::string& name = {});

}  // namespace stepform::host
