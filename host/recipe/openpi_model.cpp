#include <algorithm>
#include <array>

#include "host/message.hpp"
#include "host/recipe/derived.hpp"
#include "host/recipe/openpi_model.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

/// Whether openpi's loader follows an option of the chunk, or it is applied to what that cuts.
bool openpi_follows(std::string_view option) {
  constexpr std::array kFollowed{"edge",   "delta",       "state_index",    "relative",
                                 "summed", "state_delta", "state_relative", "state_sincos"};
  return std::ranges::count(kFollowed, option) > 0;
}

void check_openpi_chunk(const OpenpiModel& model, const RecipeOptions& options) {
  const RecipeOptions usual{.window = {model.horizon}};
  for (const std::string& name : options_in("chunk")) {
    if (openpi_follows(name)) continue;
    const Value own = option_value(options, name);
    const Value theirs = option_value(usual, name);
    if (to_string(own) == to_string(theirs)) continue;
    fail<DataError>("the recipe has ", setting(name, own), ", and this config's chunks have ",
                    setting(name, theirs));
  }
}

}  // namespace

void check_options(const OpenpiModel& model, const RecipeOptions& options) {
  check_openpi_chunk(model, options);
  const RecipeOptions replaced{.delta = {model.delta}};
  if (changes_actions(replaced) && options.delta_names.empty() && !changes_actions(options)) {
    fail<DataError>("the config's DeltaActions has ",
                    setting("delta", option_value(replaced, "delta")),
                    ", and the recipe, which replaces it, has absolute actions: give the recipe "
                    "that, or take the step out");
  }
  const bool has_bins = model.type == "pi0_fast" || model.discrete_state_input;
  if (has_bins && options.track(Role::kState).mode == Scaling::kMeanStd) {
    fail<DataError>(
        "the model cuts the state into bins from -1 to 1, which the recipe's mean_std does not "
        "keep to: start from Recipe.for_policy('openpi/",
        model.type, "')");
  }
}

void check_widths(const OpenpiModel& model, const Recipe& recipe) {
  for (const Role role : kRoles) {
    const std::int64_t width =
        padded_width(recipe.fitted(role).width, recipe.options.track(role).slots);
    const bool is_unpadded = role == Role::kActions && model.type == "pi0_fast";
    if (width > model.action_dim || (is_unpadded && width != model.action_dim)) {
      fail<DataError>("the recipe gives the ", name_of(role), " width ", width,
                      ", and the model's action_dim is ", model.action_dim, ": change that");
    }
  }
}

}  // namespace stepform::host
