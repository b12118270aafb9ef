#pragma once

// Refuses statistics that are of other values than a model would get.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/formats/matching.hpp"

namespace stepform::formats {

/// The options under which a model would get other values than the statistics were taken of.
STEPFORM_API std::vector<std::string> misuses(const RecipeOptions& made_with,
                                              const RecipeOptions& options);

/// The `misuses` of the statistics called `name`, in words.
STEPFORM_API std::vector<std::string> contradictions(const std::string& name,
                                                     const RecipeOptions& made_with,
                                                     const RecipeOptions& options);

/// Throws `DataError` unless statistics suit the options. `made_with` is unset if it is not known.
STEPFORM_API void refuse_misuse(const std::string& name,
                                const std::optional<RecipeOptions>& made_with,
                                const RecipeOptions& options);
STEPFORM_API void refuse_misuse(const Origin& origin, const Match& matched);

/// Whether actions that are to be deltas have statistics that lie where the state's do.
STEPFORM_API bool are_absolute(const NormStats& actions, const NormStats& state,
                               const RecipeOptions& options);

/// Throws `DataError` if they do. It is for statistics that do not say how they were made.
void refuse_absolute_actions(const std::string& name, const NormStats& actions,
                             const NormStats& state, const RecipeOptions& options);

/// As `match`, for data whose model's values have these `widths`. Throws `DataError` unless the
/// statistics suit those and the options.
STEPFORM_API Match match_to_data(const KeyedStats& stored, const Layout& layout,
                                 const RecipeOptions& options, const host::Widths& widths);

/// For values that stepform does not read, and so cannot put in order. Throws `DataError` unless
/// the `columns` among the `features` of an info.json have the record's widths, joints and rate.
STEPFORM_API void check_features(const host::Record& record, const RecipeOptions& options,
                                 const Value& features, std::optional<double> fps,
                                 const std::map<Role, std::string>& columns);

}  // namespace stepform::formats
