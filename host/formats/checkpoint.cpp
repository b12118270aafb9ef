#include "host/formats/checkpoint_readers.hpp"
#include "host/formats/json_values.hpp"
#include "host/formats/misuse.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/spelling.hpp"

namespace stepform::formats {
namespace {

using host::fail;
using host::option;

/// What the files state outranks what the user gives, and that what is usual.
RecipeOptions options_with(const Checkpoint& found, const Value::Fields& given) {
  Value::Fields options = found.usual;
  set_fields(options, given);
  set_fields(options, found.said);
  return RecipeOptions::from_value({std::move(options)});
}

host::Record checkpoint_record(const Checkpoint& found, RecipeOptions options) {
  host::Widths widths{{Role::kState, 0}};
  const Layout& layout = found.layout;
  if (layout.actions.empty()) {
    const Value keys{found.keys};
    for (const auto& [role, key] : found.role_keys)
      widths[role] = width_of(usual_statistics_in(keys.at(key)));
    widths = host::model_widths(options, widths[Role::kActions] - host::added_width(options),
                                widths[Role::kState]);
    options.actions.columns.reset();
  } else {
    const RecipeOptions chunk = with_flags(layout, host::chunk_of(options));
    widths = host::model_widths(chunk, layout.width(Role::kActions), layout.width(Role::kState));
    options = host::with_chunk(options, chunk);
    options.actions.columns = layout.names().actions;
    options.state.columns = layout.names().state;
  }
  return {.options = std::move(options),
          .layout = layout,
          .widths = widths,
          .functions = {{"prepare", ""}, {"starts", ""}},
          .format = found.format,
          .embodiment = file_format(found.format).embodiment ? found.embodiment : std::nullopt,
          .is_of_frames = true};
}

/// A checkpoint that is keyed by role never says which actions are deltas: the user does.
void check_given_deltas(const Checkpoint& found, const Folder& folder,
                        const RecipeOptions& options) {
  if (!found.role_keys.contains(Role::kActions) || !found.role_keys.contains(Role::kState)) return;
  const Value keys{found.keys};
  const auto of = [&](Role role) { return usual_statistics_in(keys.at(found.role_keys.at(role))); };
  refuse_absolute_actions(folder.file(found.file), of(Role::kActions), of(Role::kState), options);
}

/// With its record, if the user gives all that it leaves unsaid.
Checkpoint completed(Checkpoint found, const Folder& folder, const Value& given, bool to_use) {
  std::string missing;
  for (const auto& [name, hint] : found.unsaid) {
    if (given.find(name) == nullptr)
      missing += host::message(missing.empty() ? "" : "; ", option(name), " (", hint, ")");
  }
  if (!missing.empty() && to_use) {
    fail<DataError>(folder.file(found.file),
                    ": there is no recipe here, and nothing says how the policy used these "
                    "statistics: give ",
                    missing, ". ", option("for", "policy"),
                    " sets those that a trainer's preset has");
  }
  const RecipeOptions options = options_with(found, *given.as<Value::Fields>());
  const bool lacks_state = !found.role_keys.empty() && !found.role_keys.contains(Role::kState);
  if (lacks_state && (!options.delta_names.empty() || host::needs_state(options))) {
    // The data's state is subtracted, and is not normalized.
    set_fields(found.said, {{"state", member(given, "state")}, {"state_mode", text("identity")}});
  } else if (missing.empty()) {
    found.record = checkpoint_record(found, options);
    if (to_use) check_given_deltas(found, folder, options);
  }
  return found;
}

Checkpoint read_of_kind(const std::string& kind, const Folder& folder, const std::string& name,
                        const Value& top, const Request& request) {
  if (kind == "lerobot") return read_lerobot_checkpoint(folder, request);
  if (kind == "flat") return read_flat_file(folder, name, top);
  if (kind == "openvla") return read_openvla_checkpoint(folder, name, top, request);
  return read_gr00t_checkpoint(folder, name, top, request);
}

}  // namespace

std::optional<std::string> checkpoint_kind(const std::string& name, const Value& top) {
  if (is_lerobot_checkpoint(name, top)) return "lerobot";
  if (is_flat_file(top)) return "flat";
  if (is_openvla_checkpoint(top)) return "openvla";
  if (is_gr00t_checkpoint(top)) return "gr00t";
  return std::nullopt;
}

std::optional<Checkpoint> read_checkpoint(const Folder& folder, const std::string& name,
                                          const Value& top, const Request& request, bool to_use) {
  const std::optional<std::string> kind = checkpoint_kind(name, top);
  if (!kind) return std::nullopt;
  Checkpoint found;
  try {
    found = read_of_kind(*kind, folder, name, top, request);
    options_with(found, {});  // A bad value here is the file's, and not the user's.
  } catch (const ArgumentError& error) {
    fail<DataError>(folder.file(name), ": this checkpoint cannot be read: ", error.what());
  }
  if (request.embodiment && !found.embodiment) refuse_choice(folder.file(name));
  return completed(std::move(found), folder, request.given, to_use);
}

Checkpoint read_openpi_checkpoint(const Folder& folder, const std::string& name, const Value& keys,
                                  const Value& given) {
  Checkpoint found{.file = name,
                   .unsaid = {{"mode", "mean_std for pi0, and else quantile"},
                              {"horizon", "the model's action_horizon"},
                              {"delta", "the mask of the config's DeltaActions, if any"}}};
  for (const Role role : host::kRoles) {
    const Value* fields = keys.find(host::name_of(role));
    if (fields == nullptr) continue;
    found.role_keys[role] = host::name_of(role);
    found.keys.push_back({host::name_of(role), *fields});
  }
  if (steps_of(statistics_in(keys.at("actions"))) > 0)
    found.unsaid.push_back({"per_timestamp", "whether each step has its own fields"});
  if (keys.find("state") == nullptr && keys.find("observation.state") == nullptr)
    found.usual = {{"state", {Value::List{}}}};
  return completed(std::move(found), folder, given, true);
}

std::string chosen(const std::string& file, const std::vector<std::string>& names,
                   const std::string& kind, const std::optional<std::string>& embodiment) {
  if (!embodiment && names.size() == 1) return names.front();
  if (embodiment && is_among(*embodiment, names)) return *embodiment;
  const std::string problem =
      embodiment ? "no " + kind + " '" + *embodiment + "'" : "several " + kind + "s";
  fail<DataError>(file, " has ", problem, ": choose with ", option("embodiment"), " among ",
                  host::joined(names));
}

void refuse_choice(const std::string& file) {
  fail<DataError>(file, " has nothing for ", option("embodiment"), " to choose among");
}

void check_has_statistics(const std::string& file, const std::string& key, const Value& fields) {
  if (!usual_statistics_in(fields).empty()) return;
  fail<DataError>(file, ": key '", key, "': it has no mean, std or the like, as rows of numbers");
}

Value mask_in(const Value& fields) {
  const Value& mask = member(fields, "mask");
  if (mask.is_null()) return {};
  const std::optional<Array> numbers = host::array_in(mask);
  if (!numbers) host::wrong_type("mask", "hold only numbers", mask);
  Value::List flags;
  for (const double number : numbers_of(*numbers)) flags.push_back({number != 0});
  return {std::move(flags)};
}

}  // namespace stepform::formats
