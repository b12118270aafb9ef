#include "kernels/cuda/slab_columns.cuh"

namespace stepform::kernels::cuda {
namespace {

constexpr int kSide = 32;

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
    const Episode episode = episode_of(series, row);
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

/// With poses or angles a thread takes a row, and decodes each rotation once for all the steps.
__global__ void __launch_bounds__(kScanThreads)
    load_parts_kernel(const __grid_constant__ SlabColumns columns, Fault* fault) {
  const Series& series = columns.series;
  const int64_t at = block_in_grid() * kScanThreads + thread_in_block();
  const int64_t row = columns.slab.rows.begin + at;
  if (row >= columns.slab.rows.end) return;
  const Episode episode = episode_of(series, row);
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
