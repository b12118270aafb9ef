#pragma once

// Misfits in words, each with its remedy.

#include <span>
#include <string>

#include "host/rules/misfits.hpp"
#include "stepform/rules.hpp"

namespace stepform::host {

/// "state_index", or "--state-index".
std::string option_name(const DataNames& names, std::string name);

/// As `stepform::refuse`, with `accept` spelled as the reader gives it.
void refuse_named(const DataNames& names, std::string_view cause, const std::string& problem,
                  const std::vector<std::string>& accepted);

/// The cause under which a user can accept it.
const char* cause_of(Misfit::Kind kind);

/// Of one of the misfits that were `found` in the `parts` of a role.
std::string describe(const Misfit& misfit, std::span<const Misfit> found, const Delta& parts,
                     Role role, const DataNames& names);

}  // namespace stepform::host
