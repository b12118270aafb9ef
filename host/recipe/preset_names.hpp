#pragma once

#include <string>

namespace stepform::host {

/// All of them, for a message.
std::string preset_names();

}  // namespace stepform::host
