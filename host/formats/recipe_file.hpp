#pragma once

// The recipe that is recorded with statistics, of any version. docs/files.md has the format.
//
// In openpi's file it is one more key. LeRobot's and GR00T's loaders choke on other keys, or delete
// them, so there it is in a file beside theirs, with statistics of its own.

#include <functional>
#include <string>
#include <vector>

#include "host/layout/record.hpp"

namespace stepform::formats {

inline constexpr const char* kRecipeKey = "stepform_recipe";

/// A recipe, and the files around it. Reading those is the caller's job.
struct RecipeFile {
  Value recipe;
  /// The statistics by role of a recipe that lies beside its tool's file. Else a null.
  Value own_keys;
  /// The name of the tool's file.
  std::string name;
  /// The keys of that file, or of another beside it. A null if there is no such file.
  std::function<Value(const std::string& name)> keys_in;
};

struct RecordedRecipe {
  host::Record record;
  /// The files and the keys that it goes stale with.
  std::vector<std::string> files{};
  std::vector<std::string> keys{};
};

/// Throws `DataError` if it is stale or newer, and `ArgumentError` if it is damaged.
STEPFORM_API RecordedRecipe checked_recipe(const RecipeFile& file);

/// That, with its statistics by role.
STEPFORM_API Recipe open_recipe(const RecipeFile& file);

}  // namespace stepform::formats
