#pragma once

#include <algorithm>

#include "kernels/stats/series.hpp"

namespace stepform::kernels::cpu {

/// Calls `body(run)` for each run of consecutive frames, among `frames`, that start a chunk.
template <class Body>
void for_each_start_run(const Series& series, Episode frames, const Body& body) {
  if (frames.begin >= frames.end) return;
  if (series.starts == nullptr) return body(frames);
  const std::uint8_t* const end = series.starts + frames.end;
  for (const std::uint8_t* at = series.starts + frames.begin; at != end;) {
    const auto* first = std::find_if(at, end, [](std::uint8_t flag) { return flag != 0; });
    at = std::find(first, end, 0);
    if (first != at) body(Episode{first - series.starts, at - series.starts});
  }
}

/// Calls `body(episode, its part of the frames)` for each episode that `frames` reach into.
template <class Body>
void for_each_episode(const Series& series, Episode frames, const Body& body) {
  for (int64_t index = find_episode(series.offsets, series.episode_count, frames.begin);
       index < series.episode_count && series.offsets[index] < frames.end; ++index) {
    const Episode episode = series.episode(index);
    body(episode,
         Episode{std::max(episode.begin, frames.begin), std::min(episode.end, frames.end)});
  }
}

}  // namespace stepform::kernels::cpu
