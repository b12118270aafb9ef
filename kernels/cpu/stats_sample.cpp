#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/stats/scan.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Dimensions taken together: a cache line of each row.
constexpr int64_t kBlock = 16;
/// Rows are far apart, so each is requested this many samples before it is read.
constexpr int64_t kPrefetched = 16;

/// One thread's samples of a block of dimensions, a layer at a time: a step, or the pooled groups.
class BlockSampler {
 public:
  BlockSampler(const Series& series, const std::vector<int64_t>& frames,
               const std::vector<Episode>& episodes)
      : series_(series), frames_(frames), episodes_(episodes) {}

  /// Reads the state once for all the layers of a block.
  void move_to(int64_t first) {
    if (first == first_) return;
    first_ = first;
    count_ = std::min(kBlock, series_.values.width - first);
    bases_.resize(frames_.size());
    for (std::size_t i = 0; i < frames_.size(); ++i) {
      for (int64_t d = 0; d < count_; ++d) {
        bases_[i][d] = series_.base(frames_[i], series_.delta_column(first + d));
      }
    }
  }

  void read(int64_t layer) {
    const Series series = series_;
    picks_.clear();
    for (int64_t i = 0; i < std::ssize(frames_); ++i) {
      const int64_t step = layer < series.rows.horizon ? layer : i % series.rows.horizon;
      if (!series.counted(episodes_[i], step).contains(frames_[i])) continue;
      const int64_t offset =
          series.values.offset(series.rows.row(episodes_[i], frames_[i], step), first_);
      picks_.push_back({static_cast<const float*>(series.values.data) + offset, bases_[i].data()});
    }

    const int64_t size = std::ssize(picks_);
    const int64_t stride = series.values.column_stride;
    for (int64_t d = 0; d < count_; ++d) keys[d].resize(size);
    for (int64_t begin = 0; begin < size; begin += kPrefetched) {
      const int64_t end = std::min(begin + kPrefetched, size);
      for (int64_t i = end; i < std::min(end + kPrefetched, size); ++i) {
        __builtin_prefetch(picks_[i].values);
        __builtin_prefetch(picks_[i].values + (count_ - 1) * stride);
      }
      for (int64_t d = 0; d < count_; ++d) {
        Key* out = keys[d].data();
        for (int64_t i = begin; i < end; ++i) {
          out[i] = key_of(picks_[i].values[d * stride] - picks_[i].bases[d]);
        }
      }
    }
  }

  int64_t count() const { return count_; }

  std::array<std::vector<Key>, kBlock> keys;

 private:
  struct Pick {
    const float* values;
    const float* bases;
  };

  const Series& series_;
  const std::vector<int64_t>& frames_;
  const std::vector<Episode>& episodes_;
  int64_t first_ = -1;
  int64_t count_ = 0;
  std::vector<std::array<float, kBlock>> bases_;
  std::vector<Pick> picks_;
};

}  // namespace

void sample(const Series& series, const std::vector<int64_t>& frames,
            const std::function<void(int64_t, std::vector<Key>&)>& body, const Context& context) {
  const Groups groups{series.rows.horizon, series.values.width};
  std::vector<Episode> episodes(frames.size());
  std::ranges::transform(frames, episodes.begin(), [&](int64_t frame) {
    return series.episode(find_episode(series.offsets, series.episode_count, frame));
  });

  const int64_t layers = groups.count() / groups.width;
  // Each thread holds up to 9 MB of samples, and the sample is a small part of the work.
  const int threads = std::min(thread_limit(context), 16);
  std::vector<BlockSampler> samplers(threads, {series, frames, episodes});
  run_tasks(layers * ceil_div(groups.width, kBlock), threads, [&](int64_t task, int worker) {
    const int64_t layer = task % layers;
    const int64_t first = task / layers * kBlock;
    BlockSampler& sampler = samplers[worker];
    sampler.move_to(first);
    vectorized([&] { sampler.read(layer); });
    for (int64_t d = 0; d < sampler.count(); ++d)
      body(layer * groups.width + first + d, sampler.keys[d]);
  });
}

}  // namespace stepform::kernels::cpu
