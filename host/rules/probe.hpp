#pragma once

// What a trainer's function does, as a few numbers that a recipe can record: what it gives on
// made-up episodes. That is the same for any dataset, and holds no user's data.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "stepform/array.hpp"
#include "stepform/export.hpp"

namespace stepform::host {

/// A record has the two widths, and then a sum for each array. It may have one of these in between,
/// which no sum is: the function is random, or it fails and has only its settings to show.
inline constexpr double kRandomFunction = -1;
inline constexpr double kOnlySettings = -2;

/// float32 `[6, frames, columns]`: episodes that rest, creep and leap, in several units, and one of
/// buttons. Stored recipes rely on these values.
STEPFORM_API Array made_up_episodes(std::int64_t columns);

/// A sum in which every value counts, whatever its size and its place.
STEPFORM_API double summary_of(std::span<const double> values);

/// Of a random function, from the arrays of several runs, which have equally many: the mean of each
/// one's sum and of its size, each with its margin.
STEPFORM_API std::vector<double> means_of(
    const std::vector<std::vector<std::span<const double>>>& runs);

/// Nothing if the records do not tell: one is empty, they are of other widths, or they hold only
/// equal settings.
STEPFORM_API std::optional<bool> give_the_same(std::span<const double> first,
                                               std::span<const double> second);

}  // namespace stepform::host
