#pragma once

// The flags of the command line, and what their text means.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/export.hpp"
#include "stepform/value.hpp"

namespace stepform::host {

/// Two groups of flags: those of which only one may be given, and a recipe's options.
inline constexpr const char* kExclusiveFlags = "exclusive";
inline constexpr const char* kRecipeFlags = "the recipe";

struct Flag {
  std::string name;    ///< Such as "--first-step".
  std::string option;  ///< The one that it sets, or adds to.
  /// One that `parse_flag` takes, or "text", "path", "output" or "episodes".
  std::string kind;
  std::string example;
  std::string help;  ///< Empty for one that is taken, but not offered.
  std::vector<std::string> choices{};
  std::string group{};  ///< Its heading in the help, if any.
};

/// One for each row of `option_table`, and two for a row of poses and angles.
std::vector<Flag> recipe_flags();

/// All that "inspect", "transform", "stats" or "check" takes.
STEPFORM_API std::vector<Flag> command_flags(std::string_view command);

/// The value of an option, or for "pose" and "angle" the fields of one item that the text states.
/// The kinds are those two, "weights", and `option_table`'s. Throws `ArgumentError` for bad text.
STEPFORM_API Value parse_flag(std::string_view kind, std::string_view text);

/// At most `most` numbers from "0-5,7,9-12", whose ranges include both ends.
STEPFORM_API std::vector<std::int64_t> parse_numbers(std::string_view text, std::int64_t most);

}  // namespace stepform::host
