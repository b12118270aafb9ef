#pragma once

#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// Adds up the products of each pair of a chunk's cells, about their means, for a covariance.
///
/// With `x = chunks[b] - mean` flattened, and 0 at the steps that `left_out[b]` flags, it adds
/// `x[i] * x[j]` to `products[i][j]`, for one chunk after another. So neither the back end nor the
/// split into calls changes a bit.
///
/// All are dense: `chunks` is float64 `[B, H, D]`, `mean` float64 `[H, D]`, `left_out` bool `[B,
/// H]`, and `products` a symmetric float64 `[H * D, H * D]`. The CPU's loop is plain, and a BLAS is
/// faster.
STEPFORM_API void add_products(const ConstView& chunks, const ConstView& mean,
                               const ConstView& left_out, const View& products,
                               const Context& context = {});

}  // namespace stepform
