#pragma once

// Where recorded values contradict what a chunk does with them. All arrays are dense float32 on the
// host, and all dimensions count the stored columns.

#include <cstdint>
#include <optional>
#include <vector>

#include "stepform/delta.hpp"
#include "stepform/episodes.hpp"
#include "stepform/export.hpp"

namespace stepform::host {

struct Misfit {
  enum class Kind : std::uint8_t {
    kDeltaAlready,     ///< The action is a motion, and no place that the state could be at.
    kWrongColumn,      ///< The action follows state column `other`, and is `value` from its own.
    kWraps,            ///< A plain delta is of an angle that wraps at `value`.
    kQuaternionDelta,  ///< Four plain deltas are of a quaternion.
    kDegrees,          ///< Declared as radians, the values reach `value`.
    kRadians,          ///< Declared as degrees, the values wrap at 2π.
    kNotUnit,          ///< A vector that should have length 1 has length `value`.
    kQuaternion,       ///< What is declared as another form is a quaternion.
    kLostPress,        ///< Hold-last skips all of a press, which begins at row `other`.
  };

  Kind kind;
  std::int64_t dimension;  ///< The action's, or the first one of its pose.
  bool is_in_state = false;
  std::int64_t other = -1;
  double value = 0;
};

/// Some frames, each with the states of its neighbours in its episode. Without a state, those three
/// have no columns.
struct FrameSample {
  ConstView actions;    ///< `[frames, D]`
  ConstView state;      ///< `[frames, S]`
  ConstView previous;   ///< `[frames, S]`
  ConstView following;  ///< `[frames, S]`
};

/// What a sample would miss, since it is rare.
struct Extremes {
  std::vector<double> jump;        ///< `[D]`: the largest plain delta at the steps nearest a frame
  std::vector<double> state_low;   ///< `[S]`
  std::vector<double> state_high;  ///< `[S]`
};

/// For data that has no statistics to take them from.
STEPFORM_API Extremes find_extremes(const EpisodesView& episodes, const Delta& delta,
                                    std::int64_t hold_window, bool has_other_steps);

/// At most one for each delta, angle and pose. Rows that are blank or not finite do not count.
STEPFORM_API std::vector<Misfit> find_misfits(const FrameSample& sample, const Extremes& extremes,
                                              const Delta& delta);

/// A press is a run of values other than 0 and NaN in a column, with one of those on either side.
STEPFORM_API std::optional<Misfit> find_lost_press(const EpisodesView& episodes,
                                                   std::int64_t hold_window);

}  // namespace stepform::host
