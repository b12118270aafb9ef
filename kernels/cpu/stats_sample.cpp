#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/parallel.hpp"
#include "kernels/stats/scan.hpp"

namespace stepform::kernels::cpu {

void sample(const Series& series, const std::vector<int64_t>& frames,
            const std::function<void(int64_t, std::vector<Key>&)>& body, const Context& context) {
  constexpr int64_t kBlock = 16;  // Dimensions per task: a cache line of each row.
  constexpr int64_t kPrefetched = 12;
  const Groups groups{series.rows.horizon, series.values.width};
  const int64_t size = std::ssize(frames);
  std::vector<Episode> episodes(size);
  std::ranges::transform(frames, episodes.begin(), [&](int64_t frame) {
    return series.episode(find_episode(series.offsets, series.episode_count, frame));
  });

  const int64_t layers = groups.count() / groups.width;  // The steps, then the pooled groups.
  const int64_t blocks = ceil_div(groups.width, kBlock);
  const int threads = thread_limit(context);
  std::vector<std::array<std::vector<Key>, kBlock>> buffers(threads);
  run_tasks(layers * blocks, threads, [&](int64_t task, int worker) {
    const int64_t layer = task % layers;
    const int64_t first = task / layers * kBlock;
    const int64_t count = std::min(kBlock, groups.width - first);
    std::array<Key*, kBlock> keys{};
    std::array<int64_t, kBlock> columns{};
    for (int64_t d = 0; d < count; ++d) {
      buffers[worker][d].resize(size);
      keys[d] = buffers[worker][d].data();
      columns[d] = series.delta_column(first + d);
    }

    const Series local = series;
    const auto step_of = [&](int64_t i) {
      return layer < groups.horizon ? layer : i % groups.horizon;
    };
    const auto row_of = [&](int64_t i) {
      return local.rows.row(episodes[i], frames[i], step_of(i));
    };
    int64_t kept = 0;
    for (int64_t i = 0; i < size; ++i) {
      const int64_t ahead = row_of(std::min(i + kPrefetched, size - 1));
      __builtin_prefetch(static_cast<const float*>(local.values.data) +
                         local.values.offset(ahead, first));
      if (!local.counted(episodes[i], step_of(i)).contains(frames[i])) continue;
      const int64_t row = row_of(i);
      const int64_t frame = frames[i];
      for (int64_t d = 0; d < count; ++d) {
        keys[d][kept] = key_of(local.value(row, first + d) - local.base(frame, columns[d]));
      }
      ++kept;
    }
    for (int64_t d = 0; d < count; ++d) {
      buffers[worker][d].resize(kept);
      body(layer * groups.width + first + d, buffers[worker][d]);
    }
  });
}

}  // namespace stepform::kernels::cpu
