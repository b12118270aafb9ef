#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/reader/prepared_values.hpp"
#include "host/recipe/derived.hpp"
#include "host/rules/misfits.hpp"
#include "host/spelling.hpp"
#include "stepform/resample.hpp"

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

/// Names a column of a rotation or an angle that was interpolated in the first `stored` episode,
/// and has other values in the `prepared` one. Empty if there is none.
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

bool loses_a_press(const EpisodeValues& actions, int64_t episode, int64_t hold_window) {
  const int64_t first = actions.offsets[episode];
  const std::array<int64_t, 2> offsets{0, actions.offsets[episode + 1] - first};
  const ConstView rows(actions.values + first * actions.width, {offsets[1], actions.width});
  return find_lost_press({rows, std::nullopt, {offsets.data(), {2}}}, hold_window).has_value();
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

void check_read_values(const EpisodesView& episodes, const int64_t* numbers,
                       const RecipeOptions& options, bool is_prepared) {
  const int64_t window = options.window.hold_window;
  if (const std::string found = find_not_finite(episodes, numbers, window); !found.empty()) {
    fail<DataError>(found, is_prepared ? " after prepare" : "", ": leave such episodes out with ",
                    option("skip_bad"), ", or mend them in ", option("prepare"));
  }
  // Hold-last counts rows anew after a gap, and may then miss the presses, however late it is.
  const EpisodeValues actions(episodes, false);
  for (int64_t e = 1; window > 1 && e < actions.count; ++e) {
    if (numbers[e] != numbers[e - 1] || !loses_a_press(actions, e, window)) continue;
    refuse("held_rows",
           message("episode ", numbers[e], ": after a gap, its presses lie between the rows that ",
                   option("hold_window"), " keeps: cut the rows before the next held one in ",
                   option("prepare")),
           options.accept);
  }
}

void check_prepared(const EpisodesView& stored, const EpisodesView& prepared, int64_t width,
                    const RecipeOptions& options) {
  const std::optional<Summing> summing = summing_of(options);
  const int64_t new_width = EpisodeValues(prepared, false).width;
  if (options.fps && summing && summing->rows > 1 && new_width != width) {
    fail(option("summed"), " counts the columns both before and after ", option("prepare"),
         ", which makes ", new_width, " of ", width, ": resample with read_episodes first");
  }
  const std::string column =
      find_changed_rotation(stored, prepared, resampling_of(options).value_or(Resampling{}));
  if (column.empty()) return;
  refuse("rotation",
         message(option("prepare"), " changes ", column,
                 ", so the stored rotation that is interpolated there may not be the declared one: "
                 "take the nearest frame for it, or resample with read_episodes first"),
         options.accept);
}

}  // namespace stepform::host
