#pragma once

// Whether a file that is keyed by column can hold some statistics, and its trainer would apply
// them as they were meant. Each check throws `DataError` or `ArgumentError`.

#include <map>
#include <string>
#include <vector>

#include "host/formats/keyed_stats.hpp"

namespace stepform::formats {

/// Each role's statistics, with the options that scale by them.
struct Scaled {
  RecipeOptions options;
  std::map<Role, NormStats> stats;
};

struct STEPFORM_API TrainerFile {
  std::string file;
  std::string folder;
  FileFormat format;
  /// Those beside it. An info.json makes it a dataset's own file.
  DatasetFiles dataset{};

  /// Of data that is about to be counted. `reading` names the keywords that it is read with, such
  /// as "prepare" and "episodes".
  void check(const RecipeOptions& options, const Layout& layout,
             const std::vector<std::string>& reading) const;
  /// Of a fitted recipe.
  void check_recipe(const host::Record& record) const;
  /// Of keys that the user saves as they are. Relative parts are then the keys of joint groups.
  void check_keys(const host::Record& record, RecipeOptions options, bool has_relative_parts) const;

  /// A dataset's own file must have its own joints, in their order.
  void check_joints(const Layout& layout, const RecipeOptions& options) const;
  /// The keys `in_file` must normalize as the recipe's `own` statistics do.
  void check_scaling(const Layout& layout, const Scaled& own, const Scaled& in_file) const;

  /// Unless the user accepts that GR00T trains on other values than the file is of.
  void refuse_other_values(const std::string& cause, const RecipeOptions& options) const;
};

}  // namespace stepform::formats
