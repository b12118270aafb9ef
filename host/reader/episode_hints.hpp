#pragma once

// Names that suggest where episodes begin, but are not sure enough to divide rows by. Case and
// punctuation do not count.

#include <cstdint>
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

/// Whether an array has a value for each episode, as `episode_ends` or `traj_lengths` has.
STEPFORM_API bool lists_episodes(std::string_view name);

}  // namespace stepform::host
