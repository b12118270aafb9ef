#include <cub/block/block_reduce.cuh>
#include <vector>

#include "kernels/cuda/slab_columns.cuh"
#include "kernels/cuda/stats_sums.cuh"
#include "kernels/stats/scan.hpp"
#include "runtime/device_vector.hpp"

namespace stepform::kernels::cuda {
namespace {

constexpr int kBins = 1 << kMaxBinBits;

/// A block takes one cell of one slice. Neighbouring blocks take the steps of one dimension, which
/// read the same two columns, so most of their loads hit the cache.
template <bool kParts>
__global__ void __launch_bounds__(kScanThreads)
    moments_kernel(const __grid_constant__ SlabColumns columns, const Divider<int> horizon,
                   const Divider<int> width, Moments* partials) {
  const auto by_step = horizon.divide(static_cast<int>(block_in_grid()));
  const auto by_dimension = width.divide(by_step.quotient);

  Sums sums;
  columns.for_each_value<kParts>(by_step.remainder, by_dimension.remainder, by_dimension.quotient,
                                 [&](float value) {
                                   sums.expect(1, value);
                                   sums.add(value);
                                 });

  using Reduce = cub::BlockReduce<Moments, kScanThreads>;
  __shared__ typename Reduce::TempStorage storage;
  const Moments all = Reduce(storage).Reduce(sums.moments(), MergeMoments{});
  if (thread_in_block() == 0) partials[block_in_grid()] = all;
}

/// Up to `kIntervalsPerBlock` of the intervals that one cell's values go to.
struct HistogramTask {
  int step;
  int dimension;
  int count;
  Interval intervals[kIntervalsPerBlock];
};

/// A block counts one slice into histograms in shared memory, then adds the bins that it hit.
template <bool kParts>
__global__ void __launch_bounds__(kScanThreads)
    histogram_kernel(const __grid_constant__ SlabColumns columns,
                     const HistogramTask* __restrict__ tasks, const Divider<int> task_count,
                     unsigned long long* bins) {
  __shared__ unsigned counts[kIntervalsPerBlock][kBins];
  const auto place = task_count.divide(static_cast<int>(block_in_grid()));
  const HistogramTask& task = tasks[place.remainder];
  const int intervals = task.count;

  Key lows[kIntervalsPerBlock];
  uint32_t spans[kIntervalsPerBlock];
  int shifts[kIntervalsPerBlock];
#pragma unroll
  for (int w = 0; w < kIntervalsPerBlock; ++w) {
    const Interval interval = task.intervals[w];
    lows[w] = interval.low;
    spans[w] = distance(interval.low, interval.high);
    shifts[w] = interval.shift;
    for (int bin = thread_in_block(); bin < interval.size; bin += kScanThreads) counts[w][bin] = 0;
  }
  __syncthreads();

  columns.for_each_value<kParts>(task.step, task.dimension, place.quotient, [&](float value) {
#pragma unroll
    for (int w = 0; w < kIntervalsPerBlock; ++w) {
      const uint32_t offset = distance(lows[w], key_of(value));
      if (w < intervals && offset <= spans[w]) atomicAdd(&counts[w][offset >> shifts[w]], 1U);
    }
  });
  __syncthreads();

  for (int w = 0; w < intervals; ++w) {
    const Interval interval = task.intervals[w];
    for (int bin = thread_in_block(); bin < interval.size; bin += kScanThreads) {
      const unsigned long long count = counts[w][bin];
      if (count != 0) atomicAdd(bins + interval.first + bin, count);
    }
  }
}

std::vector<HistogramTask> histogram_tasks(const Plan& plan) {
  std::vector<HistogramTask> tasks;
  for (int dimension = 0; dimension < plan.groups.width; ++dimension) {
    for (int step = 0; step < plan.groups.horizon; ++step) {
      int placed = 0;
      plan.for_each_interval(step * plan.groups.width + dimension, [&](int64_t interval, int64_t) {
        if (placed++ % kIntervalsPerBlock == 0) tasks.push_back({step, dimension, 0, {}});
        HistogramTask& task = tasks.back();
        task.intervals[task.count++] = plan.intervals[interval];
      });
    }
  }
  return tasks;
}

void add_moments(const SlabColumns& columns, const Groups& groups, int64_t slices,
                 const runtime::DeviceVector<Moments>& partials, Moments* moments,
                 const Context& context) {
  launch(columns.series.parts.empty() ? moments_kernel<false> : moments_kernel<true>,
         slices * groups.cells(), kScanThreads, context, columns,
         Divider<int>(static_cast<int>(groups.horizon)),
         Divider<int>(static_cast<int>(groups.width)), partials.data());
  // Merged here, in a fixed order, so that a rerun gives the same bits.
  const std::vector<Moments> blocks = partials.download();
  for (int64_t block = 0; block < slices * groups.cells(); ++block) {
    const int64_t dimension = block / groups.horizon % groups.width;
    Moments& cell = moments[block % groups.horizon * groups.width + dimension];
    cell = cell.merged(blocks[block]);
  }
}

}  // namespace

Fault scan(const Series& series, const Plan& plan, const ScanOutput& out, const Progress& progress,
           const Context& context) {
  const int64_t slots = series.parts.empty() ? plan.groups.width : series.parts.slots();
  const int64_t slab_frames =
      lesser(clamp(kSlabValues / slots, int64_t{64}, +kSlabFrames), series.frame_count);
  const int64_t stride = ceil_div<int64_t>(Slab::max_rows(series, slab_frames), 32) * 32;
  const runtime::DeviceVector<float> memory(2 * slots * stride, context);
  const runtime::DeviceVector<EpisodeBounds> bounds(stride, context);
  const runtime::DeviceVector<Fault> fault(std::vector{kNoFault}, context);
  const std::vector<HistogramTask> host_tasks = histogram_tasks(plan);
  const auto task_count = static_cast<int>(host_tasks.size());
  const runtime::DeviceVector<HistogramTask> tasks(host_tasks, context);
  const int64_t max_slices = ceil_div<int64_t>(slab_frames, kSliceFrames);
  const runtime::DeviceVector<Moments> partials(
      plan.wants_moments ? max_slices * plan.groups.cells() : 0, context);

  for (int64_t first = 0; first < series.frame_count; first += slab_frames) {
    const SlabColumns columns{series,        Slab(series, first, slab_frames), stride,
                              memory.data(), memory.data() + slots * stride,   bounds.data()};
    const int64_t frames = columns.slab.frames.end - first;
    const auto slices = ceil_div<int64_t>(frames, kSliceFrames);
    load_columns(columns, fault.data(), context);
    if (task_count > 0) {
      launch(series.parts.empty() ? histogram_kernel<false> : histogram_kernel<true>,
             slices * task_count, kScanThreads, context, columns, tasks.data(),
             Divider<int>(task_count), reinterpret_cast<unsigned long long*>(out.bins));
    }
    if (plan.wants_moments)
      add_moments(columns, plan.groups, slices, partials, out.moments, context);
    if (const Fault found = fault.download()[0]; found != kNoFault) return found;
    if (progress) progress(frames);
  }
  return kNoFault;
}

}  // namespace stepform::kernels::cuda
