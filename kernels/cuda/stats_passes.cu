// The statistics' work on a GPU. Each call lays out one workspace, and queues its steps between one
// upload and one download.

#include <cstddef>
#include <cstring>
#include <cub/device/device_segmented_reduce.cuh>
#include <utility>
#include <vector>

#include "kernels/cuda/stats_sample.cuh"
#include "kernels/cuda/stats_steps.cuh"
#include "kernels/stats/narrowing.hpp"
#include "kernels/stats/scan.hpp"
#include "runtime/device_vector.hpp"

namespace stepform::kernels::cuda {
namespace {

/// An array in a workspace.
template <class T>
struct Region {
  std::size_t offset = 0;
  std::size_t count = 0;
};

/// One allocation. Its arrays are placed in order: what only goes up, what goes both ways, what
/// only comes down, and the scratch.
class Workspace {
 public:
  explicit Workspace(const Context& context) : context_(context) {}

  template <class T>
  Region<T> scratch(std::size_t count) {
    const std::size_t size = ceil_div(count * sizeof(T), kAlignment) * kAlignment;
    return {std::exchange(bytes_, bytes_ + size), count};
  }

  template <class T>
  Region<T> input(const std::vector<T>& values) {
    const Region<T> region = scratch<T>(values.size());
    image_.resize(bytes_);
    if (!values.empty())
      std::memcpy(&image_[region.offset], values.data(), values.size() * sizeof(T));
    return region;
  }

  template <class T>
  Region<T> output(std::size_t count) {
    const Region<T> region = scratch<T>(count);
    outputs_end_ = bytes_;
    return region;
  }

  /// After all the arrays are placed.
  void upload() {
    const std::size_t inputs_end = image_.size();
    image_.resize(outputs_end_);
    memory_ = runtime::allocate_scratch(bytes_, context_);
    runtime::copy(memory_.get(), image_.data(), inputs_end, context_);
  }

  template <class T>
  T* operator[](const Region<T>& region) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(memory_.get()) + region.offset);
  }

  /// Brings down all but the scratch, from `first` on, and waits.
  template <class T>
  void download(const Region<T>& first) {
    runtime::copy(&image_[first.offset], (*this)[first], image_.size() - first.offset, context_);
    runtime::synchronize(context_);
  }

  template <class T>
  std::vector<T> read(const Region<T>& region) const {
    std::vector<T> values(region.count);
    if (!values.empty())
      std::memcpy(values.data(), &image_[region.offset], values.size() * sizeof(T));
    return values;
  }

 private:
  static constexpr std::size_t kAlignment = 256;

  Context context_;
  std::size_t bytes_ = 0;
  std::size_t outputs_end_ = 0;
  std::vector<std::byte> image_;  // The host's copy of all but the scratch.
  runtime::Handle memory_;
};

/// Where each of `count` runs of `size` starts, and where the last ends.
template <class T>
std::vector<T> even_starts(int64_t count, int64_t size) {
  std::vector<T> starts(count + 1);
  for (int64_t i = 0; i <= count; ++i) starts[i] = static_cast<T>(i * size);
  return starts;
}

/// With null `temporary` it only sets `bytes`, as CUB does. A rerun merges in the same order.
void merge_partials(void* temporary, std::size_t& bytes, const Moments* partials,
                    const int* segments, int64_t count, Moments* cells, const Context& context) {
  const runtime::DeviceGuard guard(context.device);
  const int* ends = segments == nullptr ? nullptr : segments + 1;
  runtime::check(cub::DeviceSegmentedReduce::Reduce(
                     temporary, bytes, partials, cells, static_cast<int>(count), segments, ends,
                     MergeMoments{}, kNoMoments, runtime::stream_of(context)),
                 "launching a kernel");
}

std::size_t bytes_to_merge(int64_t cells, const Context& context) {
  std::size_t bytes = 0;
  merge_partials(nullptr, bytes, nullptr, nullptr, cells, nullptr, context);
  return bytes;
}

/// A plan of `one_pass`, and the arrays that are its alone.
struct Job {
  const OnePassPlan& plan;
  Groups groups = plan.groups();
  int quantile_count = static_cast<int>(plan.quantiles.size());
  Tiling tiling{plan.series, plan.series.frame_count, quantile_count};
  Region<Pick> picks{};
  Region<WantedQuantile> quantiles{};
  Region<int64_t> starts{};
  Region<int> segments{};  ///< Where each cell's partial moments start.
  Region<Moments> cells{};
  Region<Located> ranks{};

  int64_t bracket_count() const { return groups.count() * quantile_count; }
};

/// The plan's intervals with what they have counted so far, and the most that one group has.
std::pair<std::vector<Bracket>, int> brackets_of(const Plan& plan, const ScanOutput& out) {
  std::vector<Bracket> brackets;
  int64_t most = 0;
  for (int64_t group = 0; group < plan.groups.count(); ++group) {
    const int64_t seen = plan.narrows ? values_in(plan.groups, out.moments, group) : 0;
    for (int64_t index = plan.starts[group]; index < plan.starts[group + 1]; ++index)
      brackets.push_back({plan.intervals[index], out.counts[index], seen});
    most = greater(most, plan.starts[group + 1] - plan.starts[group]);
  }
  return {std::move(brackets), static_cast<int>(most)};
}

}  // namespace

std::vector<OnePassResult> one_pass(const std::vector<OnePassPlan>& plans, const Context& context) {
  Workspace memory(context);
  std::vector<Job> jobs;
  jobs.reserve(plans.size());
  for (const OnePassPlan& plan : plans) {
    Job& job = jobs.emplace_back(Job{plan});
    job.picks = memory.input(plan.sample);
    job.quantiles = memory.input(plan.quantiles);
    job.starts = memory.input(even_starts<int64_t>(job.groups.count(), job.quantile_count));
    job.segments = memory.input(even_starts<int>(job.groups.cells(), job.tiling.slices));
  }
  const auto faults = memory.input(std::vector(jobs.size(), kNoFault));
  for (Job& job : jobs) {
    job.cells = memory.output<Moments>(job.groups.cells());
    job.ranks = memory.output<Located>(2 * job.bracket_count());
  }
  // The jobs use the scratch in turn.
  const auto most = [&](const auto& count_of) {
    std::size_t count = 0;
    for (const Job& job : jobs) count = greater<std::size_t>(count, count_of(job));
    return count;
  };
  const auto brackets =
      memory.scratch<Bracket>(most([](const Job& job) { return job.bracket_count(); }));
  const auto partials = memory.scratch<Moments>(
      most([](const Job& job) { return job.groups.cells() * job.tiling.slices; }));
  const auto for_cub = memory.scratch<std::byte>(
      most([&](const Job& job) { return bytes_to_merge(job.groups.cells(), context); }));
  const auto keys = memory.scratch<Key>(most([](const Job& job) {
    return greater<std::size_t>(job.plan.key_count, job.groups.count() * job.picks.count);
  }));
  memory.upload();

  Fault* fault = memory[faults];
  for (const Job& job : jobs) {
    const Series& series = job.plan.series;
    const OnePassArrays arrays{{job.groups, memory[job.starts], memory[brackets], memory[keys],
                                nullptr, memory[partials], fault++},
                               job.quantile_count,
                               static_cast<int>(job.picks.count),
                               memory[job.quantiles],
                               memory[job.ranks]};
    if (job.quantile_count > 0) {
      take_sample(series, memory[job.picks], arrays.sample_size, 0,
                  job.groups.count() / job.groups.width, arrays.keys, context);
      find_brackets(arrays, context);
    }
    scan_tiles(series, {0, series.frame_count}, job.tiling, arrays, context);
    std::size_t bytes = for_cub.count;
    merge_partials(memory[for_cub], bytes, arrays.partials, memory[job.segments],
                   job.groups.cells(), memory[job.cells], context);
    if (job.quantile_count > 0) locate_ranks(arrays, context);
  }

  memory.download(faults);
  const std::vector<Fault> found = memory.read(faults);
  std::vector<OnePassResult> results;
  results.reserve(jobs.size());
  for (const Job& job : jobs)
    results.push_back({found[results.size()], memory.read(job.cells), memory.read(job.ranks)});
  return results;
}

Fault scan(const Series& series, const Plan& plan, const ScanOutput& out, const Context& context) {
  const int64_t slab = lesser(plan.narrows ? cpu::kSlabFrames : INT64_MAX, series.frame_count);
  const int64_t cell_count = plan.wants_moments ? plan.groups.cells() : 0;
  const auto [before, most_of_a_group] = brackets_of(plan, out);
  const Tiling tiling(series, slab, most_of_a_group);

  Workspace memory(context);
  const auto starts = memory.input(plan.starts);
  const auto segments = memory.input(even_starts<int>(cell_count, tiling.slices));
  const auto fault = memory.input(std::vector{kNoFault});
  const auto brackets = memory.input(before);
  const auto cells = memory.output<Moments>(cell_count);
  const auto partials = memory.scratch<Moments>(cell_count * tiling.slices);
  const auto for_cub = memory.scratch<std::byte>(bytes_to_merge(plan.groups.cells(), context));
  memory.upload();

  const ScanArrays arrays(plan.groups, memory[starts], memory[brackets], out.keys, out.bins,
                          plan.wants_moments ? memory[partials] : nullptr, memory[fault]);
  for (int64_t first = 0; first < series.frame_count; first += slab) {
    scan_tiles(series, {first, lesser(first + slab, series.frame_count)}, tiling, arrays, context);
    if (plan.narrows && !before.empty())
      narrow_brackets(arrays, static_cast<int64_t>(before.size()), cpu::kSlabFrames, context);
  }
  if (plan.wants_moments) {
    std::size_t bytes = for_cub.count;
    merge_partials(memory[for_cub], bytes, arrays.partials, memory[segments], cell_count,
                   memory[cells], context);
  }

  memory.download(fault);
  const std::vector<Bracket> after = memory.read(brackets);
  for (std::size_t index = 0; index < after.size(); ++index) {
    out.counts[index] = after[index].counts;
    if (plan.narrows) out.narrowed[index] = after[index].interval;
  }
  const std::vector<Moments> added = memory.read(cells);
  for (int64_t cell = 0; cell < cell_count; ++cell)
    out.moments[cell] = out.moments[cell].merged(added[cell]);
  return memory.read(fault).front();
}

std::vector<Key> sample(const Series& series, const std::vector<Pick>& picks, int64_t first_layer,
                        int64_t layers, const Context& context) {
  const runtime::DeviceVector<Pick> on_gpu(picks, context);
  const runtime::DeviceVector<Key> keys(layers * series.relative.width * picks.size(), context);
  take_sample(series, on_gpu.data(), static_cast<int>(picks.size()), first_layer, layers,
              keys.data(), context);
  return keys.download();
}

}  // namespace stepform::kernels::cuda
