#pragma once

// A header, so that nvcc reads Thrust and CUB's device-wide code once, in stats_passes.cu.

#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system_error.h>

#include "kernels/cuda/series_reads.cuh"
#include "kernels/divider.hpp"
#include "kernels/stats/sample.hpp"

namespace stepform::kernels::cuda {

/// Gives one dimension its keys from one pick, for a run of layers, which share the search for the
/// pick's episode. Neighbouring indices write neighbouring keys.
struct SampleKeys {
  static constexpr int kRunLayers = 32;

  Series series;
  Divider<int64_t> size;
  Divider<int> width;
  const Pick* picks;
  int first_layer;
  int layers;
  Key* keys;

  __device__ __forceinline__ void operator()(int64_t index) const {
    const auto [column, number] = size.divide(index);
    const auto [run, dimension] = width.divide(static_cast<int>(column));
    const Pick pick = picks[number];
    const Episode episode = episode_of(series, pick.frame);
    const int64_t layer_keys = size.divisor() * width.divisor();
    const int begin = run * kRunLayers;
    const int end = lesser(begin + kRunLayers, layers);
    Key* out = keys + begin * layer_keys + dimension * size.divisor() + number;
#pragma unroll 1
    for (int layer = first_layer + begin; layer < first_layer + end; ++layer, out += layer_keys) {
      const int64_t step = layer < series.rows.horizon ? layer : pick.pooled_step;
      *out = series.counts(episode, pick.frame, step)
                 ? key_of(value(series.rows.row(episode, pick.frame, step), pick.frame, dimension))
                 : kMaxKey;
    }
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

/// Queues filling `keys` with what `sample` returns.
inline void take_sample(const Series& series, const Pick* picks, int size, int64_t first_layer,
                        int64_t layers, Key* keys, const Context& context) {
  const runtime::DeviceGuard guard(context.device);
  const int64_t width = series.relative.width;
  try {
    thrust::for_each_n(
        thrust::cuda::par_nosync.on(runtime::stream_of(context)),
        thrust::counting_iterator<int64_t>(0),
        ceil_div<int64_t>(layers, SampleKeys::kRunLayers) * width * size,
        SampleKeys{series, Divider<int64_t>(size), Divider<int>(static_cast<int>(width)), picks,
                   static_cast<int>(first_layer), static_cast<int>(layers), keys});
  } catch (const thrust::system_error& error) {
    runtime::check(static_cast<cudaError_t>(error.code().value()), "launching a kernel");
  }
}

}  // namespace stepform::kernels::cuda
