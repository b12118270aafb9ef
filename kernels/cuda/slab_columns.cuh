#pragma once

// A slab as columns, from which a block reads one cell's values with coalesced loads.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tuning.hpp"
#include "kernels/stats/key.hpp"
#include "kernels/stats/series.hpp"

namespace stepform::kernels::cuda {

/// The ends of a row's episode, counted from that row, and cut off where no chunk can tell.
struct alignas(8) EpisodeBounds {
  int begin;
  int end;
};

struct SlabColumns {
  Series series;
  Slab slab;
  int64_t stride;         ///< Each array below is indexed by the row less `slab.rows.begin`.
  float* values;          ///< `[slots, stride]`: a slot for each dimension, or those of the parts.
  float* bases;           ///< `[slots, stride]`
  EpisodeBounds* bounds;  ///< `[stride]`

  /// Calls `body(value)` for this thread's counted values of a cell, in slice `slice` of the slab.
  template <bool kParts, class Body>
  __device__ __forceinline__ void for_each_value(int step, int dimension, int slice,
                                                 const Body& body) const {
    if constexpr (kParts) {
      const Part part = series.parts.of_dimension(dimension);
      const int column = dimension - part.model.column;
      const float* __restrict__ own = values + part.slot * stride;
      const float* __restrict__ base = bases + part.slot * stride;
      if (column >= kPositionWidth) {
        const Form form = part.model.form;
        int index = 0;
#pragma unroll
        for (int i = 1; i < kMostWritten; ++i) {
          if (i < form.width && form.place(i) == column - kPositionWidth) index = i;
        }
        return for_each_row<1>(step, slice, body, [&](int row, int frame) {
          return pick(encode(form, pose_at(part.frame, own + row, base + frame).rotation), index);
        });
      }
      for_each_row<1>(step, slice, body, [&](int row, int frame) {
        if (!part.is_pose()) return part.forward(own[row], base[frame]);
        return component(pose_at(part.frame, own + row, base + frame).position, column);
      });
    } else {
      const float* __restrict__ column = values + dimension * stride;
      const float* __restrict__ base = bases + dimension * stride;
      for_each_row<4>(step, slice, body, [&](int row, int frame) {
        return Relative::forward(column[row], base[frame]);
      });
    }
  }

 private:
  /// The caller uses either the position or the rotation, and the other's loads are dropped.
  __device__ __forceinline__ DecodedPose<float> pose_at(PoseFrame frame, const float* own,
                                                        const float* base) const {
    return relative_pose(frame, DecodedPose<float>::load(own, stride),
                         DecodedPose<float>::load(base, stride));
  }

  __device__ __forceinline__ static float pick(const FormValues<float>& values, int index) {
    float value = values.at[0];
#pragma unroll
    for (int i = 1; i < kMostWritten; ++i) value = i == index ? values.at[i] : value;
    return value;
  }

  template <int kUnrolled, class Body, class ValueAt>
  __device__ __forceinline__ void for_each_row(int step, int slice, const Body& body,
                                               const ValueAt& value_at) const {
    const int shift = static_cast<int>(series.rows.first_step) + step;
    const int begin = static_cast<int>(slab.frames.begin - slab.rows.begin) + slice * kSliceFrames;
    const int end =
        lesser(begin + kSliceFrames, static_cast<int>(slab.frames.end - slab.rows.begin));
    const Episode margins = series.counted({0, 0}, step);
    const auto before = static_cast<int>(margins.begin);
    const auto after = static_cast<int>(margins.end);
#pragma unroll kUnrolled
    for (int i = begin + thread_in_block(); i < end; i += kScanThreads) {
      const EpisodeBounds episode = bounds[i];
      const float value = value_at(i + clamp(shift, episode.begin, episode.end - 1), i);
      if (episode.begin + before <= 0 && episode.end + after > 0) body(value);
    }
  }
};

/// Fills the columns, and lowers `*fault` to the first that it meets.
void load_columns(const SlabColumns& columns, Fault* fault, const Context& context);

}  // namespace stepform::kernels::cuda
