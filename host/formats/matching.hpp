#pragma once

// Which of a file's statistics each dimension of a recipe takes.

#include <optional>
#include <string>
#include <vector>

#include "host/formats/keyed_stats.hpp"

namespace stepform::formats {

struct Match {
  /// Those asked for, with the pairs and the fields that the file decides.
  RecipeOptions options;
  PartsByRole parts{};
  /// The chunk and the columns that the actions' statistics are of, if that is known.
  std::optional<RecipeOptions> made_with{};
  /// Whether the actions take their columns' keys, and have none of their own.
  bool is_by_column = false;
  /// The one in which they would be made again.
  std::string format{};
};

/// Throws `DataError`, listing the keys, for a column that has no statistics of its own.
STEPFORM_API Match match(const KeyedStats& stored, const Layout& layout, RecipeOptions options,
                         bool with_state);

/// The same for the data that their record describes.
STEPFORM_API Match match_as_recorded(const KeyedStats& stored, const RecipeOptions& options);

/// The `record` of some data, with the options that the matched statistics are for.
STEPFORM_API host::Record matched_record(const Match& matched, host::Record record);

/// The options that the statistics imply, for an audit that was not given them.
STEPFORM_API Value implied_options(const Origin& origin, const Match& matched);

/// The recipe of statistics that have a record.
STEPFORM_API Recipe recorded_recipe(const KeyedStats& stored);

}  // namespace stepform::formats
