// The fields of a recipe's file. docs/files.md describes them.

#include <algorithm>
#include <array>

#include "host/recipe/checksum.hpp"
#include "host/recipe/fields.hpp"
#include "host/rules/fitted.hpp"
#include "stepform/recipe.hpp"

namespace stepform {
namespace {

using host::fail;
using host::read;
using host::read_field;
using host::write;

constexpr std::array kOwnFields{"version",      "options",     "widths",
                                "frames",       "fps",         "stats",
                                "action_names", "state_names", "prepare_changes_values"};
/// Every file has these. An option that came later has its default where a file lacks it.
constexpr std::array kStoredOptions{"actions",
                                    "state",
                                    "horizon",
                                    "first_step",
                                    "stride",
                                    "hold_window",
                                    "delta",
                                    "state_index",
                                    "relative",
                                    "state_steps",
                                    "edge",
                                    "mode",
                                    "convention",
                                    "per_timestamp",
                                    "quantiles",
                                    "clip",
                                    "min_spread",
                                    "pad_to",
                                    "state_mode",
                                    "state_quantiles",
                                    "mask",
                                    "mean_std_on",
                                    "state_mean_std_on",
                                    "eps",
                                    "accept"};

void check_version(const Value& value) {
  std::int64_t version = 0;
  read(value.at("version"), "version", version);
  const auto newer = [](const auto&... reason) {
    fail<DataError>("this recipe is from a newer stepform, since ", reason...,
                    ": upgrade stepform");
  };
  if (version > Recipe::kVersion) newer("it is of version ", version);
  if (version < Recipe::kVersion) {
    fail<DataError>("this recipe is of version ", version,
                    ", which only load_recipe opens, from its file");
  }
  const Value& options = value.at("options");
  for (const char* name : kStoredOptions) options.at(name);
  const Value usual = RecipeOptions{}.to_value();
  for (const auto& option : *options.as<Value::Fields>()) {
    if (usual.find(option.name) == nullptr) newer("it has the option '", option.name, "'");
  }
}

FittedTrack read_track(const Value& value, const char* role, const char* names) {
  FittedTrack track;
  read(value.at("widths").at(role), "a width", track.width);
  if (track.width < 0 || track.width > kMaxWidth) {
    fail("the width of the ", role, " must be from 0 to ", kMaxWidth, ", not ", track.width);
  }
  read_field(value, names, track.names);
  const Value* all = value.find("stats");
  const Value* own = all == nullptr ? nullptr : all->find(role);
  if (own == nullptr || own->as<Value::Fields>() == nullptr) return track;
  for (const auto& [name, field] : *own->as<Value::Fields>()) {
    if (field.is_null() || !(is_statistic(name) || name == "mask")) continue;
    const std::optional<Array> numbers = host::array_in(field);
    if (!numbers) fail(name, " of the ", role, " must be rows of equally many numbers");
    track.stats[name] = *numbers;
  }
  return track;
}

/// So that a recipe without any later option stays one that earlier releases read.
Value without_later_defaults(const RecipeOptions& options) {
  const Value usual = RecipeOptions{}.to_value();
  Value all = options.to_value();
  std::erase_if(std::get<Value::Fields>(all.held), [&](const Value::Field& option) {
    return std::ranges::find(kStoredOptions, option.name) == kStoredOptions.end() &&
           host::canonical(option.value) == host::canonical(usual.at(option.name));
  });
  return all;
}

Value write_stats(const NormStats& stats) {
  Value::Fields fields;
  for (const auto& [name, numbers] : stats) fields.emplace_back(name, Value{numbers});
  return {std::move(fields)};
}

}  // namespace

bool is_statistic(std::string_view field) {
  const std::string_view prefix = kPerTimestampPrefix;
  if (field.starts_with(prefix)) field.remove_prefix(prefix.size());
  constexpr std::array kPlain{"mean", "std", "min", "max", "count"};
  if (std::ranges::find(kPlain, field) != kPlain.end()) return true;
  // A quantile, such as "q01" or "q99_9".
  const auto are_digits = [](std::string_view text, std::size_t least) {
    return text.size() >= least && text.find_first_not_of("0123456789") == std::string_view::npos;
  };
  const std::size_t point = field.find('_');
  return field.starts_with('q') && are_digits(field.substr(1, point - 1), 2) &&
         (point == std::string_view::npos || are_digits(field.substr(point + 1), 1));
}

Recipe Recipe::from_value(const Value& value) {
  check_version(value);
  Recipe recipe;
  recipe.options = RecipeOptions::from_value(value.at("options"));
  recipe.actions = read_track(value, "actions", "action_names");
  recipe.state = read_track(value, "state", "state_names");
  recipe.actions.stored_with = recipe.options.track(Role::kActions);
  recipe.state.stored_with = recipe.options.track(Role::kState);
  read(value.at("frames"), "frames", recipe.frames);
  read(value.at("prepare_changes_values"), "prepare_changes_values", recipe.prepare_changes_values);
  read_field(value, "fps", recipe.fps);
  for (const auto& field : *value.as<Value::Fields>()) {
    if (std::ranges::find(kOwnFields, field.name) == kOwnFields.end()) {
      recipe.provenance.push_back(field);
    }
  }
  return recipe;
}

Value Recipe::to_value() const {
  Value::Fields fields{
      {"version", {kVersion}},
      {"options", without_later_defaults(options)},
      {"widths", {Value::Fields{{"actions", {actions.width}}, {"state", {state.width}}}}},
      {"frames", {frames}},
      {"fps", write(fps)},
      {"action_names", host::write_unless_empty(actions.names)},
      {"state_names", host::write_unless_empty(state.names)},
      {"prepare_changes_values", {prepare_changes_values}},
  };
  fields.insert(fields.end(), provenance.begin(), provenance.end());
  Value::Fields stats;
  if (!actions.stats.empty()) stats.emplace_back("actions", write_stats(actions.stats));
  if (!state.stats.empty()) stats.emplace_back("state", write_stats(state.stats));
  if (!stats.empty()) fields.emplace_back("stats", Value{std::move(stats)});
  return {std::move(fields)};
}

Normalizer Recipe::normalizer(Role role) const {
  if (fitted(role).width == 0) fail("this recipe has no ", role == Role::kState ? "state" : "data");
  return options.normalizer(role, fitted(role).stats, fitted(role).width, frames > 0);
}

ChunkerOptions Recipe::chunker_options() const {
  host::check_for_training(*this);
  ChunkerOptions own = options.chunker_options();
  own.actions = normalizer(Role::kActions);
  if (state.width > 0) own.state = normalizer(Role::kState);
  return own;
}

}  // namespace stepform
