#pragma once

#include <string>
#include <utility>
#include <vector>

#include "stepform/context.hpp"
#include "stepform/export.hpp"

namespace stepform::host {

/// What `stepform doctor` says of the back ends, as labels with their text.
STEPFORM_API std::vector<std::pair<std::string, std::string>> describe_backends(
    const Backends& backends);

/// Whether the driver, if there is one, is new enough for this build.
STEPFORM_API bool driver_suffices(const Backends& backends);

}  // namespace stepform::host
