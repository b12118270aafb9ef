#pragma once

// Recipes of version 1, which every later release opens.

#include <string>

#include "host/layout/record.hpp"

namespace stepform::formats::version_one {

/// It is served whatever its `prepare` did.
STEPFORM_API host::Record record_of(const Value& recipe);

/// What it has in place of `statistics_checksum`. The keys count in their order.
std::string statistics_digest(const Value::Fields& keys);

/// Whether it still has its own columns, chunk and statistics.
bool is_intact(const Value& recipe, Value::Fields own_keys);

}  // namespace stepform::formats::version_one
