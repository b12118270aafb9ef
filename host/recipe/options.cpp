// What a recipe's options mean: their checks, their tracks, and their comparison.

#include <algorithm>
#include <cmath>
#include <map>

#include "host/checks.hpp"
#include "host/recipe/checksum.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/recipe.hpp"

namespace stepform {
namespace {

using host::fail;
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
}

/// Refuses a column that is in two poses, angles or deltas.
void check_parts(const Delta& delta) {
  constexpr std::int64_t kPositionWidth = 3;
  const auto end = [](std::int64_t at, std::int64_t width) {
    return std::clamp<std::int64_t>(at, 0, kMaxWidth) + width;
  };
  std::int64_t width = std::ssize(delta.dimensions);
  for (const Pose& pose : delta.poses) {
    width = std::max(width, end(pose.at, kPositionWidth + rotation_width(pose.rotation)));
  }
  for (const Angle& angle : delta.angles) width = std::max(width, end(angle.at, 1));
  model_width(delta, width, kMaxWidth);
}

/// The state column that each delta dimension subtracts.
std::map<std::int64_t, std::int64_t> pairs_of(const Delta& delta) {
  const auto columns = delta_columns(delta, std::ssize(delta.dimensions), kMaxWidth);
  std::map<std::int64_t, std::int64_t> pairs;
  for (std::int64_t d = 0; d < std::ssize(columns); ++d) {
    if (columns[d] >= 0) pairs[d] = columns[d];
  }
  return pairs;
}

/// The dimensions that are flagged. Those past the last flag count as false.
std::vector<std::int64_t> chosen(const Flags& flags) {
  std::vector<std::int64_t> dimensions;
  for (std::int64_t d = 0; flags && d < std::ssize(*flags); ++d) {
    if ((*flags)[d]) dimensions.push_back(d);
  }
  return dimensions;
}

Flags of_width(const Flags& given, const char* name, std::int64_t width) {
  if (!given) return std::nullopt;
  std::vector<bool> flags(width);
  for (const std::int64_t d : chosen(given)) {
    if (d >= width) fail(name, " has a dimension past the data's ", width);
    flags[d] = true;
  }
  return flags;
}

Normalizer identity(std::int64_t width) {
  const auto filled = [&](double value) {
    Array field(DType::kFloat64, {width});
    std::fill_n(field.data<double>(), width, value);
    return field;
  };
  // This convention adds nothing to a spread.
  return Normalizer({{"mean", filled(0)}, {"std", filled(1)}}, {.convention = Convention::kGr00t});
}

std::vector<std::optional<double>> constants_in(const NormStats& stats, std::int64_t width) {
  std::vector<std::optional<double>> constants;
  if (!stats.contains("min") || !stats.contains("max")) return constants;
  const Array& low = stats.at("min");
  const Array& high = stats.at("max");
  for (std::int64_t d = 0; d < std::min({width, low.view().size(), high.view().size()}); ++d) {
    const double value = low.data<double>()[d];
    constants.push_back(value == high.data<double>()[d] ? std::optional(value) : std::nullopt);
  }
  return constants;
}

}  // namespace

void RecipeOptions::check() const {
  host::check_window(window, 1);
  if (!delta.is_plain() && delta_names.empty()) check_parts(delta);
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
  return own;
}

std::vector<std::string> RecipeOptions::differences(const RecipeOptions& made_with) const {
  // Whatever gives a model the same numbers is first made equal. The rest is compared as it is.
  RecipeOptions theirs = made_with;
  theirs.accept = accept;
  theirs.window.state_steps = window.state_steps;
  if (window.horizon <= theirs.window.horizon) theirs.window.horizon = window.horizon;
  if (window.horizon == 1) theirs.window.stride = window.stride;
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
             mine.mask && other.mask && chosen(mine.mask) == chosen(other.mask));
    equal_if(&TrackOptions::mean_std_on, chosen(mine.mean_std_on) == chosen(other.mean_std_on));
  }

  if (delta_names.empty() && theirs.delta_names.empty()) {
    const auto mine = pairs_of(delta);
    const auto other = pairs_of(made_with.delta);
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
  if (own.mode == Scaling::kIdentity) return identity(width);
  NormalizerOptions options{.mode = static_cast<Mode>(own.mode.value_or(Scaling::kMeanStd)),
                            .per_timestamp = own.per_timestamp,
                            .convention = convention,
                            .quantiles = own.quantiles.value_or(NormalizerOptions{}.quantiles),
                            .clip = own.clip,
                            .mask = of_width(own.mask, "mask", width),
                            .min_spread = own.min_spread,
                            .eps = eps};
  Normalizer normalizer(stats, options);
  const Flags apart = of_width(own.mean_std_on, "mean_std_on", width);
  if (options.mode != Mode::kMeanStd && apart && !chosen(apart).empty()) {
    options.mode = Mode::kMeanStd;
    if (role == Role::kState) options.clip.reset();  // GR00T bounds these only in the actions.
    normalizer = normalizer.except_on(*apart, Normalizer(stats, options));
  }
  const bool holds_constants = own_fit && role == Role::kState;
  return holds_constants ? normalizer.with_constants(constants_in(stats, width)) : normalizer;
}

}  // namespace stepform
