#pragma once

#include "stepform/context.hpp"
#include "stepform/view.hpp"

namespace stepform::bench {

/// `affine` by `cub::DeviceTransform`, for float32 or bfloat16 data of fewer
/// than 2^31 elements, and a table of three planes that fits it exactly.
void cub_affine(const ConstView& x, const ConstView& table, const View& y, const Context& context);

}  // namespace stepform::bench
