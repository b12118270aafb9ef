#include <algorithm>

#include "host/message.hpp"
#include "host/recipe/derived.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

const OptionNames& chunk_options() {
  static const OptionNames names = options_in("chunk");
  return names;
}

void pick_flags(std::optional<std::vector<bool>>& flags,
                const std::vector<std::int64_t>& dimensions) {
  if (!flags) return;
  std::vector<bool> picked;
  picked.reserve(dimensions.size());
  for (const std::int64_t d : dimensions) {
    picked.push_back(d >= 0 && d < std::ssize(*flags) && (*flags)[d]);
  }
  flags = std::move(picked);
}

}  // namespace

RecipeOptions chunk_of(const RecipeOptions& options) {
  return with_chunk({.accept = options.accept}, options);
}

RecipeOptions with_chunk(const RecipeOptions& options, const RecipeOptions& chunk) {
  return taking(options, chunk, chunk_options());
}

RecipeOptions counted(const RecipeOptions& options) {
  RecipeOptions chunk = chunk_of(options);
  if (!pools_history(chunk.state_relative)) chunk.window.state_steps.clear();
  return chunk;
}

RecipeOptions single_frames(const RecipeOptions& options) {
  OptionNames kept{"hold_window",  "accept", "state_delta", "state_relative",
                   "state_sincos", "fps",    "interpolate", "state_interpolate"};
  if (summing_of(options)) kept.insert(kept.end(), {"summed", "stride"});
  if (pools_history(options.state_relative)) kept.emplace_back("state_steps");
  return taking({}, options, kept);
}

RecipeOptions unchunked(const RecipeOptions& options) {
  return with_chunk(options, single_frames(options));
}

RecipeOptions with_pairs(RecipeOptions options, const Pairs& pairs) {
  Delta& delta = options.delta;
  options.delta_names.clear();
  delta.dimensions.clear();
  delta.state_index.clear();
  bool is_in_place = true;
  for (std::int64_t d = 0; !pairs.empty() && d <= pairs.rbegin()->first; ++d) {
    delta.dimensions.push_back(pairs.contains(d));
    delta.state_index.push_back(pairs.contains(d) ? pairs.at(d) : d);
    is_in_place = is_in_place && delta.state_index.back() == d;
  }
  if (is_in_place) delta.state_index.clear();
  options.check();
  return options;
}

RecipeOptions track_view(const RecipeOptions& options, Role role) {
  RecipeOptions view = options;
  view.actions = options.track(role);
  view.actions.columns = options.actions.columns;
  view.actions.binary.reset();
  view.actions.slots.clear();
  view.state = {options.state.columns};
  view.state_relative = {};
  view.sincos_names.clear();
  return view;
}

RecipeOptions of_dimensions(RecipeOptions view, const std::vector<std::int64_t>& dimensions) {
  pick_flags(view.actions.mask, dimensions);
  pick_flags(view.actions.mean_std_on, dimensions);
  return view;
}

std::vector<std::int64_t> flagged(const std::optional<std::vector<bool>>& flags) {
  std::vector<std::int64_t> dimensions;
  for (std::int64_t d = 0; flags && d < std::ssize(*flags); ++d) {
    if ((*flags)[d]) dimensions.push_back(d);
  }
  return dimensions;
}

Pairs pairs_of(const RecipeOptions& options) {
  const Delta& delta = options.parts(Role::kActions);
  const auto columns = delta_columns(delta, std::ssize(delta.dimensions), kMaxWidth);
  Pairs pairs;
  for (std::int64_t d = 0; d < std::ssize(columns); ++d) {
    if (columns[d] >= 0) pairs[d] = columns[d];
  }
  return pairs;
}

bool changes_actions(const RecipeOptions& options) {
  return !pairs_of(options).empty() || !options.delta.is_plain();
}

bool changes_state(const RecipeOptions& options) {
  return options.state_relative.changes_rows() || !options.sincos_names.empty();
}

bool needs_state(const RecipeOptions& options) {
  return !pairs_of(options).empty() || options.delta.reads_state();
}

std::optional<Summing> summing_of(const RecipeOptions& options) {
  const std::vector<std::int64_t> dimensions = flagged(options.summed);
  if (dimensions.empty()) return std::nullopt;
  const std::int64_t hold = std::max<std::int64_t>(options.window.hold_window, 1);
  return Summing{
      {dimensions.begin(), dimensions.end()}, std::max(options.window.stride, hold), hold};
}

std::int64_t added_width(const RecipeOptions& options) {
  std::int64_t added = 0;
  for (const Pose& pose : options.delta.poses) {
    added += rotation_width(pose.to.value_or(pose.rotation)) - rotation_width(pose.rotation);
  }
  return added;
}

Widths model_widths(const RecipeOptions& options, std::int64_t width, std::int64_t state_width) {
  if (!options.window.state_steps.empty() && state_width == 0) {
    fail(option("state_steps"), " needs a state, and there is none");
  }
  Widths widths{{Role::kActions, model_width(options.parts(Role::kActions), width, state_width)},
                {Role::kState, model_state_width(options.parts(Role::kState), state_width)}};
  check_places(options, widths);
  return widths;
}

void check_places(const RecipeOptions& options, const Widths& model) {
  for (const Role role : kRoles) {
    const bool is_state = role == Role::kState;
    padded_width(model.at(role), (is_state ? options.state : options.actions).slots, 0,
                 option(is_state ? "state_slots" : "slots").c_str());
    options.unscaled(role, model.at(role));
  }
}

Widths stored_widths(const RecipeOptions& options, const Widths& model) {
  return {{Role::kActions, model.at(Role::kActions) - added_width(options)},
          {Role::kState, stored_width(options.parts(Role::kState), model.at(Role::kState))}};
}

std::vector<Scaling> modes_of(const TrackOptions& track) {
  const Scaling mode = track.mode.value_or(Scaling::kMeanStd);
  if (mode == Scaling::kIdentity) return {};
  if (mode == Scaling::kMeanStd || flagged(track.mean_std_on).empty()) return {mode};
  return {mode, Scaling::kMeanStd};
}

std::array<std::string, 2> scaling_fields(const TrackOptions& track, std::optional<Scaling> mode) {
  if (!mode) mode = track.mode;
  if (mode == Scaling::kMinMax) return {"min", "max"};
  if (mode != Scaling::kQuantile) return {"mean", "std"};
  const auto [low, high] = track.quantiles.value_or(NormalizerOptions{}.quantiles);
  return {quantile_field(low), quantile_field(high)};
}

std::vector<double> all_quantiles(const RecipeOptions& options) {
  std::set<double> wanted;
  for (const TrackOptions* track : {&options.actions, &options.state}) {
    if (track->quantiles) wanted.insert(track->quantiles->begin(), track->quantiles->end());
  }
  return {wanted.begin(), wanted.end()};
}

}  // namespace stepform::host
