#pragma once

// Where recorded values contradict what a chunk does with them. All arrays are dense float32 on the
// host, and all dimensions count the stored columns.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "stepform/delta.hpp"
#include "stepform/episodes.hpp"
#include "stepform/export.hpp"
#include "stepform/stats.hpp"

namespace stepform::host {

struct Misfit {
  enum class Kind : std::uint8_t {
    kDeltaAlready,     ///< The action is a motion, and no place that the state could be at.
    kWrongColumn,      ///< The action follows state column `other`, and is `value` from its own.
    kOtherUnits,       ///< State column `other` is `value` times as large as the action.
    kUnrelated,        ///< State column `other` does not follow the action, and is `value` away.
    kWraps,            ///< A delta, or an angle of another period, wraps at `value`.
    kFlips,            ///< A delta is of a rotation vector that changes to its opposite form.
    kQuaternionDelta,  ///< Four plain deltas are of a quaternion.
    kDegrees,          ///< Declared as radians, the values reach `value`.
    kRadians,          ///< Declared as degrees, the values wrap at 2π.
    kNotUnit,          ///< A vector that should have length 1 has length `value`.
    kQuaternion,       ///< What is declared as another form is a quaternion.
  };

  Kind kind;
  std::int64_t dimension;  ///< The action's, or the first one of its pose.
  bool is_in_state = false;
  std::int64_t other = -1;
  double value = 0;
  std::int64_t from = -1;  ///< If only a stretch of the sample misfits, its first frame there.
};

/// Frames in the order of the data, each between its neighbours in its episode: the first axis is
/// before, at and after the frame. Without a state, that has no columns.
struct FrameSample {
  ConstView actions;  ///< `[3, frames, D]`
  ConstView state;    ///< `[3, frames, S]`
};

/// The least frames that are judged apart from the rest of their data.
inline constexpr std::int64_t kLeastStretch = 1024;

/// Throws unless they are on the host, and rise from 0 to `frames`.
std::span<const std::int64_t> checked_offsets(const ConstView& offsets, std::int64_t frames);

/// The `[3, frames]` rows of a sample of the episodes between these offsets, which have `width`
/// values in a frame. Its frames are evenly spread, among those that hold-last keeps.
std::vector<std::int64_t> sample_rows(std::span<const std::int64_t> offsets, std::int64_t width,
                                      std::int64_t hold_window);

/// What a sample would miss, since it is rare.
struct Extremes {
  std::vector<double> jump;        ///< `[D]`: the largest plain delta at the steps nearest a frame
  std::vector<double> state_low;   ///< `[S]`
  std::vector<double> state_high;  ///< `[S]`
  std::vector<double> state_step{};  ///< `[S]`: the largest from a frame to the next, if known
};

/// From the exact statistics of chunks of `width` stored columns.
Extremes extremes_in(const Statistics& exact, const Delta& delta, const ChunkWindow& window,
                     std::int64_t width);

/// For data that has no statistics to take them from.
Extremes find_extremes(const EpisodesView& episodes, const Delta& delta, std::int64_t hold_window,
                       bool has_other_steps);

/// At most one for each delta, angle and pose. Rows that are blank or not finite do not count. If
/// the whole sample fits, the stretches of its data's `frames` are judged, each by itself.
std::vector<Misfit> find_misfits(const FrameSample& sample, std::int64_t frames,
                                 const Extremes& extremes, const Delta& delta);

/// The plain deltas that somewhere are about as large as the whole range of their state column.
std::vector<std::int64_t> jumping_deltas(const Extremes& extremes, const Delta& delta);

/// Those of them whose state wraps, with any period, or is in a rotation vector that flips.
std::vector<Misfit> find_wraps(const EpisodesView& episodes, std::span<const std::int64_t> suspects,
                               const Extremes& extremes, const Delta& delta);

/// A run of values other than 0 and NaN in a column, with one of those on either side.
struct Press {
  std::int64_t dimension;
  std::int64_t row;  ///< Its first.
};

/// One that hold-last skips all of.
STEPFORM_API std::optional<Press> find_lost_press(const EpisodesView& episodes,
                                                  std::int64_t hold_window);

}  // namespace stepform::host
