#pragma once

// Rules for episodes on the host, dense and float32, that a trainer's `prepare` may have changed.

#include <cstdint>
#include <string>

#include "stepform/recipe.hpp"

namespace stepform::host {

/// Says which is the first NaN or infinity that would reach a chunk, under hold-last. Empty if none
/// would. `numbers` are what the episodes are called.
STEPFORM_API std::string find_not_finite(const EpisodesView& episodes, const std::int64_t* numbers,
                                         std::int64_t hold_window);

/// Throws `DataError` for such a value, and for presses after a gap that would reach no chunk.
STEPFORM_API void check_read_values(const EpisodesView& episodes, const std::int64_t* numbers,
                                    const RecipeOptions& options, bool is_prepared);

/// `fps` acts before `prepare`, with dimensions that the options declare for after it. This throws
/// if `prepare` has moved those. The `stored` actions have `width` columns of their own.
STEPFORM_API void check_prepared(const EpisodesView& stored, const EpisodesView& prepared,
                                 std::int64_t width, const RecipeOptions& options);

}  // namespace stepform::host
