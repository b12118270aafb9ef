#pragma once

// All the rules that a job sets on its data.

#include <optional>
#include <string>

#include "host/rules/units.hpp"
#include "stepform/layout.hpp"
#include "stepform/rules.hpp"

namespace stepform::host {

struct Rules {
  Recipe recipe;                      ///< Before a fit it has only options.
  std::string recipe_name{};          ///< What messages call its statistics.
  std::optional<Magnitudes> first{};  ///< Of the first of several datasets.
  std::optional<Statistics> exact{};  ///< Of the chunk. They save a scan.
  bool needs_finite = true;           ///< Statistics refuse NaN themselves, as they count.
  bool is_shard = false;              ///< In a short one, most misfits may be by chance.
};

/// Throws `DataError` for the first misfit.
STEPFORM_API void apply(const Rules& rules, const EpisodesView& episodes, const DataNames& names,
                        const Context& context);

/// Whether these options by themselves set any rule on values.
STEPFORM_API bool judges_values(const RecipeOptions& options);

/// Throws `ArgumentError` for a padded chunk so large that it is a slip of the keyboard.
STEPFORM_API void check_chunk_size(const RecipeOptions& options);

/// Refuses options that contradict what the metadata of the dataset `name` says of its columns.
STEPFORM_API void check_columns(const Layout& layout, const RecipeOptions& options,
                                const std::string& name);

/// Refuses NaN, infinity and rotations that cannot be read, where they would reach a chunk.
void check_finite(const EpisodesView& episodes, const RecipeOptions& options,
                  const DataNames& names, const Context& context);

}  // namespace stepform::host
