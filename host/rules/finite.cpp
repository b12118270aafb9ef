// Nearly all data is finite, and one look at it shows that. Only other data goes through the
// statistics' scan, which names the place.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>

#include "host/recipe/derived.hpp"
#include "host/rules/pooled.hpp"
#include "host/rules/rules.hpp"
#include "host/spelling.hpp"
#include "runtime/threads.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

// So many values are cut at a time, and stay in the cache.
constexpr int64_t kCutValues = 1 << 16;

bool are_finite(const float* values, int64_t count) {
  int outside = 0;
#pragma omp simd reduction(| : outside)
  for (int64_t i = 0; i < count; ++i)
    outside |= static_cast<int>(!(std::fabs(values[i]) <= std::numeric_limits<float>::max()));
  return outside == 0;
}

bool are_finite(const ConstView& view, const Context& context) {
  const int64_t size = view.size();
  std::atomic<bool> all{true};
  runtime::parallel_ranges(
      size, size * size_of(view.dtype), context, [&](int64_t begin, int64_t end) {
        if (!are_finite(static_cast<const float*>(view.data) + begin, end - begin)) all = false;
      });
  return all;
}

/// A chunker makes NaN of a rotation that cannot be read, and leaves out rows that are not held.
bool are_frames_finite(const EpisodesView& episodes, const RecipeOptions& frames,
                       const Context& context) {
  const DataNames names;
  const std::vector<Pooled> whole = Pooled::each_of(episodes, names, context);
  const ChunkerOptions cut = frames.chunker_options();
  const int64_t count = episodes.actions.shape[0];
  const int64_t width = episodes.actions.shape[1] + (episodes.state ? episodes.state->shape[1] : 0);
  const int64_t step = std::max<int64_t>(kCutValues / width, 1);
  std::vector<int64_t> rows;
  for (int64_t first = 0; first < count; first += step) {
    rows.resize(std::min(step, count - first));
    std::iota(rows.begin(), rows.end(), first);
    const Episodes found = whole.at(0).gathered(rows, cut);
    if (!are_finite(found.actions.view(), context)) return false;
    if (found.state && !are_finite(found.state->view(), context)) return false;
  }
  return true;
}

bool is_surely_finite(const EpisodesView& episodes, const RecipeOptions& frames,
                      const Context& context) {
  const auto is_plain = [](const ConstView& view) {
    return view.dtype == DType::kFloat32 && view.is_dense() && !view.device.is_cuda();
  };
  const ConstView& state = episodes.state ? *episodes.state : episodes.actions;
  if (!is_plain(episodes.actions) || !is_plain(state)) return false;
  if (!frames.delta.is_plain() || !frames.state_relative.is_plain())
    return are_frames_finite(episodes, frames, context);
  if (episodes.state && !are_finite(state, context)) return false;
  return are_finite(episodes.actions, context) ||
         (frames.window.hold_window > 1 && are_frames_finite(episodes, frames, context));
}

}  // namespace

void check_finite(const EpisodesView& episodes, const RecipeOptions& options,
                  const DataNames& names, const Context& context) {
  if (std::ranges::count(options.accept, "not_finite") > 0) return;
  RecipeOptions frames = single_frames(options);
  frames.delta = {.poses = options.delta.poses, .angles = options.delta.angles};
  if (is_surely_finite(episodes, frames, context)) return;

  StatsOptions counted = frames.stats_options();
  counted.quantiles.clear();
  counted.workspace = 0;
  try {
    StatsEngine engine(episodes.actions.shape[1], episodes.state ? episodes.state->shape[1] : 0,
                       counted, context.device);
    engine.add(episodes, context, {.episode_index = names.episode_index});
  } catch (const DataError& error) {
    refuse("not_finite",
           message(before(names.place), error.what(), ": leave the episode out with ",
                   option("skip_bad"), ", or use ", option("prepare")),
           options.accept);
  }
}

}  // namespace stepform::host
