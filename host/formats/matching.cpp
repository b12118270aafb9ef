#include <algorithm>

#include "host/formats/json_values.hpp"
#include "host/formats/key_parts.hpp"
#include "host/formats/matching.hpp"
#include "host/formats/misuse.hpp"
#include "host/formats/stats_fields.hpp"

namespace stepform::formats {
namespace {

bool has_relative_part(const Parts& parts) {
  return std::ranges::any_of(parts, &Part::is_relative);
}

bool is_own_frame(const RecipeOptions& options) {
  return options.window.horizon == 1 && options.window.first_step == 0;
}

bool is_normalized(const RecipeOptions& options, Role role) {
  return !host::modes_of(options.track(role)).empty();
}

ColumnSpec columns_in(const RecipeOptions& options) {
  return {options.actions.columns, options.state.columns};
}

RecipeOptions reading(RecipeOptions options, const ColumnSpec& columns) {
  options.actions.columns = columns.actions;
  options.state.columns = columns.state;
  return options;
}

/// What the actions' key was made with. Its columns count too, unless each key is a stored
/// column's.
std::optional<RecipeOptions> made_with_of(const KeyedStats& stored, const Key* key,
                                          const Match& matched, const Layout& asked) {
  std::optional<RecipeOptions> chunk = key == nullptr ? std::nullopt : key->chunk;
  if (!stored.origin.record) return chunk;
  const host::Record& record = *stored.origin.record;
  if (!chunk && !is_normalized(matched.options, Role::kActions))
    chunk = host::chunk_of(matched.options);
  if (!chunk || (matched.is_by_column && !host::changes_actions(*chunk))) return chunk;
  // A mixture's sources may each have other names, and any of those will do.
  if (record.is_of_a_source(asked) && &asked != &record.layout)
    return reading(*chunk, columns_in(matched.options));
  return reading(*chunk, record.mixture ? record.layout.names() : columns_in(record.options));
}

/// Whether the statistics count each frame once, though the recipe cuts chunks.
bool counts_single_frames(const Match& matched) {
  return matched.made_with && is_own_frame(*matched.made_with) &&
         !host::changes_actions(*matched.made_with) && !is_own_frame(matched.options) &&
         !matched.options.actions.per_timestamp;
}

void take_group_keys(const KeyedStats& stored, const Layout& layout, Match& matched) {
  const auto groups = host::relative_groups(layout, matched.options);
  matched.options = host::paired_by_groups(matched.options, groups);
  Parts& actions = matched.parts.at(Role::kActions);
  actions = with_group_keys(stored, actions, groups, layout.width(Role::kActions));
  const auto& record = stored.origin.record;
  matched.made_with =
      record ? host::groups_made_with(record->options, matched.options) : std::nullopt;
}

/// Refuses a key that could not be read, and one of relative actions for the state.
void check_matched_keys(const KeyedStats& stored, const PartsByRole& parts,
                        const std::vector<std::string>& action_keys) {
  for (const auto& [role, some] : parts) {
    for (const Part& part : some) {
      const Key* key = stored.find(part.key);
      if (key == nullptr) continue;
      if (!key->fault.empty() && part.stats.empty()) throw DataError(key->fault);
      if (role == Role::kState && !stored.is_of_recipe && !is_among(key->name, action_keys) &&
          key->chunk && host::changes_actions(*key->chunk)) {
        refuse_keys(stored, host::message("key '", key->name,
                                          "' is of relative actions, and not of a state"));
      }
    }
  }
}

std::string format_to_make_again(const Origin& origin, const Layout& layout, const Part& first) {
  // A checkpoint's keys are joint groups, which no file of a dataset has.
  if (origin.format.has_groups) return origin.is_checkpoint ? "openpi" : origin.format.name;
  // GR00T's older releases wrote no fingerprints, and none writes a count.
  const bool is_unmarked = origin.format.is_by_column && !origin.record && !layout.groups.empty();
  return is_unmarked && !first.stats.contains("count") ? "gr00t" : origin.format.name;
}

}  // namespace

Match match(const KeyedStats& stored, const Layout& asked, RecipeOptions options, bool with_state) {
  const Origin& origin = stored.origin;
  const Layout& layout =
      origin.record && origin.record->is_of_a_source(asked) ? origin.record->layout : asked;
  const Layout model = layout.for_model(options);
  Match matched{std::move(options)};
  for (const Role role : host::kRoles) {
    if (role == Role::kActions || with_state)
      matched.parts[role] = role_parts(stored, role, model, matched.options);
  }
  const Parts& actions = matched.parts.at(Role::kActions);
  const Key* own = role_key(stored, Role::kActions, layout, matched.options);
  std::vector<std::string> keys;
  keys.reserve(actions.size());
  for (const Part& part : actions) keys.push_back(own != nullptr ? own->name : part.key);
  matched.is_by_column = own == nullptr;
  matched.made_with = made_with_of(stored, stored.find(keys.front()), matched, asked);

  const bool has_group_keys = origin.format.has_groups && matched.is_by_column;
  if (has_group_keys || counts_single_frames(matched)) {
    for (auto& [role, parts] : matched.parts) {
      for (Part& part : parts) part.counts_frames = true;
    }
  }
  if (has_group_keys && host::changes_actions(matched.options))
    take_group_keys(stored, layout, matched);
  if (has_relative_part(actions)) matched.options.actions.per_timestamp = true;

  const bool is_foreign = !stored.is_of_recipe && (origin.is_checkpoint || !matched.made_with);
  if (is_foreign && with_state && host::changes_state(matched.options) &&
      is_normalized(matched.options, Role::kState)) {
    Parts& state = matched.parts.at(Role::kState);
    state = {of_changed_state(stored, state, layout, matched.options)};
  }
  check_matched_keys(stored, matched.parts, keys);
  matched.format = format_to_make_again(origin, layout, actions.front());
  return matched;
}

Match match_as_recorded(const KeyedStats& stored, const RecipeOptions& options) {
  const host::Record& record = stored.origin.record.value();
  const RecipeOptions chunk =
      with_flags(record.layout, host::chunk_of(options), has_run(record, "prepare"));
  return match(stored, record.layout, host::with_chunk(options, chunk),
               record.widths.at(Role::kState) > 0);
}

host::Record matched_record(const Match& matched, host::Record record) {
  RecipeOptions options = matched.options;
  const RecipeOptions& made_with = matched.made_with ? *matched.made_with : matched.options;
  record.is_of_frames = std::ranges::all_of(matched.parts.at(Role::kActions), &Part::counts_frames);
  if (!record.is_of_frames || !misuses(made_with, options).empty()) {
    host::OptionNames chunk = host::options_in("chunk");
    if (!pools_history(made_with.state_relative)) std::erase(chunk, "state_steps");
    options = host::taking(options, made_with, chunk);
  }
  record.options = reading(options, columns_in(record.options));
  return record;
}

Value implied_options(const Origin& origin, const Match& matched) {
  const Parts& parts = matched.parts.at(Role::kActions);
  std::optional<std::int64_t> horizon;
  for (const Part& part : parts) {
    const std::int64_t steps = steps_of(part.stats);
    if (steps > 0) horizon = std::min(steps, horizon.value_or(steps));
  }
  Value::Fields implied{
      {"horizon", {horizon.value_or(origin.record ? origin.record->options.window.horizon : 1)}}};
  if (origin.record) {
    host::OptionNames names = host::options_in("scaling");
    names.emplace_back("state_steps");
    for (const std::string& name : names)
      implied.push_back({name, host::option_value(origin.record->options, name)});
  }
  if (origin.format.has_groups && (matched.is_by_column || parts.front().key != "actions")) {
    set_field(implied, "edge", host::write(origin.format.edge));
    set_field(implied, "per_timestamp", {has_relative_part(parts)});
  }
  return {std::move(implied)};
}

Recipe recorded_recipe(const KeyedStats& stored) {
  host::Record record = stored.origin.record.value();
  const Match matched = match_as_recorded(stored, record.options);
  record.options = matched.options;
  Recipe recipe = Recipe::from_value(record.to_value());  // So it counts as a stored one.
  for (const auto& [role, parts] : matched.parts) {
    FittedTrack& track = role == Role::kActions ? recipe.actions : recipe.state;
    track.stats = narrowed(joined(parts, matched.options), track.width);
  }
  return recipe;
}

}  // namespace stepform::formats
