#pragma once

// A tile of frames in shared memory, from which a block takes every step of its patch of cells.
//
// A patch's steps span some offsets from the chunk's own frame, and the one nearest 0 is its
// anchor. A staged row is what one frame has at that offset. Any step of a frame is then the anchor
// of a neighbour, or of the first or last frame of its episode. So a tile has a stride more rows
// than frames for each further step, however far into a long horizon the patch lies.

#include "kernels/cuda/series_reads.cuh"
#include "kernels/cuda/stats_one_pass.cuh"
#include "kernels/cuda/tuning.hpp"

namespace stepform::kernels::cuda {

/// A block's cells.
struct Patch {
  int first_step;
  int steps;
  int first_dimension;
  int dimensions;
};

/// An offset in shared memory fits 32 bits.
__device__ __forceinline__ int row_offset(int row, int pitch) { return row * pitch; }

template <bool kParts>
class Tile {
 public:
  static constexpr int kBytesPerRow = sizeof(int64_t) + sizeof(EpisodeBounds);

  /// The dynamic shared memory for a tile with that many frames and rows.
  static int bytes(int frames, int rows, int pitch) {
    return rows * kBytesPerRow + (rows + frames) * pitch * static_cast<int>(sizeof(float));
  }

  __device__ __forceinline__ Tile(const Series& series, const Tiling& tiling, const Patch& patch)
      : series_(series),
        tiling_(tiling),
        patch_(patch),
        sources_(reinterpret_cast<int64_t*>(dynamic_shared_memory())),
        bounds_(reinterpret_cast<EpisodeBounds*>(sources_ + tiling.tile_rows())),
        values_(reinterpret_cast<float*>(bounds_ + tiling.tile_rows())),
        bases_(values_ + row_offset(tiling.tile_rows(), tiling.pitch)),
        further_rows_((patch.steps - 1) * static_cast<int>(series.rows.stride)),
        lead_(clamp(-static_cast<int>(series.rows.offset(patch.first_step)), 0, further_rows_)) {
    if constexpr (kParts) {
      first_part_ = &series.parts.of_dimension(patch.first_dimension);
      last_part_ = &series.parts.of_dimension(patch.first_dimension + patch.dimensions - 1);
    }
  }

  /// The whole block replaces the tile with that of `frames` frames from `first` on.
  __device__ __forceinline__ void stage(int64_t first, int frames, Fault* fault) const {
    const int64_t anchor = series_.rows.offset(patch_.first_step) + lead_;
    // Where the patches leave rows unread, a turn before checks those too.
#pragma unroll 1
    for (int turn = tiling_.skips_rows ? 0 : 1; turn < 2; ++turn) {
      __syncthreads();
      find_rows(first - lead_, frames + further_rows_, turn * anchor);
      __syncthreads();
      if constexpr (kParts) {
        load_parts(first, frames, fault);
      } else {
        load_columns(first, frames, fault);
      }
    }
    __syncthreads();
  }

  /// One thread's view of the tile. Its frames count from the tile's first.
  class Cell {
   public:
    __device__ __forceinline__ Cell(const Tile& tile, int step, int dimension)
        : bounds_(tile.bounds_ + tile.lead_),
          values_(tile.values_),
          bases_(tile.bases_),
          pitch_(tile.tiling_.pitch),
          step_((step - tile.patch_.first_step) * static_cast<int>(tile.series_.rows.stride)),
          last_step_(tile.further_rows_),
          dimension_(dimension) {
      const Episode margins = tile.series_.counted({0, 0}, step);
      past_begin_ = tile.lead_ - static_cast<int>(margins.begin);
      past_end_ = tile.lead_ - static_cast<int>(margins.end);
      int slot = dimension - tile.patch_.first_dimension;
      if constexpr (kParts) {
        part_ = &tile.series_.parts.of_dimension(dimension);
        slot = part_->slot - tile.first_part_->slot;
      }
      values_ += slot;
      bases_ += slot;
    }

    __device__ __forceinline__ bool counts(int frame) const {
      const EpisodeBounds episode = bounds_[frame];
      return frame + past_begin_ >= episode.begin && frame + past_end_ < episode.end;
    }

    __device__ __forceinline__ float value(int frame) const {
      const EpisodeBounds episode = bounds_[frame];
      const int row = clamp(frame + step_, episode.begin, episode.end - 1);
      const float* own = values_ + row_offset(row, pitch_);
      const float* base = bases_ + row_offset(frame, pitch_);
      if constexpr (kParts) {
        if (!part_->is_pose()) return part_->forward(*own, *base);
        return PartDimension(*part_, dimension_)
            .of_pose(DecodedPose<float>::load(own, 1), DecodedPose<float>::load(base, 1));
      } else {
        return Relative::forward(*own, *base);
      }
    }

    /// Whether all of these frames count, and no step of the patch leaves their one episode. Taking
    /// the whole patch keeps a warp together.
    __device__ __forceinline__ bool is_inner(int first, int last) const {
      const EpisodeBounds episode = bounds_[first];
      return first + lesser(past_begin_, 0) >= episode.begin &&
             last + greater(past_end_, last_step_) < episode.end;
    }

    /// For such a frame, without parts.
    __device__ __forceinline__ float inner_value(int frame) const {
      return Relative::forward(values_[row_offset(frame + step_, pitch_)],
                               bases_[row_offset(frame, pitch_)]);
    }

   private:
    const EpisodeBounds* bounds_;
    const float* values_;
    const float* bases_;
    const Part* part_ = nullptr;
    int pitch_;
    int step_;  // In rows from the patch's first, as is the next.
    int last_step_;
    int dimension_;
    int past_begin_ = 0;
    int past_end_ = 0;
  };

 private:
  __device__ __forceinline__ void find_rows(int64_t origin, int rows, int64_t anchor) const {
#pragma unroll 1
    for (int row = thread_in_block(); row < rows; row += kFusedThreads) {
      const int64_t frame = origin + row;
      sources_[row] = -1;
      if (frame < 0 || frame >= series_.frame_count) continue;
      const Episode episode = episode_of(series_, frame);
      sources_[row] = series_.rows.held(episode, frame + anchor);
      bounds_[row] = bounds_of(episode, origin);
    }
  }

  /// A thread keeps to one dimension, and its neighbours read the rest of the row.
  __device__ __forceinline__ void load_columns(int64_t first, int frames, Fault* fault) const {
    const auto [first_row, slot] = tiling_.dimensions.divide(thread_in_block());
    if (first_row >= tiling_.staged_at_once || slot >= patch_.dimensions) return;
    const Relative::Source source = series_.relative.source(patch_.first_dimension + slot);
#pragma unroll 1
    for (int row = first_row; row < frames + further_rows_; row += tiling_.staged_at_once) {
      // Both loads are requested before either is checked.
      const int64_t held = sources_[row];
      const float value = held < 0 ? 0.0F : series_.value(held, source.action_column);
      const float base = row < frames ? series_.base(source, first + row) : 0.0F;
      const int at = row * tiling_.pitch + slot;
      values_[at] = checked(value, fault_at(held, false, source.action_column), fault);
      if (row >= frames) continue;
      bases_[at] = checked(base, fault_at(first + row, true, source.state_column), fault);
    }
  }

  /// A thread takes a row of the actions or the state, and decodes its rotations for every step.
  __device__ __forceinline__ void load_parts(int64_t first, int frames, Fault* fault) const {
    const int rows = frames + further_rows_;
#pragma unroll 1
    for (int i = thread_in_block(); i < rows + frames; i += kFusedThreads) {
      const bool in_state = i >= rows;
      const int at = (in_state ? i - rows : i) * tiling_.pitch;
      const int64_t row = in_state ? first + i - rows : sources_[i];
      if (row < 0) continue;
      float* slots = (in_state ? bases_ : values_) + at;
#pragma unroll 1
      for (const Part* part = first_part_; part <= last_part_; ++part) {
        load_part(series_, *part, in_state, row, slots + (part->slot - first_part_->slot), 1,
                  fault);
      }
    }
  }

  const Series& series_;
  const Tiling& tiling_;
  Patch patch_;
  int64_t* sources_;       // [rows]: the series' row, or -1 past its ends.
  EpisodeBounds* bounds_;  // [rows], counted from the tile's first row.
  float* values_;          // [rows, pitch]
  float* bases_;           // [frames, pitch]
  int further_rows_;
  int lead_;  // The rows from the patch's first step to its anchor, and so the row of frame 0.
  const Part* first_part_ = nullptr;
  const Part* last_part_ = nullptr;
};

}  // namespace stepform::kernels::cuda
