#pragma once

// The joint groups of meta/modality.json, as GR00T makes them relative.

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "stepform/layout.hpp"

namespace stepform::host {

/// The forms in which GR00T reads an end effector's rotation, and what it calls each.
inline constexpr std::array kEndEffectorForms{std::pair{Rotation::kRot6dRows, "XYZ_ROT6D"},
                                              std::pair{Rotation::kRotvec, "XYZ_ROTVEC"}};

/// What the key of a relative group begins with, in a checkpoint's statistics.
inline constexpr const char* kRelativePrefix = "relative_action/";

struct RelativeGroup {
  std::string name;
  Span actions;
  std::string state_name;
  Span state;
  std::optional<Rotation> rotation{};  ///< An end effector's. A group without one is subtracted.
};

using RelativeGroups = std::vector<RelativeGroup>;

/// The action groups that the chunk's deltas and poses cover. Throws `DataError` unless those
/// cover whole groups, and are what GR00T would compute.
STEPFORM_API RelativeGroups relative_groups(const Layout& layout, const RecipeOptions& chunk);

/// The action groups that are no poses, and follow a state group of their name and width.
/// `misfits` gives the delta dimensions of a chunk that the data contradicts.
STEPFORM_API RelativeGroups
subtractable_groups(const Layout& layout, const RecipeOptions& chunk,
                    const std::function<std::set<std::int64_t>(RecipeOptions)>& misfits);

/// The chunk in which just these groups subtract the state, each its own group of it.
STEPFORM_API RecipeOptions paired_by_groups(const RecipeOptions& chunk,
                                            const RelativeGroups& groups);

/// The chunk that a file's relative groups were made for, of which any may be left absolute. Unset
/// if the relative file is from another run than the `recorded` options.
STEPFORM_API std::optional<RecipeOptions> groups_made_with(const RecipeOptions& recorded,
                                                           const RecipeOptions& options);

/// Whether just relative actions are scaled by step, and keep their form, as under GR00T.
STEPFORM_API bool can_be_counted_apart(const RecipeOptions& options);

}  // namespace stepform::host
