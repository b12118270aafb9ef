#pragma once

// `stepform::json`: recipes and statistics from their files. It links no Arrow.

#include <filesystem>
#include <map>
#include <string>

#include "stepform/export.hpp"
#include "stepform/norm_stats.hpp"
#include "stepform/recipe.hpp"
#include "stepform/tokens.hpp"

namespace stepform::io {

/// Reads the recipe that `stepform stats` or `Recipe.save` recorded, in any of their formats, given
/// its file or folder. Throws `DataError` if there is none, or if it is damaged, stale or newer.
STEPFORM_API Recipe load_recipe(const std::filesystem::path& path);

/// Reads openpi's `norm_stats.json`, given it or its folder, or LeRobot's or GR00T's `stats.json`.
/// It also reads OpenVLA's `dataset_statistics.json` and GR00T's `statistics.json`, or their
/// folder, whose nested keys are joined with "/", and a flat file, whose fields are the key
/// "actions". Fields that hold a null or are not arrays of numbers are left out, as are GR00T's
/// fingerprints. Throws `DataError`.
STEPFORM_API std::map<std::string, NormStats> load_stats(const std::filesystem::path& path);

/// Reads a folder's `tokenizer.json` and `processor_config.json`. Throws `DataError`.
STEPFORM_API FastTokenizer load_fast_tokenizer(const std::filesystem::path& folder);

}  // namespace stepform::io
