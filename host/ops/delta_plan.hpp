#pragma once

#include "kernels/parts.hpp"
#include "kernels/slot_map.hpp"
#include "stepform/delta.hpp"

namespace stepform::host {

/// A plan's parts, for a call with a state of `state_width` columns, or 0 for none.
kernels::Parts check_plan(const DeltaPlan& plan, std::int64_t state_width, const Context& context);

/// For rows that are a chunk's actions, or are decoded.
void refuse_sincos(bool has_sincos);

/// A plan's map, for rows of `width` dimensions in `padded_width` columns.
kernels::SlotMap check_slots(const SlotPlan& slots, std::int64_t width, std::int64_t padded_width,
                             const Context& context);

}  // namespace stepform::host
