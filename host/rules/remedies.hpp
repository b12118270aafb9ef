#pragma once

// Misfits in words, each with its remedy.

#include <span>
#include <string>

#include "host/rules/misfits.hpp"
#include "stepform/rules.hpp"

namespace stepform::host {

/// The cause under which a user can accept it.
const char* cause_of(Misfit::Kind kind);

/// Of one of the misfits that were `found` in the `parts` of a role.
std::string describe(const Misfit& misfit, std::span<const Misfit> found, const Delta& parts,
                     Role role, const DataNames& names);

}  // namespace stepform::host
