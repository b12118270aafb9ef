#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "stepform/value.hpp"

namespace stepform::io {

/// Throws `DataError`, naming the file.
nlohmann::json read_json(const std::string& name);

/// Throws `ArgumentError` if it is nested too deeply.
Value value_of(const nlohmann::json& value, int depth = 0);

}  // namespace stepform::io
