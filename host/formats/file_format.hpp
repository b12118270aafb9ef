#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/recipe.hpp"

namespace stepform::formats {

/// The key under which openpi's file has its statistics, and a recipe's file its own.
inline constexpr const char* kStatsKey = "norm_stats";

/// How a trainer lays out its statistics file. Matching asks this, and never which trainer it is.
struct FileFormat {
  std::string name;  ///< As a recipe records it.
  std::string file_name;
  /// Whether each column has a key, and else each role.
  bool is_by_column = false;
  /// Whether columns count single frames, and relative joint groups have keys of their own.
  bool has_groups = false;
  bool has_fingerprints = false;
  /// How the trainer counts the chunks at an episode's end.
  Edge edge = Edge::kRepeat;
  /// The usual tag, if its files have one.
  std::optional<std::string> embodiment{};
};

/// Throws `ArgumentError` for a name that is none of the formats.
STEPFORM_API const FileFormat& file_format(std::string_view name);

/// A trainer's own, but for what its file cannot hold: LeRobot takes that by the plug-in.
STEPFORM_API std::string usual_format(const std::string& name, const RecipeOptions& options);

}  // namespace stepform::formats
