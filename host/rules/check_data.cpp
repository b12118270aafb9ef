// Refuses what the rules find in samples of episodes, on any device.

#include <algorithm>
#include <functional>
#include <utility>

#include "host/message.hpp"
#include "host/rules/misfits.hpp"
#include "host/rules/pooled.hpp"
#include "host/rules/remedies.hpp"
#include "host/rules/words.hpp"
#include "host/spelling.hpp"
#include "stepform/rules.hpp"

namespace stepform {
namespace host {
namespace {

using std::int64_t;

void check_quaternion_names(const Delta& parts, Role role, const RecipeOptions& options,
                            const DataNames& names) {
  const auto check = [&](const Pose& pose, const auto& own, int64_t at, Rotation form) {
    const std::optional<Rotation> named = named_quaternion(own, at + 3);
    if (!named || named == form || rotation_width(form) != 4) return;
    refuse("rotation",
           message(before(names.place), "the pose at ", pose.at, " is declared as ",
                   to_string(form), ", but its quaternion begins with '", own[at + 3],
                   "': declare it as ", to_string(*named)),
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
      refuse("rotation",
             message(data.place(), option("state_sincos"), " takes radians, and state ",
                     label(names.state, misfit.dimension), " reaches ", digits(misfit.value, 4),
                     ", as degrees do: convert it in ", option("prepare")),
             options.accept);
    } else if (!has_sine && cause_of(misfit.kind) == std::string_view("rotation")) {
      refuse("rotation", data.place() + describe(misfit, {}, parts, Role::kState, names),
             options.accept);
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
      refuse(cause_of(misfit.kind),
             data.place() + from + describe(misfit, found, parts, Role::kActions, names),
             options.accept);
    }
    if (const auto press = data.lost_press(options.window.hold_window)) {
      refuse("held_rows",
             host::message(data.place(), data.frame_at(press->row), ": action ",
                           host::label(names.actions, press->dimension),
                           " is pressed and released between two rows that ",
                           host::setting("hold_window", {options.window.hold_window}),
                           " keeps, so the press would vanish: ",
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

}  // namespace stepform
