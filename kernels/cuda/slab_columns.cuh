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
  float* values;          ///< `[width, stride]`
  float* bases;           ///< `[width, stride]`
  EpisodeBounds* bounds;  ///< `[stride]`

  /// Calls `body(value)` for this thread's counted values of `cell`, in slice `slice` of the slab.
  template <class Body>
  __device__ __forceinline__ void for_each_value(int step, int dimension, int slice,
                                                 const Body& body) const {
    const float* __restrict__ column = values + dimension * stride;
    const float* __restrict__ base = bases + dimension * stride;
    const int shift = static_cast<int>(series.rows.first_step) + step;
    const int begin = static_cast<int>(slab.frames.begin - slab.rows.begin) + slice * kSliceFrames;
    const int end =
        lesser(begin + kSliceFrames, static_cast<int>(slab.frames.end - slab.rows.begin));
    const Episode margins = series.counted({0, 0}, step);
    const auto before = static_cast<int>(margins.begin);
    const auto after = static_cast<int>(margins.end);
#pragma unroll 4
    for (int i = begin + thread_in_block(); i < end; i += kScanThreads) {
      const EpisodeBounds episode = bounds[i];
      const float value =
          Relative::forward(column[i + clamp(shift, episode.begin, episode.end - 1)], base[i]);
      if (episode.begin + before <= 0 && episode.end + after > 0) body(value);
    }
  }
};

/// Fills the columns, and lowers `*fault` to the first NaN or infinity.
void load_columns(const SlabColumns& columns, Fault* fault, const Context& context);

}  // namespace stepform::kernels::cuda
