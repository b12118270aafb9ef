#pragma once

#include <string>

#include "stepform/value.hpp"

namespace stepform::host {

/// Bytes that are the same for two values if they differ only in the order of their fields, in 1
/// against 1.0, or in the sign of a zero.
std::string canonical(const Value& value);

}  // namespace stepform::host
