#pragma once

#include <cstdint>

#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// `y[t] = x[t - t % window]` along `axis`; a window of 1 or less copies.
///
/// `x` has any dtype and strides, and only each block's first row is read. `y` is dense, has the
/// shape and dtype of `x`, and does not overlap it.
STEPFORM_API void hold_last(const ConstView& x, std::int64_t window, std::int64_t axis,
                            const View& y, const Context& context = {});

}  // namespace stepform
