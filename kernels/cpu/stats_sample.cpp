#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/heartbeat.hpp"
#include "kernels/cpu/part_tile.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "kernels/cpu/stats_sample.hpp"
#include "kernels/cpu/transpose.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Dimensions taken together: two cache lines of each row.
constexpr int64_t kBlock = 32;

/// One thread's samples of a block of dimensions, a layer at a time: a step, or the pooled groups.
class BlockSampler {
 public:
  BlockSampler(const Series& series, const std::vector<int64_t>& frames,
               const std::vector<Episode>& episodes)
      : series_(series),
        frames_(frames),
        episodes_(episodes),
        stride_(frames.size() / 32 * 32 + 48) {}

  void read(int64_t first, int64_t layer) {
    const Series series = series_;
    rows_.clear();
    counted_.clear();
    for (int64_t i = 0; i < std::ssize(frames_); ++i) {
      const int64_t step = layer < series.rows.horizon ? layer : i % series.rows.horizon;
      if (!series.counts(episodes_[i], frames_[i], step)) continue;
      rows_.push_back(series.rows.row(episodes_[i], frames_[i], step));
      counted_.push_back(frames_[i]);
    }
    if (!series.parts.empty()) return make_values(first);
    take(series.values, rows_, first, values_, &Relative::Source::action_column);
    // Most layers count the same frames, and so share their state.
    if (first != bases_first_ || counted_ != bases_frames_) {
      bases_.assign(kBlock * stride_, 0);
      take(series.state, counted_, first, bases_, &Relative::Source::state_column);
      bases_first_ = first;
      bases_frames_ = counted_;
    }
  }

  std::span<const Key> keys(int64_t place) {
    keys_.resize(rows_.size());
    const float* values = &values_[place * stride_];
    const float* bases = &bases_[place * stride_];
    vectorized([values, bases, out = keys_.data(), size = keys_.size()] {
      for (std::size_t i = 0; i < size; ++i)
        out[i] = key_of(Relative::forward(values[i], bases[i]));
    });
    return keys_;
  }

 private:
  /// With poses or angles, the values are made whole, and have no base left to subtract.
  void make_values(int64_t first) {
    const Parts& parts = series_.parts;
    const int64_t places = std::min(kBlock, parts.model_width - first);
    values_.resize(kBlock * stride_);
    bases_.resize(values_.size());
    const auto memory = std::make_unique_for_overwrite<float[]>(PartTile<float>::size_for(parts));
    PartTile<float> tile(parts, PartTile<float>::Direction::kToModel, memory.get());
    std::array<int64_t, kTileRows> offsets;
    const auto offsets_in = [&](const Matrix& matrix, std::span<const int64_t> rows) {
      const int64_t count = std::min(kTileRows, std::ssize(rows));
      for (int64_t i = 0; i < count; ++i) offsets[i] = matrix.offset(rows[i], 0);
      for (const int64_t next :
           rows.subspan(count).first(std::min(count, std::ssize(rows) - count))) {
        prefetch(matrix.data, 4 * matrix.offset(next, 0), 4 * std::min(matrix.width, kBlock));
      }
      return std::span(offsets).first(count);
    };
    for (int64_t at = 0; at < std::ssize(rows_); at += kTileRows) {
      tile.load_state(series_.state, offsets_in(series_.state, std::span(counted_).subspan(at)));
      const auto rows = offsets_in(series_.values, std::span(rows_).subspan(at));
      tile.load_rows(series_.values, rows);
      const Columns<const float> made{tile.transform(), kTileStride};
      for (int64_t place = 0; place < places; ++place) {
        std::copy_n(made[first + place], rows.size(), &values_[place * stride_ + at]);
      }
    }
  }

  void take(const Matrix& matrix, const std::vector<int64_t>& rows, int64_t first,
            std::vector<float>& out, int64_t Relative::Source::* column_of) const {
    out.resize(kBlock * stride_);
    std::vector<TakenColumn> columns;
    for (int64_t place = 0; place < std::min(kBlock, series_.relative.width - first); ++place) {
      const int64_t column = series_.relative.source(first + place).*column_of;
      if (column >= 0) columns.push_back({column, &out[place * stride_]});
    }
    transpose(matrix, rows, columns);
  }

  const Series& series_;
  const std::vector<int64_t>& frames_;
  const std::vector<Episode>& episodes_;
  std::size_t stride_;  // An odd number of cache lines, so that columns fall in different sets.
  std::vector<int64_t> rows_;
  std::vector<int64_t> counted_;
  std::vector<float> values_;
  std::vector<float> bases_;
  int64_t bases_first_ = -1;
  std::vector<int64_t> bases_frames_;
  std::vector<Key> keys_;
};

}  // namespace

std::vector<int64_t> sample_frames(int64_t frames, int64_t size) {
  std::vector<int64_t> sample(size);
  std::mt19937_64 random(sample.size());
  for (int64_t i = 0; i < std::ssize(sample); ++i) {
    const int64_t begin = frames * i / std::ssize(sample);
    const int64_t end = frames * (i + 1) / std::ssize(sample);
    sample[i] = begin + static_cast<int64_t>(random() % std::max<int64_t>(end - begin, 1));
  }
  return sample;
}

void sample(std::span<const SampledFrames> sources, const std::function<bool(int64_t)>& wanted,
            const std::function<void(int64_t, SampledKeys)>& body, const Progress& progress,
            const Context& context) {
  const Groups groups{sources.front().series.rows.horizon, sources.front().series.relative.width};
  std::vector<std::vector<Episode>> episodes(sources.size());
  std::vector<BlockSampler> of_sources;
  for (std::size_t source = 0; source < sources.size(); ++source) {
    const auto& [series, frames] = sources[source];
    for (const int64_t frame : frames) {
      episodes[source].push_back(
          series.episode(find_episode(series.offsets, series.episode_count, frame)));
    }
    of_sources.emplace_back(series, frames, episodes[source]);
  }

  const int64_t layers = groups.count() / groups.width;
  // Each thread holds up to 19 MB of samples, and the sample is a small part of the work.
  const int threads = std::min(runtime::thread_limit(context), 8);
  std::vector samplers(threads, of_sources);
  Heartbeat heartbeat(progress);
  runtime::run_tasks(
      layers * ceil_div(groups.width, kBlock), threads, [&](int64_t task, int worker) {
        heartbeat.beat(worker);
        const int64_t layer = task % layers;
        const int64_t first = task / layers * kBlock;
        std::vector<std::span<const Key>> keys(sources.size());
        bool is_read = false;
        for (int64_t place = 0; place < std::min(kBlock, groups.width - first); ++place) {
          const int64_t group = layer * groups.width + first + place;
          if (!wanted(group)) continue;
          if (!std::exchange(is_read, true)) {
            for (BlockSampler& sampler : samplers[worker]) sampler.read(first, layer);
          }
          std::ranges::transform(samplers[worker], keys.begin(),
                                 [&](BlockSampler& sampler) { return sampler.keys(place); });
          body(group, keys);
        }
      });
}

}  // namespace stepform::kernels::cpu
