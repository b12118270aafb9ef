#pragma once

// A slab as columns, from which a block reads one cell's values with coalesced loads.

#include "kernels/cuda/series_reads.cuh"
#include "kernels/cuda/tuning.hpp"

namespace stepform::kernels::cuda {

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
      const PartDimension of_part(part, dimension);
      const float* __restrict__ own = values + part.slot * stride;
      const float* __restrict__ base = bases + part.slot * stride;
      const auto pose = [&](const float* at) { return DecodedPose<float>::load(at, stride); };
      if (of_part.is_rotation()) {
        return for_each_row<1>(step, slice, body, [&](int row, int frame) {
          return of_part.of_rotation(pose(own + row), pose(base + frame));
        });
      }
      for_each_row<1>(step, slice, body, [&](int row, int frame) {
        if (!part.is_pose()) return part.forward(own[row], base[frame]);
        return of_part.of_position(pose(own + row), pose(base + frame));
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
  template <int kUnrolled, class Body, class ValueAt>
  __device__ __forceinline__ void for_each_row(int step, int slice, const Body& body,
                                               const ValueAt& value_at) const {
    const int shift = static_cast<int>(series.rows.offset(step));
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
      const bool is_start = series.is_start(slab.rows.begin + i);
      if (is_start && episode.begin + before <= 0 && episode.end + after > 0) body(value);
    }
  }
};

/// Fills the columns, and lowers `*fault` to the first that it meets.
void load_columns(const SlabColumns& columns, Fault* fault, const Context& context);

}  // namespace stepform::kernels::cuda
