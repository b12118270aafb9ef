// What a recipe's options mean: their checks, their tracks, and their comparison.

#include <algorithm>
#include <cmath>

#include "host/checks.hpp"
#include "host/ops/delta_plan.hpp"
#include "host/reader/summed_rows.hpp"
#include "host/recipe/checksum.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/recipe.hpp"

namespace stepform {
namespace {

using host::fail;
using host::flagged;
using Flags = std::optional<std::vector<bool>>;

/// `prefix` turns an option's name into its twin's.
void check_track(const TrackOptions& track, const char* prefix) {
  const auto text = [](const auto& field) { return to_string(host::write(field)); };
  const auto [low, high] = track.quantiles.value_or(std::array{0.0, 0.0});
  if (!(0 <= low && low < high && high <= 1)) {
    fail(prefix, "quantiles must be a low and a high one, not ", text(track.quantiles));
  }
  if (track.clip && !(*track.clip > 0)) {
    fail(prefix, "clip must be more than 0, not ", text(track.clip));
  }
  if (track.min_spread && !(*track.min_spread >= 0 && *track.min_spread < HUGE_VAL)) {
    fail(prefix, "min_spread must be 0 or more, and finite, not ", text(track.min_spread));
  }
  if (track.pad_to && (*track.pad_to < 1 || *track.pad_to > kMaxWidth)) {
    fail(prefix, "pad_to must be from 1 to ", kMaxWidth, ", not ", *track.pad_to);
  }
  if (track.clip_output && !(*track.clip_output > 0)) {
    fail(prefix, "clip_output must be more than 0, not ", text(track.clip_output));
  }
  const std::string slots = std::string(prefix) + "slots";
  const std::int64_t reach = padded_width(std::ssize(track.slots), track.slots, 0, slots.c_str());
  if (track.pad_to > 1 && reach > track.pad_to) {
    fail(slots, " has column ", reach - 1, ", but rows are padded to ", text(track.pad_to),
         ": give a larger ", prefix, "pad_to");
  }
}

/// The stored columns that some parts take.
std::vector<bool> columns_in(const Delta& parts) {
  std::vector<bool> taken = parts.dimensions;
  const auto take = [&](std::int64_t at, std::int64_t count) {
    at = std::clamp<std::int64_t>(at, 0, kMaxWidth);
    count = std::clamp<std::int64_t>(count, 0, kMaxWidth);
    taken.resize(std::max(at + count, std::ssize(taken)));
    std::fill_n(taken.begin() + at, count, true);
  };
  for (const Pose& pose : parts.poses) take(pose.at, host::pose_width(pose.rotation));
  for (const Angle& angle : parts.angles) take(angle.at, 1);
  for (const Sincos& span : parts.sincos) take(span.at, span.count);
  return taken;
}

/// Refuses a column that is in two parts, or is in one and is binary.
void check_parts(const Delta& parts, const Flags& binary, const char* prefix) {
  const std::vector<bool> taken = columns_in(parts);
  if (!parts.is_plain()) model_width(parts, std::ssize(taken), kMaxWidth);
  for (std::size_t d = 0; binary && d < std::min(binary->size(), taken.size()); ++d) {
    if (!(*binary)[d] || !taken[d]) continue;
    fail(prefix, "binary has column ", d,
         ", which is also a delta, an angle or in a pose: leave it out of one");
  }
}

void check_time(const RecipeOptions& options) {
  if (options.fps && !(*options.fps > 0 && *options.fps < HUGE_VAL)) {
    fail("fps must be positive and finite, not ", *options.fps);
  }
  if (!options.fps &&
      !(flagged(options.interpolate).empty() && flagged(options.state_interpolate).empty())) {
    fail("interpolate and state_interpolate need fps, the rate to resample to");
  }
  const std::vector<std::int64_t> summed = flagged(options.summed);
  for (const auto& [flags, what] :
       {std::pair<Flags, const char*>{options.interpolate, "interpolated"},
        {options.actions.binary, "binary"},
        {columns_in(options.delta), "a delta, an angle or in a pose"}}) {
    const std::vector<std::int64_t> others = flagged(flags);
    if (const auto both = std::ranges::find_first_of(summed, others); both != summed.end()) {
      fail("summed has column ", *both, ", which is also ", what, ": leave it out of one");
    }
  }
  if (!summed.empty()) host::summed_rows(options.window);
}

Flags of_width(const Flags& given, const char* name, std::int64_t width) {
  if (!given) return std::nullopt;
  std::vector<bool> flags(width);
  for (const std::int64_t d : flagged(given)) {
    if (d >= width) fail(name, " has a dimension past the data's ", width);
    flags[d] = true;
  }
  return flags;
}

/// By the model's dimensions, of flags by stored column.
std::vector<bool> of_model(const Flags& stored, const char* name, const Delta& parts,
                           std::int64_t width) {
  std::vector<bool> flags(width);
  if (flagged(stored).empty()) return flags;
  const std::int64_t columns = stored_width(parts, width);
  const std::vector<bool> all = of_width(stored, name, columns).value_or(flags);
  const std::vector<std::int64_t> sources = stored_columns(parts, columns);
  for (std::int64_t d = 0; d < width; ++d) flags[d] = all[sources[d]];
  return flags;
}

std::vector<bool> either(std::vector<bool> flags, const std::vector<bool>& others) {
  for (std::size_t d = 0; d < flags.size(); ++d) flags[d] = flags[d] || others[d];
  return flags;
}

std::vector<bool> sines_and_cosines(const Delta& parts, std::int64_t width) {
  return of_model(columns_in({.sincos = parts.sincos}), "state_sincos", parts, width);
}

Normalizer identity(std::int64_t width, NormalizerOptions options = {}) {
  const auto filled = [&](double value) {
    Array field(DType::kFloat64, {width});
    std::fill_n(field.data<double>(), width, value);
    return field;
  };
  options.convention = Convention::kGr00t;  // It adds nothing to a spread.
  return Normalizer({{"mean", filled(0)}, {"std", filled(1)}}, options);
}

std::vector<std::optional<double>> constants_in(const NormStats& stats,
                                                const std::vector<bool>& unscaled) {
  const std::int64_t width = std::ssize(unscaled);
  std::vector<std::optional<double>> constants;
  if (!stats.contains("min") || !stats.contains("max")) return constants;
  const Array& low = stats.at("min");
  const Array& high = stats.at("max");
  for (std::int64_t d = 0; d < std::min({width, low.view().size(), high.view().size()}); ++d) {
    const double value = low.data<double>()[d];
    const bool is_constant = value == high.data<double>()[d] && !unscaled[d];
    constants.push_back(is_constant ? std::optional(value) : std::nullopt);
  }
  return constants;
}

}  // namespace

void RecipeOptions::check() const {
  host::check_window(window, 1);
  host::refuse_sincos(!delta.sincos.empty());
  if (delta_names.empty()) check_parts(delta, actions.binary, "");
  check_parts(state_relative, state.binary, "state_");
  const std::vector<std::int64_t>& history = window.state_steps;
  if (state_relative.reads_state() && !history.empty() && std::ranges::count(history, 0) == 0) {
    fail("the history is relative to the present state, so state_steps must have 0");
  }
  if (history.empty() && !flagged(state_relative.dimensions).empty()) {
    fail("state_delta would make the state 0, since there is no history: give state_steps");
  }
  const auto is_own_base = [](const auto& part) {
    return part.state_at.value_or(part.at) == part.at;
  };
  const auto vanishes = [&](const Pose& pose) {
    return pose.frame != PoseFrame::kAbsolute && is_own_base(pose);
  };
  if (history.empty() && (std::ranges::any_of(state_relative.poses, vanishes) ||
                          std::ranges::any_of(state_relative.angles, is_own_base))) {
    fail("state_relative would make a state relative to itself, and so constant, since there is ",
         "no history: give state_steps, another state_at, or a pose in frame 'absolute'");
  }
  check_time(*this);
  check_track(track(Role::kActions), "");
  check_track(track(Role::kState), "state_");
  if (eps && !(*eps > 0 && *eps < HUGE_VAL)) fail("eps must be positive and finite, not ", *eps);
  if (eps && (convention == Convention::kGr00t || convention == Convention::kGr00tN15)) {
    fail("convention gr00t has no eps");
  }

  std::vector<std::string> known;
  for (const Cause& cause : causes()) known.emplace_back(cause.name);
  for (const std::string& cause : accept) {
    if (std::ranges::find(known, cause) != known.end()) continue;
    fail("accept takes some of ", host::joined(known), ", and not '", cause, "'");
  }
}

TrackOptions RecipeOptions::track(Role role) const {
  TrackOptions own = role == Role::kActions ? actions : state;
  if (!own.mode && !actions.mode) own.mode = Scaling::kMeanStd;
  if (role == Role::kActions) return own;
  const auto inherit = [&](auto field) {
    if (!(own.*field)) own.*field = actions.*field;
  };
  inherit(&TrackOptions::mode);
  inherit(&TrackOptions::quantiles);
  inherit(&TrackOptions::clip);
  inherit(&TrackOptions::min_spread);
  inherit(&TrackOptions::pad_to);
  if (own.clip == host::kNoClip) own.clip.reset();
  return own;
}

const Delta& RecipeOptions::parts(Role role) const {
  const bool is_state = role == Role::kState;
  if (const auto& names = is_state ? sincos_names : delta_names; !names.empty()) {
    fail<DTypeError>(is_state ? "state_sincos" : "delta",
                     " can be given by name only with a dataset to look the names up in: give ",
                     is_state ? "pairs (at, count)" : "one boolean per dimension", ", not ",
                     to_string(host::write(names)));
  }
  return is_state ? state_relative : delta;
}

std::vector<bool> RecipeOptions::unscaled(Role role, std::int64_t width) const {
  const char* name = role == Role::kState ? "state_binary" : "binary";
  return either(of_model(track(role).binary, name, parts(role), width),
                sines_and_cosines(parts(role), width));
}

std::vector<bool> RecipeOptions::scaled_as_stored(Role role, std::int64_t width) const {
  std::vector<bool> flags = either(of_model(columns_in(parts(role)), "a part", parts(role), width),
                                   unscaled(role, width));
  flags.flip();
  return flags;
}

ChunkerOptions RecipeOptions::chunker_options() const {
  return {.window = window,
          .delta = parts(Role::kActions),
          .pad_to = actions.pad_to,
          .state_relative = parts(Role::kState),
          .state_pad_to = state.pad_to,
          .slots = actions.slots,
          .state_slots = state.slots};
}

StatsOptions RecipeOptions::stats_options() const {
  return {.window = window,
          .delta = parts(Role::kActions),
          .edge = edge,
          .quantiles = host::all_quantiles(*this),
          .state_relative = parts(Role::kState)};
}

std::vector<std::string> RecipeOptions::differences(const RecipeOptions& made_with) const {
  // Whatever gives a model the same numbers is first made equal. The rest is compared as it is.
  RecipeOptions theirs = made_with;
  theirs.accept = accept;
  if (!pools_history(state_relative)) theirs.window.state_steps = window.state_steps;
  if (flagged(state_relative.dimensions) == flagged(theirs.state_relative.dimensions))
    theirs.state_relative.dimensions = state_relative.dimensions;
  if (window.horizon <= theirs.window.horizon) theirs.window.horizon = window.horizon;
  if (window.horizon == 1 && flagged(summed).empty()) theirs.window.stride = window.stride;
  for (const auto flags :
       {&RecipeOptions::interpolate, &RecipeOptions::state_interpolate, &RecipeOptions::summed}) {
    if (flagged(this->*flags) == flagged(theirs.*flags)) theirs.*flags = this->*flags;
  }
  if (std::max(window.hold_window, theirs.window.hold_window) <= 1) {
    theirs.window.hold_window = window.hold_window;
  }

  for (const Role role : {Role::kActions, Role::kState}) {
    const TrackOptions mine = track(role);
    const TrackOptions other = made_with.track(role);
    const TrackOptions& given = role == Role::kActions ? actions : state;
    TrackOptions& equalled = role == Role::kActions ? theirs.actions : theirs.state;
    const auto equal_if = [&](auto field, bool is_alike) {
      if (is_alike) equalled.*field = given.*field;
    };
    equal_if(&TrackOptions::columns, !mine.columns || !other.columns);
    equal_if(&TrackOptions::mode, mine.mode == other.mode);
    equal_if(&TrackOptions::quantiles,
             mine.mode != Scaling::kQuantile || mine.quantiles == other.quantiles);
    equal_if(&TrackOptions::pad_to, !mine.pad_to || !other.pad_to);
    equal_if(&TrackOptions::mask,
             mine.mask && other.mask && flagged(mine.mask) == flagged(other.mask));
    equal_if(&TrackOptions::mean_std_on, flagged(mine.mean_std_on) == flagged(other.mean_std_on));
    equal_if(&TrackOptions::binary, flagged(mine.binary) == flagged(other.binary));
    if (role == Role::kActions) continue;
    // What the state only inherits is named once, as the actions'.
    for (const auto field : {&TrackOptions::clip, &TrackOptions::min_spread})
      equal_if(field, mine.*field == other.*field);
  }

  if (delta_names.empty() && theirs.delta_names.empty()) {
    const auto mine = host::pairs_of(*this);
    const auto other = host::pairs_of(made_with);
    const auto dimension = &decltype(mine)::value_type::first;
    if (std::ranges::equal(mine, other, {}, dimension, dimension)) {
      theirs.delta.dimensions = delta.dimensions;
    }
    const auto pairs_alike = [&](const auto& pair) {
      return !other.contains(pair.first) || other.at(pair.first) == pair.second;
    };
    if (std::ranges::all_of(mine, pairs_alike)) theirs.delta.state_index = delta.state_index;
  }

  std::vector<std::string> names;
  const Value own = to_value();
  const Value other = theirs.to_value();
  for (const auto& [name, value] : *own.as<Value::Fields>()) {
    if (host::canonical(value) != host::canonical(other.at(name))) names.push_back(name);
  }
  return names;
}

Normalizer RecipeOptions::normalizer(Role role, const NormStats& stats, std::int64_t width,
                                     bool own_fit) const {
  const TrackOptions own = track(role);
  const bool is_state = role == Role::kState;
  const Delta& own_parts = is_state ? state_relative : delta;
  const std::vector<bool> binary =
      of_model(own.binary, is_state ? "state_binary" : "binary", own_parts, width);
  if (own.mode == Scaling::kIdentity)
    return identity(width, {.binary = binary, .clip_output = own.clip_output});
  NormalizerOptions options{.mode = static_cast<Mode>(own.mode.value_or(Scaling::kMeanStd)),
                            .per_timestamp = own.per_timestamp,
                            .convention = convention,
                            .quantiles = own.quantiles.value_or(NormalizerOptions{}.quantiles),
                            .clip = own.clip,
                            .mask = of_width(own.mask, is_state ? "state_mask" : "mask", width),
                            .min_spread = own.min_spread,
                            .eps = eps,
                            .binary = binary,
                            .clip_output = own.clip_output};
  Normalizer normalizer(stats, options);
  const Flags apart = of_width(own.mean_std_on, "mean_std_on", width);
  if (options.mode != Mode::kMeanStd && apart && !flagged(apart).empty()) {
    options.mode = Mode::kMeanStd;
    if (role == Role::kState) options.clip.reset();  // GR00T bounds these only in the actions.
    normalizer = normalizer.except_on(*apart, Normalizer(stats, options));
  }
  if (!own_parts.sincos.empty()) {
    if (normalizer.width() < width) {
      fail("with its sines and cosines the state has width ", width,
           ", but the statistics have width ", normalizer.width());
    }
    normalizer =
        normalizer.except_on(sines_and_cosines(own_parts, width), identity(normalizer.width()));
  }
  if (!own_fit || !is_state) return normalizer;
  return normalizer.with_constants(constants_in(stats, unscaled(role, width)));
}

}  // namespace stepform
