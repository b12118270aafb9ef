#pragma once

#include "kernels/rotation/form.hpp"
#include "stepform/rotation.hpp"

namespace stepform::host {

/// Throws for a number that is no `Rotation`.
kernels::Form form_of(Rotation rotation, bool degrees);

}  // namespace stepform::host
