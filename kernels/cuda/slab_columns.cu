#include "kernels/cuda/slab_columns.cuh"

namespace stepform::kernels::cuda {
namespace {

constexpr int kSide = 32;

__device__ __forceinline__ float checked(float value, Fault where, Fault* fault) {
  if (!is_finite(key_of(value)))
    atomicMin(reinterpret_cast<long long*>(fault), static_cast<long long>(where));
  return value;
}

__device__ __forceinline__ EpisodeBounds bounds_of(Episode episode, int64_t row) {
  constexpr int64_t kFar = 4 * kMaxHorizon;
  return {static_cast<int>(greater(episode.begin - row, -kFar)),
          static_cast<int>(lesser(episode.end - row, +kFar))};
}

/// A block transposes 32 rows by 32 dimensions through shared memory, so both sides coalesce.
__global__ void __launch_bounds__(kScanThreads)
    load_columns_kernel(const __grid_constant__ SlabColumns columns, const Divider<int> across,
                        Fault* fault) {
  __shared__ int64_t held[kSide];
  __shared__ float values[kSide][kSide + 1];  // The extra column spreads a column over the banks.
  __shared__ float bases[kSide][kSide + 1];
  const Series& series = columns.series;
  const auto place = across.divide(static_cast<int>(block_in_grid()));
  const int64_t first = int64_t{place.quotient} * kSide;
  const int64_t first_row = columns.slab.rows.begin + first;
  const int64_t first_dimension = int64_t{place.remainder} * kSide;
  const int64_t rows = lesser<int64_t>(kSide, columns.slab.rows.end - first_row);
  const int64_t dimensions = lesser<int64_t>(kSide, series.relative.width - first_dimension);
  const int lane = thread_in_block() % kSide;
  const int warp = thread_in_block() / kSide;

  if (warp == 0 && lane < rows) {
    const int64_t row = first_row + lane;
    const Episode episode = series.episode(find_episode(series.offsets, series.episode_count, row));
    held[lane] = series.rows.held(episode, row);
    if (first_dimension == 0) columns.bounds[first + lane] = bounds_of(episode, row);
  }
  __syncthreads();

  for (int i = warp; i < rows && lane < dimensions; i += kScanThreads / kSide) {
    const Relative::Source source = series.relative.source(first_dimension + lane);
    values[i][lane] = checked(series.value(held[i], source.action_column),
                              fault_at(held[i], false, source.action_column), fault);
    bases[i][lane] = checked(series.base(source, first_row + i),
                             fault_at(first_row + i, true, source.state_column), fault);
  }
  __syncthreads();

  for (int d = warp; d < dimensions && lane < rows; d += kScanThreads / kSide) {
    const int64_t at = (first_dimension + d) * columns.stride + first + lane;
    columns.values[at] = values[lane][d];
    columns.bases[at] = bases[lane][d];
  }
}

/// Reads a part of the actions or the state into its slots, which lie `stride` apart.
__device__ __forceinline__ void load_part(const Series& series, const Part& part, bool in_state,
                                          int64_t row, float* slots, int64_t stride, Fault* fault) {
  if (in_state && !part.reads_state()) {
#pragma unroll 1
    for (int i = 0; i < (part.is_pose() ? kPoseValues : 1); ++i) slots[i * stride] = 0;
    return;
  }
  const Matrix& matrix = in_state ? series.state : series.values;
  const Placement& in = in_state ? part.state : part.stored;
  const auto value_at = [&](int column) {
    return checked(static_cast<const float*>(matrix.data)[matrix.offset(row, column)],
                   fault_at(row, in_state, column), fault);
  };
  if (!part.is_pose()) {
    *slots = value_at(in.column);
    return;
  }
  const DecodedPose<float> pose = PoseValues<float>::read(in, value_at).decoded(in.form);
  checked(pose.rotation.w, fault_at(row, in_state, in.column + kPositionWidth, true), fault);
  pose.store(slots, stride);
}

/// With poses or angles a thread takes a row, and decodes each rotation once for all the steps.
__global__ void __launch_bounds__(kScanThreads)
    load_parts_kernel(const __grid_constant__ SlabColumns columns, Fault* fault) {
  const Series& series = columns.series;
  const int64_t at = block_in_grid() * kScanThreads + thread_in_block();
  const int64_t row = columns.slab.rows.begin + at;
  if (row >= columns.slab.rows.end) return;
  const Episode episode = series.episode(find_episode(series.offsets, series.episode_count, row));
  columns.bounds[at] = bounds_of(episode, row);
#pragma unroll 1
  for (const Part& part : series.parts) {
    const int64_t first = part.slot * columns.stride + at;
    load_part(series, part, false, series.rows.held(episode, row), columns.values + first,
              columns.stride, fault);
    load_part(series, part, true, row, columns.bases + first, columns.stride, fault);
  }
}

}  // namespace

void load_columns(const SlabColumns& columns, Fault* fault, const Context& context) {
  const int64_t rows = columns.slab.rows.end - columns.slab.rows.begin;
  if (!columns.series.parts.empty()) {
    return launch(load_parts_kernel, ceil_div<int64_t>(rows, kScanThreads), kScanThreads, context,
                  columns, fault);
  }
  const auto across = static_cast<int>(ceil_div<int64_t>(columns.series.relative.width, kSide));
  const auto down = ceil_div<int64_t>(rows, kSide);
  launch(load_columns_kernel, down * across, kScanThreads, context, columns, Divider<int>(across),
         fault);
}

}  // namespace stepform::kernels::cuda
