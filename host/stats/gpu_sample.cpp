#include <algorithm>
#include <vector>

#include "host/stats/gpu_sample.hpp"
#include "kernels/stats/sample.hpp"
#include "runtime/threads.hpp"

namespace stepform::host {

using kernels::Key;
using std::int64_t;

void sample_on_gpu(std::span<const kernels::cpu::SampledFrames> sources,
                   const std::function<bool(int64_t)>& wanted,
                   const std::function<void(int64_t, kernels::cpu::SampledKeys)>& body,
                   const kernels::Progress& progress, const Context& context) {
  constexpr int64_t kKeysAtOnce = int64_t{1} << 22;
  const kernels::Series& series = sources.front().series;
  const kernels::Groups groups{series.rows.horizon, series.relative.width};
  std::vector<std::vector<kernels::Pick>> picks(sources.size());
  int64_t layer_keys = 0;
  for (std::size_t source = 0; source < sources.size(); ++source) {
    for (const int64_t frame : sources[source].frames)
      picks[source].push_back({frame, std::ssize(picks[source]) % groups.horizon});
    layer_keys += groups.width * std::ssize(picks[source]);
  }

  int64_t begin = 0;
  int64_t end = groups.count();
  while (begin < end && !wanted(begin)) ++begin;
  while (begin < end && !wanted(end - 1)) --end;
  const int64_t end_layer = kernels::ceil_div(end, groups.width);
  const int64_t most_layers = std::max<int64_t>(kKeysAtOnce / layer_keys, 1);
  for (int64_t first = begin / groups.width; first < end_layer; first += most_layers) {
    const int64_t layers = std::min(most_layers, end_layer - first);
    std::vector<std::vector<Key>> taken(sources.size());
    for (std::size_t source = 0; source < sources.size(); ++source) {
      taken[source] =
          kernels::cuda::sample(sources[source].series, picks[source], first, layers, context);
    }
    const auto read_group = [&](int64_t place, int /*worker*/) {
      const int64_t group = first * groups.width + place;
      if (!wanted(group)) return;
      std::vector<std::span<const Key>> keys;
      for (std::size_t source = 0; source < sources.size(); ++source) {
        const std::size_t size = picks[source].size();
        const auto own = std::span(taken[source]).subspan(place * size, size);
        keys.emplace_back(own.begin(), std::ranges::remove(own, kernels::kMaxKey).begin());
      }
      body(group, keys);
    };
    runtime::run_tasks(layers * groups.width, runtime::thread_limit(context), read_group);
    if (progress) progress(0);
  }
}

}  // namespace stepform::host
