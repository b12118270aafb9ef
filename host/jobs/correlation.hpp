#pragma once

// The correlation between a chunk's cells, for trainers that draw correlated noise.

#include <cstdint>

#include "stepform/recipe.hpp"

namespace stepform::host {

/// Throws `ArgumentError` for a chunk that has too many cells for a correlation.
STEPFORM_API void check_cells(std::int64_t horizon, std::int64_t width);

/// The columns of a padded row of `width` dimensions. Throws as `check_cells` does.
STEPFORM_API std::int64_t correlated_width(const RecipeOptions& options, std::int64_t width);

/// The correlation plus 1e-6 I, of the cells as a model pads them. It takes the summed `products`
/// `[H * D, H * D]` of the centred chunks, and the `deviations` `[H, D]`, both dense float64. Cells
/// with no spread, padding among them, correlate with nothing.
STEPFORM_API Array correlation_of(const ConstView& products, const ConstView& deviations,
                                  const RecipeOptions& options);

}  // namespace stepform::host
