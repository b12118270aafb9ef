#pragma once

// How statistics were made. It travels with them, in the fields of a recipe's file.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/recipe/derived.hpp"
#include "stepform/layout.hpp"

namespace stepform::host {

struct MixtureRecord {
  std::vector<std::string> sources;  ///< What they were called. Nothing is read by these names.
  std::vector<double> weights;
  std::vector<ColumnSpec> columns{};  ///< Those of its sources, where they are not all the same.
};

/// The options, the data and the functions that statistics were made with.
struct STEPFORM_API Record {
  RecipeOptions options;
  Layout layout;
  Widths widths;            ///< The statistics'.
  std::int64_t frames = 0;  ///< Those that start a chunk. 0 if that is not known.
  /// The names of "prepare" and "starts", if they ran. A name is "" if it is not known.
  std::map<std::string, std::string> functions{};
  std::string format = "openpi";            ///< Of the file that it was recorded with.
  std::optional<std::string> embodiment{};  ///< The tag in a file's fingerprints.
  std::optional<MixtureRecord> mixture{};
  /// Whether absolute actions were counted singly, whatever the chunk.
  bool is_of_frames = false;
  /// What the functions give on made-up episodes, where that is known.
  std::map<std::string, std::vector<double>> function_outputs{};
  bool prepare_changes_values = false;      ///< Not if it only drops frames, or that is not known.
  bool prepare_changes_rate = false;        ///< As where it keeps every third frame.
  std::int64_t version = Recipe::kVersion;  ///< Of the file or pickle that it was read from.

  /// Throws as `Recipe::from_value` does.
  static Record from_value(const Value& fields) { return of(Recipe::from_value(fields)); }
  static Record of(const Recipe& recipe);
  /// It has no statistics.
  Recipe to_recipe() const;
  Value to_value() const { return to_recipe().to_value(); }

  /// The rate of a chunk's frames, if that is known.
  std::optional<double> fps() const;
  /// Of the role's stored dimensions, if each has one, and else none. A scalar's is its column's.
  std::vector<std::string> names(Role role) const;
  /// Whether the data is one of a mixture's sources, whose keys the first source's columns name.
  bool is_of_a_source(const Layout& data) const;
};

/// One of a layout's rates, as its dataset declared it.
STEPFORM_API Value declared_rate(const Layout& layout, double rate);

}  // namespace stepform::host
