#pragma once

// Options in messages, spelled as their reader gives them: as keywords, or as a command's flags.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/export.hpp"
#include "stepform/value.hpp"

namespace stepform::host {

/// It holds for the whole process, since a command's errors may arise on any of its threads.
STEPFORM_API void spell_as_flags(bool as_flags);
STEPFORM_API bool uses_flags();

/// "state_index", or "--state-index". `keyword` is what Python calls it, if not the flag's name.
STEPFORM_API std::string option(std::string_view name, std::string_view keyword = {});

/// Such as "horizon=50", or "--delta 0-4" and "no --delta".
STEPFORM_API std::string setting(std::string_view name, const Value& value);

/// The words of a command that give an option this value: none, where leaving it out does.
STEPFORM_API std::vector<std::string> flag_words(std::string_view name, const Value& value);

/// Numbers as the command line reads them: "0-5,7".
STEPFORM_API std::string ranges(const std::vector<std::int64_t>& numbers);

/// Text for a terminal: one line, with escape codes and invisible characters spelled out.
STEPFORM_API std::string escaped(std::string_view text);

}  // namespace stepform::host
