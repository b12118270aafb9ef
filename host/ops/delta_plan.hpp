#pragma once

#include "kernels/parts.hpp"
#include "stepform/delta.hpp"

namespace stepform::host {

/// A plan's parts, for a call with a state of `state_width` columns, or 0 for none.
kernels::Parts check_plan(const DeltaPlan& plan, std::int64_t state_width, const Context& context);

}  // namespace stepform::host
