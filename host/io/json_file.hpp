#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace stepform::io {

/// Throws `DataError`, naming the file.
nlohmann::json read_json(const std::string& name);

}  // namespace stepform::io
