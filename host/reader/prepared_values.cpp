#include <algorithm>
#include <cmath>
#include <vector>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/reader/prepared_values.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

/// The actions or the state of some episodes. It has no columns if they have no state.
struct EpisodeValues {
  EpisodeValues(const EpisodesView& episodes, bool of_state)
      : name(of_state ? "state" : "actions"),
        offsets(static_cast<const int64_t*>(episodes.offsets.data)),
        count(episodes.offsets.size() - 1) {
    check_episodes(episodes, {});
    const std::optional<ConstView> rows = of_state ? episodes.state : episodes.actions;
    if (!rows) return;
    check_dense(name, *rows, DType::kFloat32, rows->shape, {});
    values = static_cast<const float*>(rows->data);
    width = rows->shape[1];
  }

  /// Of the first episode, in rising order, and without NaN.
  std::vector<float> sorted_column(int64_t column) const {
    std::vector<float> found;
    for (int64_t row = 0; count > 0 && row < offsets[1]; ++row) {
      if (const float value = values[row * width + column]; !std::isnan(value))
        found.push_back(value);
    }
    std::ranges::sort(found);
    found.erase(std::ranges::unique(found).begin(), found.end());
    return found;
  }

  const char* name;
  const int64_t* offsets;
  int64_t count;
  const float* values = nullptr;
  int64_t width = 0;
};

bool is_turned(const Interpolation& track, int64_t column) {
  constexpr int64_t kPosition = 3;
  const auto has_it = [&](const Pose& pose) {
    const int64_t first = std::min(pose.at, kMaxWidth) + kPosition;
    return first <= column && column < first + rotation_width(pose.rotation);
  };
  return track.dimensions[column] && (std::ranges::any_of(track.poses, has_it) ||
                                      std::ranges::count(track.angles, column, &Angle::at) > 0);
}

}  // namespace

std::string find_not_finite(const EpisodesView& episodes, const int64_t* numbers,
                            int64_t hold_window) {
  for (const bool of_state : {false, true}) {
    const EpisodeValues track(episodes, of_state);
    const int64_t step = of_state ? 1 : std::max<int64_t>(hold_window, 1);
    for (int64_t e = 0; e < track.count; ++e) {
      for (int64_t frame = 0; frame < track.offsets[e + 1] - track.offsets[e]; frame += step) {
        const float* row = track.values + (track.offsets[e] + frame) * track.width;
        const float* bad =
            std::find_if(row, row + track.width, [](float value) { return !std::isfinite(value); });
        if (bad == row + track.width) continue;
        return message("episode ", numbers[e], ", frame ", frame, ": dimension ", bad - row,
                       " of the ", track.name, " is ", std::isnan(*bad) ? "NaN" : "infinite");
      }
    }
  }
  return "";
}

std::string find_changed_rotation(const EpisodesView& stored, const EpisodesView& prepared,
                                  const Resampling& resampling) {
  for (const bool of_state : {false, true}) {
    const Interpolation& track = of_state ? resampling.state : resampling.actions;
    const EpisodeValues before(stored, of_state);
    const EpisodeValues after(prepared, of_state);
    for (int64_t d = 0; d < std::ssize(track.dimensions); ++d) {
      if (!is_turned(track, d)) continue;
      const bool is_kept = d < std::min(before.width, after.width) &&
                           std::ranges::includes(before.sorted_column(d), after.sorted_column(d));
      if (!is_kept) return message("column ", d, " of the ", before.name);
    }
  }
  return "";
}

}  // namespace stepform::host
