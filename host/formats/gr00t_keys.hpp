#pragma once

// The keys of GR00T's relative_stats.json, and its fingerprints.
//
// GR00T computes again, and overwrites, any entry that lacks the right fingerprint. It trusts any
// that has it, so a fingerprint must never outlive the numbers that it was written for.

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "host/formats/trainer_file.hpp"

namespace stepform::formats {

struct GroupKey {
  std::string name;
  Span dimensions;  ///< Of the actions.
  std::string fingerprint;
};

struct GroupPlan {
  /// The recipe's, as the file decides them.
  RecipeOptions options;
  /// The chunk that the keys are counted over.
  RecipeOptions counted;
  std::vector<GroupKey> keys{};
  /// The groups of such chunks that could not be relative.
  std::vector<std::string> left_out{};
};

/// For data that is about to be counted. Chunks of absolute actions get the keys of every group
/// that could be relative. `misfits` gives the delta dimensions that the data contradicts.
STEPFORM_API GroupPlan
plan_group_keys(const RecipeOptions& options, const Layout& layout, const std::string& embodiment,
                const std::function<std::set<std::int64_t>(RecipeOptions)>& misfits);

/// For a fitted recipe of relative actions. Throws unless GR00T would count as it did.
STEPFORM_API std::vector<GroupKey> recipe_group_keys(const TrainerFile& target,
                                                     const host::Record& record);

/// Unset unless info.json declares the column as floats, since GR00T summarizes only those.
STEPFORM_API std::optional<std::string> column_fingerprint(const Column& column);

}  // namespace stepform::formats
