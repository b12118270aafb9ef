// Lays out the workspace, and queues the steps between one upload and one download.

#include <cstddef>
#include <cstring>
#include <cub/device/device_segmented_reduce.cuh>
#include <utility>
#include <vector>

#include "kernels/cuda/stats_one_pass.cuh"
#include "kernels/cuda/stats_sample.cuh"
#include "runtime/gpu_memory.hpp"

namespace stepform::kernels::cuda {
namespace {

/// An array in the workspace, or in the host's copy of a stretch of it.
template <class T>
struct Region {
  std::size_t offset = 0;
  std::size_t count = 0;

  T* in(std::byte* workspace) const { return reinterpret_cast<T*>(workspace + offset); }

  void write(const T* values, std::vector<std::byte>& image) const {
    if (count > 0) std::memcpy(&image[offset], values, count * sizeof(T));
  }

  std::vector<T> read(const std::vector<std::byte>& image) const {
    std::vector<T> values(count);
    if (count > 0) std::memcpy(values.data(), &image[offset], count * sizeof(T));
    return values;
  }
};

class Layout {
 public:
  template <class T>
  void place(Region<T>& region, std::size_t count) {
    region = {bytes_, count};
    bytes_ += ceil_div(count * sizeof(T), kAlignment) * kAlignment;
  }

  std::size_t bytes() const { return bytes_; }

 private:
  static constexpr std::size_t kAlignment = 256;
  std::size_t bytes_ = 0;
};

/// A plan, and the arrays that are its alone.
struct Job {
  const OnePassPlan& plan;
  Groups groups = plan.groups();
  Tiling tiling{plan.series, static_cast<int>(plan.quantiles.size())};
  Region<Pick> picks{};
  Region<WantedQuantile> quantiles{};
  Region<int> segments{};  ///< Where each cell's partial moments start.
  Region<Moments> cells{};
  Region<Located> ranks{};

  std::size_t bracket_count() const { return groups.count() * plan.quantiles.size(); }
};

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

/// In order: what is uploaded, the faults, which go both ways, what is downloaded, and the scratch
/// that the jobs use in turn.
class Workspace {
 public:
  Workspace(std::vector<Job>& jobs, const Context& context) : context_(context) {
    Layout layout;
    for (Job& job : jobs) {
      layout.place(job.picks, job.plan.sample.size());
      layout.place(job.quantiles, job.plan.quantiles.size());
      layout.place(job.segments, job.groups.cells() + 1);
    }
    layout.place(faults_, jobs.size());
    uploaded_bytes_ = layout.bytes();
    for (Job& job : jobs) {
      layout.place(job.cells, job.groups.cells());
      layout.place(job.ranks, 2 * job.bracket_count());
    }
    image_.resize(layout.bytes());

    const auto most = [&](const auto& count_of) {
      std::size_t count = 0;
      for (const Job& job : jobs) count = greater<std::size_t>(count, count_of(job));
      return count;
    };
    layout.place(brackets_, most([](const Job& job) { return job.bracket_count(); }));
    layout.place(partials_, most([](const Job& job) {
                   return job.groups.cells() * job.tiling.partials_per_cell();
                 }));
    layout.place(for_cub_, most([&](const Job& job) {
                   std::size_t bytes = 0;
                   merge_partials(nullptr, bytes, nullptr, nullptr, job.groups.cells(), nullptr,
                                  context);
                   return bytes;
                 }));
    layout.place(keys_, most([](const Job& job) {
                   return greater<std::size_t>(job.plan.key_count,
                                               job.groups.count() * job.plan.sample.size());
                 }));
    memory_ = runtime::allocate_scratch(layout.bytes(), context);
  }

  void upload(const std::vector<Job>& jobs) {
    for (const Job& job : jobs) {
      job.picks.write(job.plan.sample.data(), image_);
      job.quantiles.write(job.plan.quantiles.data(), image_);
      std::vector<int> segments(job.segments.count);
      for (std::size_t cell = 0; cell < segments.size(); ++cell) {
        segments[cell] = static_cast<int>(cell) * job.tiling.partials_per_cell();
      }
      job.segments.write(segments.data(), image_);
    }
    faults_.write(std::vector(jobs.size(), kNoFault).data(), image_);
    runtime::copy(base(), image_.data(), uploaded_bytes_, context_);
  }

  void queue(const Job& job, std::size_t number) const {
    const PassArrays arrays{job.groups,
                            static_cast<int>(job.groups.count()),
                            static_cast<int>(job.quantiles.count),
                            static_cast<int>(job.picks.count),
                            job.picks.in(base()),
                            job.quantiles.in(base()),
                            keys_.in(base()),
                            brackets_.in(base()),
                            partials_.in(base()),
                            faults_.in(base()) + number,
                            job.ranks.in(base())};
    if (arrays.quantile_count > 0) {
      take_sample(job.plan.series, arrays, context_);
      find_brackets(arrays, context_);
    }
    scan_tiles(job.plan.series, job.tiling, arrays, context_);
    std::size_t bytes = for_cub_.count;
    merge_partials(for_cub_.in(base()), bytes, arrays.partials, job.segments.in(base()),
                   job.groups.cells(), job.cells.in(base()), context_);
    if (arrays.quantile_count > 0) locate_ranks(arrays, context_);
  }

  std::vector<OnePassResult> download(const std::vector<Job>& jobs) {
    const std::size_t first = faults_.offset;
    runtime::copy(&image_[first], base() + first, image_.size() - first, context_);
    runtime::synchronize(context_);
    const std::vector<Fault> faults = faults_.read(image_);
    std::vector<OnePassResult> results;
    results.reserve(jobs.size());
    for (const Job& job : jobs) {
      results.push_back({faults[results.size()], job.cells.read(image_), job.ranks.read(image_)});
    }
    return results;
  }

 private:
  std::byte* base() const { return static_cast<std::byte*>(memory_.get()); }

  Context context_;
  Region<Fault> faults_;
  Region<Bracket> brackets_;
  Region<Moments> partials_;
  Region<std::byte> for_cub_;
  Region<Key> keys_;
  std::size_t uploaded_bytes_ = 0;
  std::vector<std::byte> image_;  // All but the scratch.
  runtime::Handle memory_;
};

}  // namespace

std::vector<OnePassResult> one_pass(const std::vector<OnePassPlan>& plans, const Context& context) {
  std::vector<Job> jobs;
  jobs.reserve(plans.size());
  for (const OnePassPlan& plan : plans) jobs.push_back({plan});
  Workspace workspace(jobs, context);
  workspace.upload(jobs);
  for (std::size_t number = 0; number < jobs.size(); ++number)
    workspace.queue(jobs[number], number);
  return workspace.download(jobs);
}

}  // namespace stepform::kernels::cuda
