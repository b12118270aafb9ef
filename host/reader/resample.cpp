#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/reader/interpolator.hpp"
#include "host/reader/lost_presses.hpp"
#include "host/reader/summed_rows.hpp"
#include "runtime/threads.hpp"
#include "stepform/recipe.hpp"
#include "stepform/resample.hpp"

namespace stepform {
namespace {

using std::int64_t;

/// Past this, `fps` or the times are in another unit, and the result would fill the memory.
constexpr double kMostNewFramesPerFrame = 1000;

/// Checked episodes, copied to the host unless they are there.
class EpisodesOnHost {
 public:
  explicit EpisodesOnHost(const EpisodesView& episodes) {
    const Context context{episodes.actions.device};
    host::check_episodes(episodes, context);
    host::check_dense("actions", episodes.actions, DType::kFloat32, episodes.actions.shape,
                      context);
    actions = here<float>(episodes.actions);
    if (const auto& given = episodes.state) {
      host::check_dense("state", *given, DType::kFloat32, given->shape, context);
      state = here<float>(*given);
    }
    offsets = {here<int64_t>(episodes.offsets), static_cast<std::size_t>(episodes.offsets.size())};
    if (offsets.front() != 0 || offsets.back() != episodes.actions.shape[0] ||
        !std::ranges::is_sorted(offsets)) {
      host::fail("offsets must rise from 0 to the number of frames");
    }
  }

  const float* actions = nullptr;
  const float* state = nullptr;
  std::span<const int64_t> offsets;

 private:
  template <class T>
  const T* here(const ConstView& view) {
    if (!view.device.is_cuda()) return static_cast<const T*>(view.data);
    return copies_.emplace_back(copy_to(view, Device::cpu())).data<T>();
  }

  std::vector<Array> copies_;
};

Array sent_to(Device device, const Array& array) {
  return device.is_cuda() ? copy_to(array.view(), device) : array;
}

/// Where each new frame lies: `share` of the way from a source row to the next.
struct Timeline {
  std::vector<int64_t> offsets{0};
  std::vector<int64_t> nearest;
  std::vector<double> shares;  // Above 0 if the nearest row is the earlier, and else below.

  void add(int64_t row, double share) {
    nearest.push_back(row);
    shares.push_back(share);
  }
};

/// How far rounding may have moved these times. LeRobot's are float32, in which a frame that is
/// midway between two others is a little nearer to either.
double rounding_of(std::span<const double> times, double duration) {
  const double largest = std::max(std::abs(times.front()), std::abs(times.back()));
  const bool is_float =
      largest < std::numeric_limits<float>::max() &&
      std::ranges::all_of(
          times, [](double time) { return static_cast<double>(static_cast<float>(time)) == time; });
  const double epsilon =
      is_float ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
  return std::min(2 * epsilon * largest + 1e-9, duration / static_cast<double>(16 * times.size()));
}

void add_episode(std::span<const double> times, int64_t first, double fps, Timeline& timeline) {
  const int64_t count = std::ssize(times);
  if (count == 0 || std::isnan(times[0])) {
    for (int64_t row = 0; row < count; ++row) timeline.add(first + row, 0);
    return;
  }
  if (!std::ranges::all_of(times, [](double time) { return std::isfinite(time); })) {
    host::fail<DataError>("the times of the episode at row ", first, " are not all finite");
  }
  const double duration = std::ranges::max(times) - times[0];
  if (duration * fps > kMostNewFramesPerFrame * static_cast<double>(count)) {
    host::fail<DataError>("at ", fps, " fps, an episode of ", count, " frames in ", duration,
                          " seconds passes the limit of ", kMostNewFramesPerFrame,
                          " new frames for each: check fps, and the unit of the times");
  }
  const double rounding = rounding_of(times, duration);
  const auto frames = static_cast<int64_t>((duration + rounding) * fps) + 1;
  int64_t row = 0;
  double passed = 0;  // Its time. A clock that goes back a little is taken to stand still.
  for (int64_t frame = 0; frame < frames; ++frame) {
    const double time = static_cast<double>(frame) / fps;
    while (row + 1 < count && times[row + 1] - times[0] < time - rounding) {
      passed = std::max(passed, times[++row] - times[0]);
    }
    const double before = time - passed;
    const double after = row + 1 < count ? times[row + 1] - times[0] - time : HUGE_VAL;
    if (before <= rounding) {
      timeline.add(first + row, 0);
    } else if (before <= after + 2 * rounding) {
      timeline.add(first + row, before / (before + after));
    } else {
      timeline.add(first + row + 1, after <= rounding ? 0 : -after / (before + after));
    }
  }
}

Array resample_track(const char* name, const float* rows, int64_t width,
                     const Interpolation& interpolation, bool has_rounding,
                     const Timeline& timeline) {
  const host::Interpolator interpolate(name, interpolation, width, has_rounding);
  const int64_t frames = std::ssize(timeline.nearest);
  for (int64_t frame = 0; frame < frames; ++frame) {
    const double share = timeline.shares[frame];
    const float* before = rows + (timeline.nearest[frame] - (share < 0 ? 1 : 0)) * width;
    if (share != 0) interpolate.check_step(before, before + width);
  }
  Array result(DType::kFloat32, {frames, width});
  const int64_t bytes = frames * width * int64_t{sizeof(float)};
  runtime::parallel_ranges(frames, bytes, {}, [&](int64_t begin, int64_t end) {
    for (int64_t frame = begin; frame < end; ++frame) {
      const float* own = rows + timeline.nearest[frame] * width;
      float* out = result.data<float>() + frame * width;
      std::copy_n(own, width, out);
      const double share = timeline.shares[frame];
      if (share > 0) interpolate(own, own + width, share, out);
      if (share < 0) interpolate(own - width, own, 1 + share, out);
    }
  });
  return result;
}

/// Writes some dimensions' sums over the rows from `begin` up to `end`.
void sum_rows(const float* rows, int64_t width, int64_t begin, int64_t end,
              std::span<const int64_t> dimensions, float* out) {
  for (const int64_t d : dimensions) {
    double sum = 0;
    for (int64_t row = begin; row < end; ++row) sum += rows[row * width + d];
    out[d] = static_cast<float>(sum);
  }
}

/// A pose or an angle of the actions also says what the state has in its place.
Interpolation of_state(const RecipeOptions& options) {
  const Delta& own = options.state_relative;
  Interpolation state{options.state_interpolate, own.poses, own.angles};
  for (const Delta* parts : {&own, &options.delta}) {
    for (const Pose& pose : parts->poses) {
      if (pose.frame == PoseFrame::kAbsolute) continue;
      state.poses.push_back({.at = pose.state_at.value_or(pose.at),
                             .rotation = pose.state_rotation.value_or(pose.rotation),
                             .degrees = pose.degrees});
    }
    for (const Angle& angle : parts->angles) {
      state.angles.push_back({angle.state_at.value_or(angle.at), angle.period});
    }
  }
  for (const Sincos& span : own.sincos) {
    for (int64_t i = 0; i < span.count; ++i) state.angles.push_back({span.at + i});
  }
  return state;
}

}  // namespace

std::optional<Resampling> resampling_of(const RecipeOptions& options) {
  if (!options.fps && std::ranges::count(options.summed, true) == 0) return std::nullopt;
  return Resampling{
      options.fps,       {options.interpolate, options.delta.poses, options.delta.angles},
      of_state(options), options.summed,
      options.window,    false,
      options.accept};
}

Resampled resample(const EpisodesView& episodes, const ConstView& times,
                   const Resampling& resampling) {
  return host::resample(episodes, times, resampling, [](int64_t place) {
    return host::message("the episode at place ", place);
  });
}

Resampled host::resample(const EpisodesView& episodes, const ConstView& times,
                         const Resampling& resampling, const EpisodeName& name) {
  const double fps = resampling.fps.value_or(0);
  if (!(fps > 0 && fps < HUGE_VAL)) host::fail("fps must be positive and finite, not ", fps);
  const EpisodesOnHost source(episodes);
  const int64_t rows = episodes.actions.shape[0];
  const int64_t width = episodes.actions.shape[1];
  host::check_dense("times", times, DType::kFloat64, {rows}, {});
  const bool has_rounding = resampling.has_rounding;
  const int64_t values = has_rounding ? width / 2 : width;
  std::vector<int64_t> summed = host::flagged_dimensions("summed", resampling.summed, values);
  for (std::size_t i = 0, count = summed.size(); has_rounding && i < count; ++i) {
    summed.push_back(summed[i] + values);
  }

  const bool keeps_presses = std::ranges::count(resampling.accept, "held_rows") == 0;
  Timeline timeline;
  const std::span seconds(static_cast<const double*>(times.data), rows);
  for (std::size_t e = 0; e + 1 < source.offsets.size(); ++e) {
    const int64_t first = source.offsets[e];
    add_episode(seconds.subspan(first, source.offsets[e + 1] - first), first, fps, timeline);
    const std::span kept = std::span(timeline.nearest).subspan(timeline.offsets.back());
    timeline.offsets.push_back(std::ssize(timeline.nearest));
    if (!keeps_presses) continue;
    const StoredActions stored{source.actions, width, values, first, source.offsets[e + 1]};
    if (const auto press = find_vanishing_press(stored, kept, summed)) {
      refuse("held_rows",
             message(name(static_cast<int64_t>(e)), ", frame ", press->frame, ": action ",
                     press->dimension, " is pressed and released between two frames at ", fps,
                     " fps, so the press would vanish: add that action to summed (--summed), "
                     "which counts its pressed rows in each step"),
             resampling.accept);
    }
  }

  const int64_t frames = timeline.offsets.back();
  const Array actions = resample_track("interpolate", source.actions, width, resampling.actions,
                                       has_rounding, timeline);
  // Every episode's first frame is its first row, so the last one's sum ends with its episode.
  for (int64_t frame = 0; frame < frames; ++frame) {
    const int64_t end = frame + 1 < frames ? timeline.nearest[frame + 1] : rows;
    sum_rows(source.actions, width, timeline.nearest[frame], end, summed,
             actions.data<float>() + frame * width);
  }
  const Device device = episodes.actions.device;
  Resampled result{sent_to(device, actions), std::nullopt,
                   copy_to({timeline.offsets.data(), {std::ssize(timeline.offsets)}}, device),
                   copy_to({timeline.nearest.data(), {frames}}, Device::cpu())};
  if (!episodes.state && std::ranges::count(resampling.state.dimensions, true) > 0) {
    host::fail("state_interpolate needs a state, and there is none");
  }
  if (episodes.state) {
    result.state =
        sent_to(device, resample_track("state_interpolate", source.state, episodes.state->shape[1],
                                       resampling.state, has_rounding, timeline));
  }
  return result;
}

Array sum_steps(const EpisodesView& episodes, const std::vector<bool>& summed,
                const ChunkWindow& window) {
  const EpisodesOnHost source(episodes);
  const int64_t width = episodes.actions.shape[1];
  host::check_window(window, 1);
  const int64_t hold = std::max<int64_t>(window.hold_window, 1);
  const int64_t rows = host::summed_rows(window);
  const std::vector<int64_t> dimensions = host::flagged_dimensions("summed", summed, width);
  const Array actions(DType::kFloat32, episodes.actions.shape);
  std::copy_n(source.actions, episodes.actions.size(), actions.data<float>());
  for (std::size_t e = 0; e + 1 < source.offsets.size(); ++e) {
    const int64_t end = source.offsets[e + 1];
    for (int64_t row = source.offsets[e]; row < end; ++row) {
      float* out = actions.data<float>() + row * width;
      if ((row - source.offsets[e]) % hold == 0) {
        const int64_t step = std::min(rows, end - row);
        sum_rows(source.actions, width, row, row + step, dimensions, out);
      } else {
        for (const int64_t d : dimensions) out[d] = out[d - width];
      }
    }
  }
  return sent_to(episodes.actions.device, actions);
}

}  // namespace stepform
