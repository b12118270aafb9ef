#pragma once

// A recipe's options as flags of the command line, and what the text of a flag means.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/export.hpp"
#include "stepform/value.hpp"

namespace stepform::host {

struct Flag {
  std::string name;    ///< Such as "--first-step".
  std::string option;  ///< The one that it sets, or adds to.
  std::string kind;    ///< As in `option_table`, where "relative" becomes "pose" and "angle".
  std::string example;
  std::string help;
  std::vector<std::string> choices{};
};

/// One for each row of `option_table`, and two for a row of poses and angles.
STEPFORM_API std::vector<Flag> recipe_flags();

/// The value of an option, or for "pose" and "angle" the fields of one item that the text states.
/// Beside the flags' kinds it takes "weights". Throws `ArgumentError` for text of another kind.
STEPFORM_API Value parse_flag(std::string_view kind, std::string_view text);

/// At most `most` numbers from "0-5,7,9-12", whose ranges include both ends.
STEPFORM_API std::vector<std::int64_t> parse_numbers(std::string_view text, std::int64_t most);

}  // namespace stepform::host
