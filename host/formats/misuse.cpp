#include <algorithm>
#include <cmath>

#include "host/formats/json_values.hpp"
#include "host/formats/misuse.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/spelling.hpp"

namespace stepform::formats {
namespace {

using host::fail;
using host::message;
using host::option;
using host::setting;

// A state's mean that is so many of its stds from 0 tells an absolute action from a delta.
constexpr double kLeastTellingMean = 0.5;
// How far the action's mean lies from it, as a share of it. In the median dimension of real data
// and files, absolute actions reach 0.08, and deltas start at 0.99.
constexpr double kMostAbsoluteGap = 0.25;
// One dimension may agree by chance.
constexpr std::int64_t kLeastAbsoluteDimensions = 2;

/// Of a pooled field. NaN if there is none.
double number_at(const NormStats& stats, const std::string& name, std::int64_t dimension) {
  if (!stats.contains(name) || width_of(stats.at(name)) <= dimension) return NAN;
  return numbers_of(stats.at(name))[dimension];
}

bool reads_no_state(const RecipeOptions& options) {
  return options.state.columns && options.state.columns->empty();
}

/// Those that may differ from the statistics' own.
host::OptionNames harmless_options(const RecipeOptions& made_with, const RecipeOptions& options) {
  host::OptionNames names = host::options_in("scaling");
  const auto add = [&](bool is_harmless, std::initializer_list<const char*> more) {
    if (is_harmless) names.insert(names.end(), more.begin(), more.end());
  };
  names.emplace_back("edge");
  // Every step then holds some frame's action.
  const bool is_by_step = options.actions.per_timestamp && !host::modes_of(options.actions).empty();
  const bool pools_frames = !host::changes_actions(options) && !is_by_step;
  add(pools_frames, {"horizon", "first_step"});
  add(pools_frames && !host::summing_of(options), {"stride"});
  // The rates of the data itself are then compared instead.
  add(!options.fps || !made_with.fps, {"fps", "interpolate", "state_interpolate"});
  add(reads_no_state(options), {"state"});
  add(is_among("other_joints", options.accept), {"actions", "state"});
  return names;
}

std::string widths_text(const host::Widths& widths) {
  return message("{'actions': ", widths.at(Role::kActions), ", 'state': ", widths.at(Role::kState),
                 "}");
}

void check_fitted_widths(const Origin& origin, const Layout& layout, const RecipeOptions& options,
                         const host::Widths& widths) {
  const host::Record& record = origin.record.value();
  host::Widths fitted = record.widths;
  if (reads_no_state(options)) fitted[Role::kState] = 0;
  if (widths != fitted) {
    fail<DataError>(origin.name, ": the recipe was fitted to widths ", widths_text(record.widths),
                    ", not to ", widths_text(widths), ": fit again");
  }
  std::map<std::string, std::int64_t> then;
  for (const Role role : host::kRoles) {
    for (const Column& column : record.layout.columns(role)) then[column.name] = column.width();
  }
  for (const Role role : host::kRoles) {
    for (const Column& column : layout.columns(role)) {
      if (!then.contains(column.name) || then[column.name] == column.width()) continue;
      fail<DataError>(origin.name, ": column '", column.name, "' had width ", then[column.name],
                      ", but the data has width ", column.width(), " there: fit again");
    }
  }
}

void refuse_wider_stats(const Origin& origin, const Match& matched, const host::Widths& widths) {
  for (const auto& [role, parts] : matched.parts) {
    const std::int64_t width = widths.at(role);
    const auto is_wider = [&](const auto& field) {
      return !is_count(field.first) && reaches_past(field.second, width);
    };
    if (host::modes_of(matched.options.track(role)).empty()) continue;
    if (std::ranges::none_of(joined(parts, matched.options), is_wider)) continue;
    refuse("unknown_statistics",
           message(origin.name, ": key '", parts.front().key, "' is wider than the data's ", width,
                   " columns, and not by padding, so it is of other data: fit again"),
           matched.options.accept);
  }
}

}  // namespace

std::vector<std::string> misuses(const RecipeOptions& made_with, const RecipeOptions& options) {
  const host::OptionNames harmless = harmless_options(made_with, options);
  std::vector<std::string> names = options.differences(made_with);
  std::erase_if(names, [&](const std::string& name) { return is_among(name, harmless); });
  return names;
}

std::vector<std::string> contradictions(const std::string& name, const RecipeOptions& made_with,
                                        const RecipeOptions& options) {
  std::vector<std::string> problems;
  for (const std::string& misused : misuses(made_with, options)) {
    problems.push_back(
        message(name, ": made with ", setting(misused, host::option_value(made_with, misused)),
                ", but used with ", setting(misused, host::option_value(options, misused))));
  }
  return problems;
}

void refuse_misuse(const std::string& name, const std::optional<RecipeOptions>& made_with,
                   const RecipeOptions& options) {
  const ChunkWindow& window = options.window;
  if (!made_with && options.actions.per_timestamp && window.stride > 1 && window.horizon > 1) {
    refuse("unknown_statistics",
           message(name, ": nothing says that these per-timestamp fields were made with ",
                   setting("stride", {window.stride}),
                   ", and those of another stride belong to other steps: fit again, or see whether "
                   "they fit with `stepform check`"),
           options.accept);
  }
  const std::vector<std::string> misused =
      made_with ? misuses(*made_with, options) : host::OptionNames{};
  if (misused.empty()) return;
  const std::string problem =
      contradictions(name, *made_with, options).front() + ": use the same options, or fit again";
  // The columns come first, so no other option differs if one of them is the last.
  if (is_among(misused.back(), host::options_in("columns"))) refuse("other_joints", problem, {});
  throw DataError(problem);
}

bool are_absolute(const NormStats& actions, const NormStats& state, const RecipeOptions& options) {
  // The statistics count the model's dimensions, which are then not the stored ones.
  if (host::added_width(options) != 0 || host::changes_state(options)) return false;
  std::int64_t telling = 0;
  std::int64_t absolute = 0;
  for (const auto& [dimension, column] : host::pairs_of(options)) {
    const double centre = number_at(state, "mean", column);
    const double deviation = number_at(state, "std", column);
    if (!(deviation > 0 && std::fabs(centre) > kLeastTellingMean * deviation)) continue;
    ++telling;
    const double gap = std::fabs(number_at(actions, "mean", dimension) / centre - 1);
    if (gap < kMostAbsoluteGap) ++absolute;
  }
  return absolute >= kLeastAbsoluteDimensions && 2 * absolute > telling;
}

void refuse_absolute_actions(const std::string& name, const NormStats& actions,
                             const NormStats& state, const RecipeOptions& options) {
  if (!are_absolute(actions, state, options)) return;
  refuse("unknown_statistics",
         message(name, ": the actions have the state's means, so these statistics are of absolute ",
                 "actions, and the state would count twice: leave out ", option("delta"),
                 ", or fit again"),
         options.accept);
}

void refuse_misuse(const Origin& origin, const Match& matched) {
  const RecipeOptions& options = matched.options;
  refuse_misuse(origin.name, matched.made_with, options);
  const bool is_of_a_dataset =
      matched.is_by_column && origin.format.is_by_column && !origin.format.has_groups;
  if (matched.made_with || !is_of_a_dataset || !host::changes_actions(options)) return;
  refuse("unknown_statistics",
         message(origin.name, ": nothing says that key '",
                 matched.parts.at(Role::kActions).front().key, "' was made with ",
                 option(host::pairs_of(options).empty() ? "relative" : "delta"),
                 ", and a dataset's own statistics are of absolute actions: make new ones with "
                 "`stepform stats` or `fit`"),
         options.accept);
}

Match match_to_data(const KeyedStats& stored, const Layout& layout, const RecipeOptions& options,
                    const host::Widths& widths) {
  if (stored.is_of_recipe) check_fitted_widths(stored.origin, layout, options, widths);
  Match matched = match(stored, layout, options, widths.at(Role::kState) > 0);
  refuse_misuse(stored.origin, matched);
  refuse_wider_stats(stored.origin, matched, widths);
  if (!matched.made_with && matched.parts.contains(Role::kState)) {
    const auto of = [&](Role role) { return joined(matched.parts.at(role), matched.options); };
    refuse_absolute_actions(stored.origin.name, of(Role::kActions), of(Role::kState),
                            matched.options);
  }
  return matched;
}

void check_features(const host::Record& record, const RecipeOptions& options, const Value& features,
                    std::optional<double> fps, const std::map<Role, std::string>& columns) {
  constexpr const char* kRemedy = ": fit a recipe to this data";
  const std::vector<Column> declared = declared_columns({Value::Fields{{"features", features}}});
  const host::Widths widths = host::stored_widths(record.options, record.widths);
  Layout layout{.fps = fps};
  for (const auto& [role, name] : columns) {
    if (widths.at(role) == 0) continue;
    const auto column = std::ranges::find(declared, name, &Column::name);
    if (column == declared.end()) {
      std::vector<std::string> names(declared.size());
      std::ranges::transform(declared, names.begin(), &Column::name);
      fail<DataError>("the data has no '", name, "' with a shape, only ", host::joined(names));
    }
    if (column->width() != widths.at(role)) {
      fail<DataError>("'", name, "' has width ", column->width(), ", and the recipe has ",
                      widths.at(role), kRemedy);
    }
    layout.columns(role) = {*column};
  }
  const Orders orders = conformed(layout, record.layout, options, "the data").orders;
  if (orders.empty()) return;
  const Role role = orders.begin()->first;
  fail<DataError>("the data has the ", host::name_of(role), " ",
                  host::joined(layout.labels(role, widths.at(role))),
                  ", and the recipe has them in the order ",
                  host::joined(record.layout.labels(role, widths.at(role))), kRemedy);
}

}  // namespace stepform::formats
