#pragma once

// A header, so that nvcc reads Thrust and CUB's device-wide code once, in stats_one_pass.cu.

#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system_error.h>

#include "kernels/cuda/series_reads.cuh"
#include "kernels/cuda/stats_one_pass.cuh"

namespace stepform::kernels::cuda {

/// Gives one group its key from one pick. Neighbouring indices read neighbouring values of a chunk.
struct SampleKey {
  Series series;
  Divider<int64_t> groups;
  Divider<int> width;
  const Pick* picks;
  int sample_size;
  Key* keys;

  __device__ __forceinline__ void operator()(int64_t index) const {
    const auto [number, group] = groups.divide(index);
    const auto [layer, dimension] = width.divide(static_cast<int>(group));
    const Pick pick = picks[number];
    const int64_t step = layer < series.rows.horizon ? layer : pick.pooled_step;
    const Episode episode = episode_of(series, pick.frame);
    keys[group * sample_size + number] =
        series.counts(episode, pick.frame, step)
            ? key_of(value(series.rows.row(episode, pick.frame, step), pick.frame, dimension))
            : kMaxKey;
  }

  __device__ __forceinline__ float value(int64_t row, int64_t frame, int dimension) const {
    if (series.parts.empty()) {
      const Relative::Source source = series.relative.source(dimension);
      return Relative::forward(series.value(row, source.action_column), series.base(source, frame));
    }
    const Part& part = series.parts.of_dimension(dimension);
    const auto action_at = [&](int column) { return series.value(row, column); };
    const auto state_at = [&](int column) {
      return static_cast<const float*>(series.state.data)[series.state.offset(frame, column)];
    };
    if (!part.is_pose()) {
      return part.forward(action_at(part.stored.column),
                          part.reads_state() ? state_at(part.state.column) : 0.0F);
    }
    DecodedPose<float> base{};
    if (part.reads_state()) {
      base = PoseValues<float>::read(part.state, state_at).decoded(part.state.form);
    }
    return PartDimension(part, dimension)
        .of_pose(PoseValues<float>::read(part.stored, action_at).decoded(part.stored.form), base);
  }
};

/// Fills `keys` with the sample. A value that does not count becomes `kMaxKey`.
inline void take_sample(const Series& series, const PassArrays& arrays, const Context& context) {
  const runtime::DeviceGuard guard(context.device);
  try {
    thrust::for_each_n(thrust::cuda::par_nosync.on(runtime::stream_of(context)),
                       thrust::counting_iterator<int64_t>(0),
                       int64_t{arrays.group_count} * arrays.sample_size,
                       SampleKey{series, Divider<int64_t>(arrays.group_count),
                                 Divider<int>(static_cast<int>(arrays.groups.width)), arrays.picks,
                                 arrays.sample_size, arrays.keys});
  } catch (const thrust::system_error& error) {
    runtime::check(static_cast<cudaError_t>(error.code().value()), "launching a kernel");
  }
}

}  // namespace stepform::kernels::cuda
