#pragma once

// Rules for episodes on the host, dense and float32, that a trainer's `prepare` may have changed.

#include <cstdint>
#include <optional>
#include <string>

#include "stepform/resample.hpp"

namespace stepform::host {

/// Says which is the first NaN or infinity that would reach a chunk, under hold-last. Empty if none
/// would. `numbers` are what the episodes are called.
STEPFORM_API std::string find_not_finite(const EpisodesView& episodes, const std::int64_t* numbers,
                                         std::int64_t hold_window);

/// Names a column of a rotation or an angle that was interpolated in the first `stored` episode,
/// and has other values in the `prepared` one. Empty if there is none.
STEPFORM_API std::string find_changed_rotation(const EpisodesView& stored,
                                               const EpisodesView& prepared,
                                               const Resampling& resampling);

}  // namespace stepform::host
