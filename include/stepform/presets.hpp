#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "stepform/export.hpp"
#include "stepform/recipe.hpp"
#include "stepform/value.hpp"

namespace stepform {

/// How one trainer's policy sees its data.
struct Preset {
  std::string name;
  std::string format;           ///< Of the statistics file that the trainer reads.
  Value::Fields options;        ///< Under the names that `RecipeOptions::from_value` takes.
  Value::Fields when_relative;  ///< Those that are added where actions are relative to the state.
  std::string source;           ///< Where the trainer's own code says all this.
};

STEPFORM_API const std::vector<Preset>& presets();

/// `options`, with the mode, convention, edge, clipping and padding of the preset of that name.
/// Throws `ArgumentError`, listing the presets, if there is none.
STEPFORM_API RecipeOptions for_policy(std::string_view name, const RecipeOptions& options = {});

}  // namespace stepform
