#pragma once

// What follows from a recipe's options, and the other options that are made from them. Whatever
// returns options has checked them.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/recipe.hpp"

namespace stepform::host {

inline constexpr std::array kRoles{Role::kActions, Role::kState};

/// "actions" or "state".
inline const char* name_of(Role role) { return role == Role::kActions ? "actions" : "state"; }

using OptionNames = std::vector<std::string>;
/// For some action dimensions, a state column each.
using Pairs = std::map<std::int64_t, std::int64_t>;
/// Of both roles. The state's is 0 where there is none.
using Widths = std::map<Role, std::int64_t>;

// By name, through the table of options.

/// The names in one of the table's groups, such as "chunk".
STEPFORM_API OptionNames options_in(std::string_view group);
/// As a recipe's file has it.
STEPFORM_API Value option_value(const RecipeOptions& options, std::string_view name);
/// With the options that are among the `fields`.
STEPFORM_API RecipeOptions changed(RecipeOptions options, const Value& fields);
/// With the other's in place of the named ones.
STEPFORM_API RecipeOptions taking(RecipeOptions options, const RecipeOptions& other,
                                  const OptionNames& names);
/// In all but what they accept.
STEPFORM_API bool are_equal(const RecipeOptions& first, const RecipeOptions& second);
/// Equal options have the same.
STEPFORM_API std::size_t hash_of(const RecipeOptions& options);
/// Whether some option means other joints once the data's are in another order.
STEPFORM_API bool counts_places(const RecipeOptions& options);

// Other options.

/// Only those that say what a chunk is, and what is accepted.
STEPFORM_API RecipeOptions chunk_of(const RecipeOptions& options);
STEPFORM_API RecipeOptions with_chunk(const RecipeOptions& options, const RecipeOptions& chunk);
/// The chunk as statistics see it: the state's are of single frames, unless they pool its history.
STEPFORM_API RecipeOptions counted(const RecipeOptions& options);
/// The chunk of each frame's own action, as it is once hold-last has filled the rows between.
STEPFORM_API RecipeOptions single_frames(const RecipeOptions& options);
/// With `single_frames` as their chunk.
STEPFORM_API RecipeOptions unchunked(const RecipeOptions& options);
/// With just these plain deltas.
STEPFORM_API RecipeOptions with_pairs(RecipeOptions options, const Pairs& pairs);
/// Those under which the actions would be scaled as this role's model dimensions are.
STEPFORM_API RecipeOptions track_view(const RecipeOptions& options, Role role);
/// A `track_view`, with a flag for each of these dimensions, in their order.
STEPFORM_API RecipeOptions of_dimensions(RecipeOptions view,
                                         const std::vector<std::int64_t>& dimensions);

// The chunk. What depends on the deltas throws while those are names.

/// The dimensions that are flagged. Those past the last flag count as false.
STEPFORM_API std::vector<std::int64_t> flagged(const std::optional<std::vector<bool>>& flags);
/// The state column that each delta dimension subtracts.
STEPFORM_API Pairs pairs_of(const RecipeOptions& options);
STEPFORM_API bool changes_actions(const RecipeOptions& options);
STEPFORM_API bool changes_state(const RecipeOptions& options);
/// Whether actions are made relative to the state.
STEPFORM_API bool needs_state(const RecipeOptions& options);

struct Summing {
  std::set<std::int64_t> dimensions;
  std::int64_t rows = 1;  ///< That a step adds up.
  std::int64_t hold_window = 1;
};

/// Unset if no dimension is summed.
STEPFORM_API std::optional<Summing> summing_of(const RecipeOptions& options);

// Widths.

/// The columns of a pose whose rotation has this form.
inline std::int64_t pose_width(Rotation form) { return 3 + rotation_width(form); }
/// How much wider the model's actions are than the stored ones, through poses' forms.
STEPFORM_API std::int64_t added_width(const RecipeOptions& options);
/// From the stored ones. Throws `ArgumentError` for options that do not fit those.
STEPFORM_API Widths model_widths(const RecipeOptions& options, std::int64_t width,
                                 std::int64_t state_width);
/// Throws `ArgumentError` for slots and binary dimensions that do not fit the model's widths.
STEPFORM_API void check_places(const RecipeOptions& options, const Widths& model);
STEPFORM_API Widths stored_widths(const RecipeOptions& options, const Widths& model);

// Scaling.

/// Those that a track is normalized with. None for `kIdentity`.
STEPFORM_API std::vector<Scaling> modes_of(const TrackOptions& track);
/// The two statistics that a mode, by default the track's own, normalizes with.
STEPFORM_API std::array<std::string, 2> scaling_fields(const TrackOptions& track,
                                                       std::optional<Scaling> mode = {});
/// Of both roles, in order.
STEPFORM_API std::vector<double> all_quantiles(const RecipeOptions& options);

}  // namespace stepform::host
