#pragma once

// A role's statistics, as the parts that several keys give it.

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "stepform/recipe.hpp"

namespace stepform::formats {

/// The statistics of some of a role's dimensions, and the values that they were taken over.
struct Part {
  std::string key;
  NormStats stats{};
  /// None for a part that is for all the dimensions, however many. Most others have one row of
  /// dimensions, and one that pools the rows of a matrix column has several.
  std::vector<std::vector<std::int64_t>> rows{};
  /// Whether each frame counts once, and not in every chunk that has it.
  bool counts_frames = false;
  /// It has each step's own fields, beside parts that may be pooled.
  bool is_relative = false;
  /// Whether `stats` are just as they were given, so that any other fields beside them still apply.
  bool is_as_given = false;
};

using Parts = std::vector<Part>;
using PartsByRole = std::map<Role, Parts>;

/// The parts, side by side in their dimensions' order. A field that one lacks is left out.
STEPFORM_API NormStats joined(const Parts& parts, const RecipeOptions& options);

/// The part, less the dimensions that are `taken`.
Parts remainder_of(const Part& part, const std::set<std::int64_t>& taken);

}  // namespace stepform::formats
