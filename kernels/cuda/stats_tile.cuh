#pragma once

// A tile of frames in shared memory, as columns, from which a block takes every cell of its patch.
//
// A patch's steps span some offsets from the chunk's own frame, and the one nearest 0 is its
// anchor. A staged row is what one frame has at that offset. Any step of a frame is then the anchor
// of a neighbour, or of the first or last frame of its episode. So a tile has a stride more rows
// than frames for each further step, however far into a long horizon the patch lies.

#include "kernels/cuda/series_reads.cuh"
#include "kernels/cuda/stats_steps.cuh"
#include "kernels/cuda/tuning.hpp"
#include "kernels/cuda/warp.cuh"

namespace stepform::kernels::cuda {

/// A tile's frames are padded to a multiple of this, with frames that do not count.
inline constexpr int kRoundFrames = kWarpSize * kSweptAtOnce;

/// A block's cells.
struct Patch {
  int first_step;
  int steps;
  int first_dimension;
  int dimensions;
};

template <bool kParts>
class Tile {
 public:
  /// The neighbouring frames that a lane takes in a round. A pose has work enough of its own to
  /// cover the latency.
  static constexpr int kEach = kParts ? 1 : kSweptAtOnce;

  /// What a lane has of a round, which it moves in one access.
  template <class T>
  struct alignas(kEach * sizeof(T)) Run {
    T at[kEach];
  };

  __device__ __forceinline__ Tile(const Series& series, const Tiling& tiling, const Patch& patch)
      : series_(series),
        tiling_(tiling),
        patch_(patch),
        pitch_(tiling.tile_rows()),
        values_(reinterpret_cast<float*>(dynamic_shared_memory())),
        bases_(values_ + column_offset(tiling.slots)),
        reaches_(reinterpret_cast<int*>(bases_ + column_offset(tiling.slots))),
        further_rows_((patch.steps - 1) * static_cast<int>(series.rows.stride)),
        lead_(clamp(-static_cast<int>(series.rows.offset(patch.first_step)), 0, further_rows_)),
        anchor_(static_cast<int>(series.rows.offset(patch.first_step)) + lead_) {
    if constexpr (kParts) {
      first_part_ = &series.parts.of_dimension(patch.first_dimension);
      last_part_ = &series.parts.of_dimension(patch.first_dimension + patch.dimensions - 1);
    }
  }

  /// The whole block replaces the tile with that of `frames` frames from `first` on. A warp takes a
  /// run of rows, so that a lane searches for an episode only when it has left the last.
  __device__ __forceinline__ void stage(int64_t first, int frames, Fault* fault) const {
    const int padded = ceil_div(frames, +kRoundFrames) * kRoundFrames;
    const int rows = padded + further_rows_;
    const int run = ceil_div(rows, +kFusedThreads) * kWarpSize;
    const int begin = thread_in_block() / kWarpSize * run;
    Episode episode{0, 0};
#pragma unroll 1
    for (int row = begin + lane_in_warp(); row < lesser(begin + run, rows); row += kWarpSize) {
      const int place = row - lead_;
      const int64_t frame = first + place;
      const bool is_own = place >= 0 && place < frames;
      if (row < frames + further_rows_ && frame >= 0 && frame < series_.frame_count) {
        if (frame >= episode.end) episode = episode_of(series_, frame);
        // Where the patches leave rows unread, a turn before checks those too.
#pragma unroll 1
        for (int turn = tiling_.skips_rows ? 0 : 1; turn < 2; ++turn)
          load_row(row, series_.rows.held(episode, turn == 0 ? frame : frame + anchor_), is_own,
                   frame, fault);
      }
      if (place < 0 || place >= padded) continue;
      const bool counts = is_own && (series_.edge == Edge::kDrop ? series_.counts(episode, frame, 0)
                                                                 : series_.is_start(frame));
      const int seat = seat_of(place);
      reaches_[seat] = counts ? reach_of(episode.end - 1 - frame) : -1;
      if (tiling_.sides == 2)
        reaches_[pitch_ + seat] = counts ? reach_of(frame - episode.begin) : -1;
    }
  }

  /// One lane's view of a cell, at the first round until it moves on.
  class Cell {
   public:
    __device__ __forceinline__ Cell(const Tile& tile, int step, int dimension)
        : pitch_(tile.pitch_), dimension_(dimension) {
      int slot = dimension - tile.patch_.first_dimension;
      if constexpr (kParts) {
        part_ = &tile.series_.parts.of_dimension(dimension);
        slot = part_->slot - tile.first_part_->slot;
      }
      const auto offset = static_cast<int>(tile.series_.rows.offset(step));
      const int direction = offset < 0 ? -1 : 1;
      const int lane = lane_in_warp();
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const int frame = kEach * lane + (i ^ turn_of(lane));
        anchors_[i] = tile.values_ + (tile.column_offset(slot) + tile.lead_ + frame);
      }
      bases_ = tile.bases_ + (tile.column_offset(slot) + kEach * lane);
      reaches_ = tile.reaches_ + ((offset < 0 ? pitch_ : 0) + kEach * lane);
      row_bytes_ = direction * static_cast<int>(sizeof(float));
      distance_ = direction * (offset - tile.anchor_);
      least_reach_ = tile.series_.edge == Edge::kMask ? direction * offset : 0;
    }

    /// A value that does not count is anything, but from within the tile.
    __device__ __forceinline__ void read(float (&values)[kEach], bool (&counts)[kEach]) const {
      const auto reaches = *reinterpret_cast<const Run<int>*>(reaches_);
      const auto bases = *reinterpret_cast<const Run<float>*>(bases_);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const auto rows = static_cast<int>(lesser<unsigned>(reaches.at[i], distance_));
        const float* own = bytes_from(anchors_[i], rows * row_bytes_);
        values[i] = kParts ? of_part(own) : Relative::forward(*own, bases.at[i]);
        counts[i] = reaches.at[i] >= least_reach_;
      }
    }

    __device__ __forceinline__ void next_round() {
      constexpr int kFrames = kEach * kWarpSize;
#pragma unroll
      for (const float*& anchor : anchors_) anchor += kFrames;
      bases_ += kFrames;
      reaches_ += kFrames;
    }

   private:
    __device__ __forceinline__ static const float* bytes_from(const float* from, int bytes) {
      return reinterpret_cast<const float*>(reinterpret_cast<const char*>(from) + bytes);
    }

    __device__ __forceinline__ float of_part(const float* own) const {
      if (!part_->is_pose()) return part_->forward(*own, *bases_);
      return PartDimension(*part_, dimension_)
          .of_pose(DecodedPose<float>::load(own, pitch_), DecodedPose<float>::load(bases_, pitch_));
    }

    const float* anchors_[kEach];
    const float* bases_;
    const int* reaches_;
    const Part* part_ = nullptr;
    int pitch_;
    int dimension_;
    int row_bytes_;  // Of one row from the anchor towards the step.
    int distance_;   // The rows between them.
    int least_reach_;
  };

 private:
  /// An offset in shared memory fits 32 bits.
  __device__ __forceinline__ int column_offset(int slot) const { return slot * pitch_; }

  /// A lane takes its frames in an order of its own, so that a warp's actions lie in different
  /// banks.
  __device__ __forceinline__ static int turn_of(unsigned lane) {
    return static_cast<int>(lane * kEach / kWarpSize % kEach);
  }

  /// Where a frame lies in the arrays that go by frame, which are in that order.
  __device__ __forceinline__ static int seat_of(int frame) {
    return frame ^ turn_of(static_cast<unsigned>(frame) / kEach);
  }

  /// Cut off where no chunk can tell.
  __device__ __forceinline__ static int reach_of(int64_t rows) {
    return static_cast<int>(lesser(rows, 4 * kMaxHorizon));
  }

  /// Stages row `source` of the actions, and the state of `frame` if it is one of the tile's own.
  /// Rotations are decoded here, once for all the steps.
  __device__ __forceinline__ void load_row(int row, int64_t source, bool is_own, int64_t frame,
                                           Fault* fault) const {
    if constexpr (kParts) {
#pragma unroll 1
      for (const Part* part = first_part_; part <= last_part_; ++part) {
        const int at = column_offset(part->slot - first_part_->slot) + row;
#pragma unroll 1
        for (int in_state = 0; in_state < (is_own ? 2 : 1); ++in_state) {
          load_part(series_, *part, in_state != 0, in_state != 0 ? frame : source,
                    in_state != 0 ? bases_ + (at - lead_) : values_ + at, pitch_, fault);
        }
      }
    } else {
#pragma unroll 1
      for (int slot = 0, at = row; slot < patch_.dimensions; ++slot, at += pitch_) {
        // Both loads are requested before either is checked.
        const Relative::Source from = series_.relative.source(patch_.first_dimension + slot);
        const float value = series_.value(source, from.action_column);
        const float base = is_own ? series_.base(from, frame) : 0.0F;
        values_[at] = checked(value, fault_at(source, false, from.action_column), fault);
        if (!is_own) continue;
        bases_[at - row + seat_of(row - lead_)] =
            checked(base, fault_at(frame, true, from.state_column), fault);
      }
    }
  }

  const Series& series_;
  const Tiling& tiling_;
  Patch patch_;
  int pitch_;
  float* values_;  // [slots, pitch], by row.
  float* bases_;   // [slots, pitch], by frame.
  // [sides, pitch], by frame: the rows of its episode after it, and then those before it. A frame
  // that counts at no step has -1.
  int* reaches_;
  int further_rows_;
  int lead_;  // The rows from the patch's first step to its anchor, and so the row of frame 0.
  int anchor_;
  const Part* first_part_ = nullptr;
  const Part* last_part_ = nullptr;
};

}  // namespace stepform::kernels::cuda
