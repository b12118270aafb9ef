#pragma once

// Names that suggest where episodes begin, but are not sure enough to divide rows by. Case and
// punctuation do not count.

#include <cstdint>
#include <span>
#include <string_view>

#include "stepform/export.hpp"

namespace stepform::host {

enum class Hint : std::uint8_t {
  kNone,
  kStep,   ///< Counts frames, as `step` or `frame_id` does.
  kOrder,  ///< Rises with them, as `time` does.
  kRow,    ///< The index that pandas saves with rows that were filtered or joined.
  kLabel,  ///< Is the same throughout a recording, as `trial_id` or `env` is.
  kFlag,   ///< Is set at a recording's end or start, as `is_done` or `reset` is.
};

/// Of a column with a value in each row.
STEPFORM_API Hint hint_of(std::string_view name);

/// Whether it counts a simulator's steps, as `time_step` does, and not a device's frames.
bool names_a_step(std::string_view name);

/// Whether it may stand in for a `timestamp`, as `time` does.
bool names_a_time(std::string_view name);

/// Whether an array has a value for each episode, as `episode_ends` or `traj_lengths` has.
STEPFORM_API bool lists_episodes(std::string_view name);

/// Whether it may have, as `lengths` or `offsets` may. `divides_rows` then tells.
STEPFORM_API bool may_list_episodes(std::string_view name);

/// Whether `values` are the lengths, or the ends, of several parts that make up just so many rows.
STEPFORM_API bool divides_rows(std::span<const double> values, std::int64_t rows);

}  // namespace stepform::host
