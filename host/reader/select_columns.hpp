#pragma once

#include <string>
#include <vector>

namespace stepform::host {

/// `episode_index`, or else a column that may number or name the episodes, and then the flags that
/// end them.
std::vector<std::string> episode_columns(const std::vector<std::string>& available);

}  // namespace stepform::host
