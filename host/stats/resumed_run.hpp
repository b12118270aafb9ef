#pragma once

#include <string>

#include "stepform/value.hpp"

namespace stepform::host {

/// How a run differs from the one that a resume folder has stored, with the remedy. Empty if it
/// does not. Each has `options` and `units`, as in run.json. Throws `ArgumentError` for one that
/// is damaged.
STEPFORM_API std::string run_changes(const Value& stored, const Value& run);

}  // namespace stepform::host
