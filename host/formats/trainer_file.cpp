#include <algorithm>
#include <cmath>

#include "host/formats/json_values.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/formats/trainer_file.hpp"
#include "host/layout/picks.hpp"
#include "host/spelling.hpp"

namespace stepform::formats {
namespace {

using host::fail;
using host::message;
using host::option;
using Keywords = std::vector<std::string>;

void refuse_changed_state(const FileFormat& format, const RecipeOptions& options) {
  if (!host::changes_state(options)) return;
  const Delta& parts = options.state_relative;
  const char* name = !host::flagged(parts.dimensions).empty()        ? "state_delta"
                     : !parts.poses.empty() || !parts.angles.empty() ? "state_relative"
                                                                     : "state_sincos";
  fail("the ", format.name, " format is keyed by column, and ", option(name),
       " leaves the state no longer a column: use the openpi format");
}

/// `are_changed` says that the actions' keys are not of the stored values.
void check_columns(const TrainerFile& target, const Layout& layout, bool are_changed) {
  const std::string& format = target.format.name;
  if (layout.actions.empty()) {
    fail("the ", format,
         " format is keyed by column, and this recipe knows of no columns: use the openpi format, "
         "or give its statistics to `with_stats` with the data, or, for arrays, name their columns "
         "with Recipe(actions=, state=) before fitting");
  }
  if (host::is_of_groups(layout) || layout.groups_problem == host::kPickedByName) {
    fail("the ", format,
         " format is keyed by column, and this recipe reads joint groups or single dimensions: use "
         "the openpi format");
  }
  const auto both =
      std::ranges::find_first_of(layout.actions, layout.state, {}, &Column::name, &Column::name);
  if (are_changed && both != layout.actions.end()) {
    fail<DataError>(target.file, ": column '", both->name,
                    "' gives the actions and the state different values, and the ", format,
                    " format has one key for it: use the openpi format");
  }
}

/// Every policy that trains on a dataset takes its own file, and most take absolute actions.
void refuse_relative_values(const TrainerFile& target, const RecipeOptions& options,
                            const Keywords& reading) {
  if (!is_on(target.dataset.info)) return;
  const auto summing = host::summing_of(options);
  for (const auto& [name, changes_values] : {std::pair{"delta", !host::pairs_of(options).empty()},
                                             {"relative", !options.delta.is_plain()},
                                             {"prepare", is_among("prepare", reading)},
                                             {"starts", is_among("starts", reading)},
                                             {"fps", options.fps.has_value()},
                                             {"summed", summing && summing->rows > 1}}) {
    if (!changes_values) continue;
    refuse("trainer_file",
           message(target.file,
                   " is the dataset's own file, which policies such as ACT apply to the actions as "
                   "they are stored, but these statistics are made with ",
                   option(name), ": write them to another folder"),
           options.accept);
  }
}

void refuse_other_frames(const TrainerFile& target, const RecipeOptions& options, Keywords names) {
  if (options.window.hold_window > 1) names.emplace_back("hold_window");
  if (options.fps) names.emplace_back("fps");
  if (host::summing_of(options) && options.window.stride > 1) names.emplace_back("summed");
  std::string cause;
  for (const std::string& name : names) (cause += cause.empty() ? "" : " and ") += option(name);
  if (!names.empty()) target.refuse_other_values(cause, options);
}

Keywords functions_that_ran(const host::Record& record) {
  Keywords names;
  for (const char* function : {"prepare", "starts"}) {
    if (has_run(record, function)) names.emplace_back(function);
  }
  return names;
}

/// A pooled field stands for each step.
bool are_close(const Array& mine, const Array& theirs) {
  const auto first = numbers_of(mine);
  const auto second = numbers_of(theirs);
  const auto [least, most] = std::minmax({first.size(), second.size()});
  const bool have_like_steps = least == most || std::cmp_equal(least, width_of(mine));
  if (width_of(mine) != width_of(theirs) || !have_like_steps) return false;
  for (std::size_t i = 0; i < most; ++i) {
    const double a = first[i % first.size()];
    const double b = second[i % second.size()];
    if (a != b && !(std::abs(a - b) <= 1e-12 + 1e-9 * std::abs(b))) return false;
  }
  return true;
}

const Array* scaling_field(const Scaled& scaled, Role role, const std::string& name) {
  const char* prefix = scaled.options.track(role).per_timestamp ? kPerTimestampPrefix : "";
  const NormStats& stats = scaled.stats.at(role);
  return stats.contains(prefix + name) ? &stats.at(prefix + name) : nullptr;
}

bool scales_alike(const Scaled& own, const Scaled& other, Role role) {
  const TrackOptions track = own.options.track(role);
  for (const Scaling mode : host::modes_of(track)) {
    for (const std::string& name : host::scaling_fields(track, mode)) {
      const Array* mine = scaling_field(own, role, name);
      const Array* theirs = scaling_field(other, role, name);
      if (mine == nullptr || theirs == nullptr || !are_close(*mine, *theirs)) return false;
    }
  }
  return true;
}

/// Why a trainer gets other numbers than a recipe has.
std::string trainers_habit(const FileFormat& format, const Layout& layout, const RecipeOptions& own,
                           const RecipeOptions& in_file) {
  const auto has_rows = [](const Column& column) { return column.shape.size() > 1; };
  if (std::ranges::any_of(layout.actions, has_rows) || std::ranges::any_of(layout.state, has_rows))
    return "pools the rows of a matrix column";
  if (own.actions.per_timestamp)
    return "has each step's fields only for relative groups, and scales those by min and max";
  if (in_file.actions.per_timestamp)
    return "scales relative groups step by step, and the recipe lacks " + option("per_timestamp");
  if (format.has_groups && !host::changes_actions(own))
    return "counts each frame once, as only a recipe fitted with format='" + format.name + "' does";
  return "has only one key for each column";
}

}  // namespace

void TrainerFile::check(const RecipeOptions& options, const Layout& layout,
                        const Keywords& reading) const {
  refuse_changed_state(format, options);
  const bool has_relative_columns = !format.has_groups && host::changes_actions(options);
  check_columns(*this, layout, has_relative_columns || is_among("prepare", reading));
  if (!format.has_groups && options.actions.per_timestamp) {
    fail<DataError>(file, ": ", option("per_timestamp"),
                    " needs fields that LeRobot's format lacks, so LeRobot would pool the steps: "
                    "use the openpi format");
  }
  check_joints(layout, options);
  if (format.has_groups) return refuse_other_frames(*this, options, reading);
  refuse_relative_values(*this, options, reading);
}

void TrainerFile::check_recipe(const host::Record& record) const {
  Keywords reading = functions_that_ran(record);
  const Value* listed = dataset.info.find("total_frames");
  if (record.frames != 0 && listed != nullptr &&
      host::number_in(*listed) != static_cast<double>(record.frames)) {
    reading.emplace_back("episodes");
  }
  check(record.options, record.layout, reading);
}

void TrainerFile::check_keys(const host::Record& record, RecipeOptions options,
                             bool has_relative_parts) const {
  refuse_changed_state(format, options);
  check_joints(record.layout, options);
  // The keys of its columns are then of absolute actions.
  if (format.has_groups && has_relative_parts) options = host::unchunked(options);
  refuse_relative_values(*this, options, functions_that_ran(record));
}

void TrainerFile::check_joints(const Layout& layout, const RecipeOptions& options) const {
  const Layout own = declared_layout(dataset.info, dataset.modality, layout);
  const Orders orders = conformed(own, layout, options, folder, "what is saved there").orders;
  if (orders.empty()) return;
  fail<DataError>(file, ": its dataset has the joints of the ",
                  host::name_of(orders.begin()->first),
                  " in another order than these statistics: make them with that dataset first, or "
                  "write them to another folder");
}

void TrainerFile::check_scaling(const Layout& layout, const Scaled& own,
                                const Scaled& in_file) const {
  const auto is_alike = [&](const auto& role) { return scales_alike(own, in_file, role.first); };
  if (std::ranges::all_of(own.stats, is_alike)) return;
  refuse("trainer_file",
         message(file, ": the ", format.name,
                 " format cannot say all that the recipe does, so its trainer would normalize "
                 "otherwise, as it ",
                 trainers_habit(format, layout, own.options, in_file.options),
                 ": use the openpi format, or make the file with `write_stats`"),
         own.options.accept);
}

void TrainerFile::refuse_other_values(const std::string& cause,
                                      const RecipeOptions& options) const {
  refuse("trainer_file",
         message(file,
                 ": GR00T trusts this file, and trains on every frame as it is stored, but these "
                 "statistics are made with ",
                 cause, ": leave that out, or use the openpi format"),
         options.accept);
}

}  // namespace stepform::formats
