#pragma once

#include <string>
#include <vector>

namespace stepform::host {

/// The one column that numbers or names the episodes, or else the flags that end them.
std::vector<std::string> episode_columns(const std::vector<std::string>& available);

}  // namespace stepform::host
