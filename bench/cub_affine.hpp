#pragma once

#include "stepform/array.hpp"

namespace stepform::bench {

/// `affine` by `cub::DeviceTransform`, on the default stream, for float32 or bfloat16 data of fewer
/// than 2^31 elements, and a table of three planes that fits it exactly.
void cub_affine(const Array& x, const Array& table, const Array& y);

}  // namespace stepform::bench
