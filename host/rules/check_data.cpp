// Refuses what the rules find in samples of episodes, on any device.

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "host/message.hpp"
#include "host/rules/misfits.hpp"
#include "host/rules/pooled.hpp"
#include "host/rules/remedies.hpp"
#include "host/rules/words.hpp"
#include "stepform/chunker.hpp"
#include "stepform/codec.hpp"
#include "stepform/rules.hpp"

namespace stepform {
namespace host {
namespace {

using std::int64_t;

// Of the data that statistics were made from, at most 2% lies outside their usual quantiles.
constexpr double kMostLargeShare = 0.1;
// So many sampled frames on end show a stretch in other units.
constexpr int64_t kLargeRun = 16;

void check_quaternion_names(const Delta& parts, Role role, const RecipeOptions& options,
                            const DataNames& names) {
  const auto check = [&](const Pose& pose, const auto& own, int64_t at, Rotation form) {
    const std::optional<Rotation> named = named_quaternion(own, at + 3);
    if (!named || named == form || rotation_width(form) != 4) return;
    refuse_named(names, "rotation",
                 message(names.place, names.place.empty() ? "" : ": ", "the pose at ", pose.at,
                         " is declared as ", to_string(form), ", but its quaternion begins with '",
                         own[at + 3], "': declare it as ", to_string(*named)),
                 options.accept);
  };
  for (const Pose& pose : parts.poses) {
    check(pose, role == Role::kState ? names.state : names.actions, pose.at, pose.rotation);
    if (pose.frame == PoseFrame::kAbsolute) continue;
    check(pose, names.state, pose.state_at.value_or(pose.at),
          pose.state_rotation.value_or(pose.rotation));
  }
}

/// The rules on rotations, for the state's own parts. What has a sine is an angle in radians.
void check_state_parts(const Pooled& data, const RecipeOptions& options, const DataNames& names) {
  Delta parts = options.parts(Role::kState);
  std::vector<int64_t> sines;
  for (const Sincos& span : std::exchange(parts.sincos, {})) {
    for (int64_t at = span.at; at < span.at + span.count; ++at)
      parts.angles.push_back({sines.emplace_back(at)});
  }
  const bool moves = std::ranges::any_of(options.window.state_steps, std::identity());
  for (const Misfit& misfit : data.of_state().misfits(parts, {.horizon = moves ? 2 : 1})) {
    const bool has_sine = std::ranges::count(sines, misfit.dimension) > 0;
    if (has_sine && misfit.kind == Misfit::Kind::kDegrees) {
      refuse_named(
          names, "rotation",
          message(data.place(), option_name(names, "state_sincos"), " takes radians, and state ",
                  label(names.state, misfit.dimension), " reaches ", digits(misfit.value, 4),
                  ", as degrees do: convert it in ", option_name(names, "prepare")),
          options.accept);
    } else if (!has_sine && cause_of(misfit.kind) == std::string_view("rotation")) {
      refuse_named(names, "rotation",
                   data.place() + describe(misfit, {}, parts, Role::kState, names), options.accept);
    }
  }
}

}  // namespace
}  // namespace host

void check_data(const EpisodesView& episodes, const RecipeOptions& options, const DataNames& names,
                const Statistics* exact, const Context& context) {
  const Delta& parts = options.parts(Role::kActions);
  const bool changes_state = episodes.state && options.parts(Role::kState).changes_rows();
  if (changes_state) exact = nullptr;  // They lack the stored state's extremes.
  for (const Role role : {Role::kActions, Role::kState})
    host::check_quaternion_names(options.parts(role), role, options, names);
  for (const host::Pooled& data : host::Pooled::each_of(episodes, names, context)) {
    std::vector<host::Misfit> found;
    if (parts.changes_rows()) found = data.misfits(parts, options.window, exact);
    for (const host::Misfit& misfit : found) {
      const std::string from =
          misfit.from < 0 ? "" : "from about " + data.frame_at(misfit.from) + ": ";
      host::refuse_named(
          names, cause_of(misfit.kind),
          data.place() + from + describe(misfit, found, parts, Role::kActions, names),
          options.accept);
    }
    if (const auto press = data.lost_press(options.window.hold_window)) {
      host::refuse_named(
          names, "held_rows",
          host::message(data.place(), data.frame_at(press->row), ": action ",
                        host::label(names.actions, press->dimension),
                        " is pressed and released between two rows that ",
                        names.as_flags ? "--hold-window " : "hold_window=",
                        options.window.hold_window, " keeps, so the press would vanish: ",
                        "give the window that the log was written with"),
          options.accept);
    }
    if (changes_state) host::check_state_parts(data, options, names);
  }
}

std::vector<std::int64_t> misfit_dimensions(const EpisodesView& episodes,
                                            const RecipeOptions& options, const Context& context) {
  std::vector<std::int64_t> dimensions;
  const DataNames names;
  for (const host::Pooled& data : host::Pooled::each_of(episodes, names, context)) {
    for (const host::Misfit& misfit : data.misfits(options.parts(Role::kActions), options.window))
      dimensions.push_back(misfit.dimension);
  }
  return dimensions;
}

void check_state(const EpisodesView& episodes, const RecipeOptions& options, const NormStats& stats,
                 const Normalizer& normalizer, const DataNames& names, const Context& context) {
  using std::int64_t;
  const TrackOptions track = options.track(Role::kState);
  if (!episodes.state || track.mode == Scaling::kIdentity || track.clip) return;
  ChunkerOptions cut{.state_relative = options.parts(Role::kState)};
  if (pools_history(cut.state_relative)) cut.window.state_steps = options.window.state_steps;
  const std::vector<int64_t>& history = cut.window.state_steps;
  const int64_t steps = std::max<int64_t>(std::ssize(history), 1);
  const int64_t farthest =
      std::ranges::max_element(history, {}, [](int64_t step) { return std::abs(step); }) -
      history.begin();

  for (const host::Pooled& data : host::Pooled::each_of(episodes, names, context)) {
    const std::vector<int64_t> rows = data.sample(1);
    const int64_t count = std::ssize(rows) / 3;
    const Array state = *data.gathered(std::span(rows).subspan(count, count), cut).state;
    const int64_t width = state.shape()[-1];
    const Array encoded(DType::kFloat32, state.shape());
    normalizer.normalize(state.view(), encoded.view());
    const auto bound = [&](const char* name, int64_t d) {
      const bool is_there = stats.contains(name) && stats.at(name).shape() == Dims{width};
      return is_there ? stats.at(name).data<double>()[d] : NAN;
    };
    for (int64_t d = 0; d < width; ++d) {
      const double low = bound("min", d);
      const double high = bound("max", d);
      int64_t large = 0;
      int64_t run = 0;
      float most = 0;
      for (int64_t row = 0; row < count && run < host::kLargeRun; ++row) {
        const int64_t at = (row * steps + farthest) * width + d;
        const float size = std::abs(encoded.data<float>()[at]);
        const bool was_seen = state.data<float>()[at] >= low && state.data<float>()[at] <= high;
        run = size > Codec::kLargestState && !was_seen ? run + 1 : 0;
        large += static_cast<int64_t>(run > 0);
        most = std::max(most, size);
      }
      const double share = static_cast<double>(large) / static_cast<double>(count);
      if (run < host::kLargeRun && share <= host::kMostLargeShare) continue;
      host::refuse_named(
          names, "large_state",
          host::message(data.place(), "state ", host::label(names.state, d), " encodes to ",
                        host::digits(most, 4), ", far outside its statistics: ",
                        "check its units, fit again, or give ", host::option_name(names, "clip")),
          options.accept);
    }
  }
}

}  // namespace stepform
