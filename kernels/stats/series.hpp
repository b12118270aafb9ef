#pragma once

// The virtual chunks that statistics are taken over.

#include <cstdlib>

#include "kernels/chunk_rows.hpp"
#include "kernels/matrix.hpp"
#include "kernels/parts.hpp"
#include "kernels/relative.hpp"
#include "stepform/stats.hpp"

namespace stepform::kernels {

/// Where NaN, infinity or a rotation that cannot be read was met, packed so that the least is the
/// first. `kNoFault` is none.
using Fault = int64_t;
inline constexpr Fault kNoFault = INT64_MAX;

struct FaultPlace {
  int64_t row;
  bool in_state;
  bool is_rotation;  ///< It comes after the row's NaNs, one of which may be its cause.
  int64_t column;

  static FaultPlace of(Fault fault) {
    const int64_t rest = fault / kMaxWidth;
    return {rest / 4, (rest & 2) != 0, (rest & 1) != 0, fault % kMaxWidth};
  }
};

STEPFORM_SHARED Fault fault_at(int64_t row, bool in_state, int64_t column,
                               bool is_rotation = false) {
  return (4 * row + (in_state ? 2 : 0) + (is_rotation ? 1 : 0)) * kMaxWidth + column;
}

/// Float32 episodes with checked offsets. A state's own statistics take it as `values`.
struct Series {
  Matrix values;
  Matrix state;
  Relative relative;
  const int64_t* offsets;
  int64_t episode_count;
  int64_t frame_count;
  ChunkRows rows;
  Edge edge;
  Parts parts{};  ///< If there are any, they take the place of `relative`'s delta columns.
  /// Null, or for each frame whether it starts a chunk. Only those count.
  const std::uint8_t* starts = nullptr;

  /// The part that gives a dimension, also where there are only plain deltas. On the host only.
  Part part_of(int64_t dimension) const {
    if (!parts.empty()) return parts.of_dimension(dimension);
    const Relative::Source source = relative.source(dimension);
    Part part{};
    part.stored.column = static_cast<int>(source.action_column);
    part.model.column = static_cast<int>(dimension);
    part.state.column = static_cast<int>(source.state_column);
    return part;
  }

  /// Whether all the steps of a dimension take their values from one column, and only those after
  /// the first can pass the episode's end. On the host only.
  bool steps_share(int64_t dimension) const {
    const Part part = part_of(dimension);
    return rows.horizon > 1 && rows.first_step <= 0 && part.kind == Part::Kind::kPlain &&
           !part.reads_state();
  }

  STEPFORM_SHARED float value(int64_t row, int64_t column) const {
    return static_cast<const float*>(values.data)[values.offset(row, column)];
  }

  STEPFORM_SHARED float base(const Relative::Source& source, int64_t frame) const {
    return source.base<float>([&](int64_t column) {
      return static_cast<const float*>(state.data)[state.offset(frame, column)];
    });
  }

  STEPFORM_SHARED Episode episode(int64_t index) const {
    return {offsets[index], offsets[index + 1]};
  }

  STEPFORM_SHARED bool is_start(int64_t frame) const {
    return starts == nullptr || starts[frame] != 0;
  }

  /// The frames of `episode` whose chunk would count at `step`. There are none if `end <= begin`.
  STEPFORM_SHARED Episode counted(Episode episode, int64_t step) const {
    if (edge == Edge::kRepeat) return episode;
    const int64_t earliest = rows.offset(edge == Edge::kDrop ? 0 : step);
    const int64_t latest = rows.offset(edge == Edge::kDrop ? rows.horizon - 1 : step);
    return {episode.begin - lesser<int64_t>(earliest, 0),
            episode.end - greater<int64_t>(latest, 0)};
  }

  STEPFORM_SHARED bool counts(Episode episode, int64_t frame, int64_t step) const {
    return counted(episode, step).contains(frame) && is_start(frame);
  }
};

/// Frames that are scanned together, and the rows that their chunks reach.
///
/// A scan first turns these rows into columns, with hold-last applied. One cell's values are then
/// made from `column[frame + offset]` and `base[frame]`: two contiguous reads, whatever the width.
struct Slab {
  Episode frames;
  Episode rows;

  Slab(const Series& series, int64_t first, int64_t most)
      : frames{first, lesser(first + most, series.frame_count)},
        rows{greater<int64_t>(first + lesser<int64_t>(series.rows.first_step, 0), 0),
             lesser(frames.end + greater<int64_t>(series.rows.offset(series.rows.horizon - 1), 0),
                    series.frame_count)} {}

  /// The most rows that a slab of `most` frames has.
  static int64_t max_rows(const Series& series, int64_t most) {
    return lesser(most + series.rows.span() + std::abs(series.rows.first_step), series.frame_count);
  }
};

}  // namespace stepform::kernels
