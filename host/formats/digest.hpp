#pragma once

// GR00T's fingerprints, and the checksums of a recipe of version 1, are digests of JSON text as
// Python writes it.

#include <string>
#include <string_view>

#include "stepform/value.hpp"

namespace stepform::formats {

/// What `json.dumps` gives with sorted keys, and `space` after each comma and colon.
std::string json_text(const Value& value, std::string_view space);

/// "sha256:" and 64 hexadecimal digits.
std::string sha256(std::string bytes);

}  // namespace stepform::formats
