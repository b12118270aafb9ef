// A GR00T checkpoint: statistics by embodiment and joint group, and how they were used.
//
// N1.6 and later have statistics.json and processor_config.json. N1.5 has only metadata.json, since
// the rest is in the code of its data config.

#include <algorithm>
#include <locale>

#include "host/formats/checkpoint_readers.hpp"
#include "host/formats/json_values.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/layout/groups.hpp"
#include "host/layout/picks.hpp"
#include "host/spelling.hpp"

namespace stepform::formats {
namespace {

using host::fail;
using host::group_prefix;
using host::kRelativePrefix;
using host::write;
using GroupNames = std::vector<std::string>;

constexpr const char* kGr00tConfig = "processor_config.json";

/// What GR00T calls a role.
const char* modality_of(Role role) { return role == Role::kActions ? "action" : "state"; }

const Value& modalities_in(const Value& embodiment) {
  const Value* nested = embodiment.find("statistics");
  return *(nested != nullptr && is_on(*nested) ? nested : &embodiment);
}

Value as_per_timestamp(Value fields) {
  for (Value::Field& field : std::get<Value::Fields>(fields.held))
    field.name = kPerTimestampPrefix + usual_name(field.name);
  return fields;
}

Value::Fields keys_by_group(const std::string& file, const std::string& tag, const Value& top) {
  Value::Fields keys;
  for (const std::string modality : {"action", "state", "relative_action"}) {
    for (const auto& [group, fields] : fields_under(modalities_in(top.at(tag)), modality)) {
      const std::string key = host::message(modality, "/", group);
      check_has_statistics(file, host::message(tag, "/", key), fields);
      const std::optional<Array> low = host::array_in(member(fields, "min"));
      const bool is_by_step = key.starts_with(kRelativePrefix) && low && low->shape().rank() == 2;
      keys.push_back({key, is_by_step ? as_per_timestamp(fields) : fields});
    }
  }
  return keys;
}

GroupNames keys_from(const Checkpoint& found, const std::string& prefix) {
  GroupNames names = field_names(found.keys);
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(prefix); });
  return names;
}

Layout layout_of_keys(const Checkpoint& found, const std::string& file, const ColumnSpec& names) {
  Layout layout;
  for (const Role role : host::kRoles) {
    const GroupNames known = keys_from(found, group_prefix(role));
    for (const std::string& name : names.of(role).value()) {
      if (!is_among(name, known)) {
        fail<DataError>(file, ": the ", host::name_of(role), " of ", *found.embodiment,
                        " have no group '", name, "'; they have ",
                        known.empty() ? "none" : host::joined(known));
      }
      const Value& fields = std::ranges::find(found.keys, name, &Value::Field::name)->value;
      layout.columns(role).push_back({name, {width_of(usual_statistics_in(fields))}});
    }
  }
  return host::layout_of_groups(layout.actions, layout.state);
}

/// One for each of the model's dimensions, of which sines and cosines make two for an angle.
Value flags_of_groups(const Layout& layout, Role role, const GroupNames& names,
                      const GroupNames& doubled = {}) {
  std::vector<bool> flags;
  for (const auto& [group, span] : layout.group_spans(role)) {
    const bool is_doubled = is_among(group.name, doubled);
    flags.insert(flags.end(), span.size() * (is_doubled ? 2 : 1),
                 !is_doubled && is_among(group.name, names));
  }
  return is_among(true, flags) ? write(flags) : Value{};
}

/// The relative groups' statistics say which deltas there could be, and the horizon.
void ask_for_chunk(Checkpoint& found, const Value& given) {
  GroupNames relative;
  std::optional<std::int64_t> horizon;
  for (const auto& [key, fields] : found.keys) {
    if (!key.starts_with(kRelativePrefix)) continue;
    relative.push_back(key.substr(std::string_view(kRelativePrefix).size()));
    const std::int64_t steps = steps_of(statistics_in(fields));
    if (steps > 0) horizon = std::min(steps, horizon.value_or(steps));
  }
  if (!relative.empty() && given.find("relative") == nullptr) {
    found.unsaid.push_back(
        {"delta", "the groups that are relative, if any; " + host::joined(relative) + " could be"});
  }
  if (horizon) return set_field(found.usual, "horizon", {*horizon});
  found.unsaid.push_back({"horizon", "the steps of a chunk"});
}

/// With no config. An audit needs no order of the groups, and takes the file's.
void ask_for_config(Checkpoint& found, const std::string& file, const Value& given) {
  found.unsaid = {{"mode", kModeHint}, {"clip", "1 with GR00T's clip_outliers, else inf"}};
  ColumnSpec names;
  for (const Role role : host::kRoles) {
    const char* name = host::name_of(role);
    const GroupNames keys = keys_from(found, group_prefix(role));
    host::read_field(given, name, names.of(role));
    if (!names.of(role) && keys.size() > 1) {
      found.unsaid.push_back(
          {name, "the groups in the model's order; here " + host::setting(name, write(keys))});
    }
    if (!names.of(role)) names.of(role) = keys;
    set_field(found.usual, name, write(names.of(role)));
  }
  ask_for_chunk(found, given);
  found.layout = layout_of_keys(found, file, names);
}

void read_n15(Checkpoint& found, const std::string& file, const Value& modalities,
              const Value& given) {
  found.said = {{"convention", text("gr00t_n15")}};
  set_fields(found.usual, {{"edge", text("repeat")},
                           {"pad_to", {std::int64_t{32}}},
                           {"state_pad_to", {std::int64_t{64}}}});
  for (const Role role : host::kRoles) {
    GroupNames discrete;
    for (const auto& [group, span] : found.layout.group_spans(role)) {
      const Value& kind = member(member(modalities, modality_of(role)), group.name);
      if (kind.find("continuous") && !is_on(kind.at("continuous"))) discrete.push_back(group.name);
      if (given.find("mode") == nullptr || !is_on(member(kind, "rotation_type"))) continue;
      refuse("rotation",
             host::message(file, ": group '", group.column,
                           "' is a rotation, and stepform does not reproduce the target_rotations "
                           "that its data config may have"),
             names_under(given, "accept"));
    }
    set_field(found.usual, role == Role::kActions ? "binary" : "state_binary",
              flags_of_groups(found.layout, role, discrete));
  }
  std::erase_if(found.unsaid, [](const Unsaid& option) { return option.name == "clip"; });
  found.unsaid.push_back(
      {"state_sincos", "the groups in the data config's StateActionSinCosTransform, if any"});
}

/// The chunk whose steps lie at these distances from its frame.
Value::Fields chunk_with_steps(const std::vector<std::int64_t>& steps) {
  const auto is_far = [](std::int64_t step) { return step < INT32_MIN || step > INT32_MAX; };
  bool is_even = !steps.empty() && std::ranges::none_of(steps, is_far);
  const std::int64_t stride = is_even && steps.size() > 1 ? steps[1] - steps[0] : 1;
  for (std::size_t i = 1; is_even && i < steps.size(); ++i)
    is_even = stride > 0 && steps[i] - steps[i - 1] == stride;
  if (!is_even) fail("a chunk's steps must be evenly spaced, unlike ", to_string(write(steps)));
  return {{"horizon", {std::int64_t{std::ssize(steps)}}},
          {"first_step", {steps.front()}},
          {"stride", {stride}}};
}

/// An enumeration is saved by its name, and people write its value.
std::string enumerated(const Value& config, const char* name, const GroupNames& known,
                       const std::string& where) {
  const auto written = required<std::string>(config, name);
  std::string word = written;
  std::ranges::replace(word, '+', '_');
  for (char& letter : word) letter = std::toupper(letter, std::locale::classic());
  if (is_among(word, known)) return word;
  std::string choices;
  for (const std::string& choice : known) (choices += choices.empty() ? "" : " or ") += choice;
  fail<DataError>(where, " has ", name, " ", written, ", not ", choices);
}

Rotation end_effector_form(const Value& config, const std::string& where) {
  GroupNames names;
  names.reserve(host::kEndEffectorForms.size());
  for (const auto& [form, name] : host::kEndEffectorForms) names.emplace_back(name);
  const std::string word = enumerated(config, "format", names, where);
  return host::kEndEffectorForms.at(std::ranges::find(names, word) - names.begin()).first;
}

/// The state group that an action group is relative to.
Span base_of(const Layout& layout, const Group& group, const Value& config,
             const std::string& where) {
  const bool has_key = is_on(member(config, "state_key"));
  const std::string name = has_key ? required<std::string>(config, "state_key") : group.name;
  for (const auto& [state, span] : layout.group_spans(Role::kState)) {
    if (state.name == name && span.size() == group.end - group.start) return span;
  }
  fail<DataError>(where, " is relative, but the state has no such group of its width");
}

Value::Fields relative_options(const std::string& file, const Layout& layout,
                               const Value::List& configs, std::int64_t last_state) {
  if (!configs.empty() && configs.size() < layout.actions.size())
    fail("it lacks 'action_configs of ", layout.actions[configs.size()].name, "'");
  const auto groups = layout.group_spans(Role::kActions);
  RecipeOptions options;
  Delta& delta = options.delta;
  for (std::size_t i = 0; i < std::min(groups.size(), configs.size()); ++i) {
    const auto& [group, span] = groups[i];
    const std::string where = host::message(file, ": group '", group.name, "'");
    if (enumerated(configs[i], "rep", {"RELATIVE", "ABSOLUTE", "DELTA"}, where) != "RELATIVE")
      continue;
    const Span state = base_of(layout, group, configs[i], where);
    if (last_state != 0)
      fail<DataError>(where, " is relative to the state at ", last_state, ", and not at 0");
    options.actions.per_timestamp = true;
    if (enumerated(configs[i], "type", {"NON_EEF", "EEF"}, where) == "EEF") {
      const Rotation form = end_effector_form(configs[i], where);
      delta.poses.push_back({.at = span.start, .rotation = form, .state_at = state.start});
      continue;
    }
    delta.dimensions.resize(layout.width(Role::kActions));
    delta.state_index.resize(delta.dimensions.size());
    for (std::int64_t d = 0; d < span.size(); ++d) {
      delta.dimensions[span.start + d] = true;
      delta.state_index[span.start + d] = state.start + d;
    }
  }
  Value::Fields said;
  for (const char* name : {"delta", "state_index", "relative", "per_timestamp"})
    said.push_back({name, host::option_value(options, name)});
  return said;
}

/// Relative statistics that pool the steps stand for each of them.
void repeat_relative_keys(Checkpoint& found, std::int64_t horizon) {
  for (auto& [key, fields] : found.keys) {
    NormStats stats = usual_statistics_in(fields);
    if (!key.starts_with(kRelativePrefix) || steps_of(stats) > 0) continue;
    for (auto& [name, field] : stats) field = at_each_step(field, horizon);
    fields = as_per_timestamp(value_of(stats));
  }
}

/// A setting that the file lacks has GR00T's default. GR00T never reads `use_mean_std`.
Value::Fields scaling_options(const Layout& layout, const Value& settings, const Value& action,
                              const Value& state) {
  const bool has_sines = is_on(member(settings, "apply_sincos_state_encoding"));
  const GroupNames sines = has_sines ? names_under(state, "sin_cos_embedding_keys") : GroupNames{};
  std::vector<std::array<std::int64_t, 2>> sincos;
  for (const auto& [group, span] : layout.group_spans(Role::kState)) {
    if (is_among(group.name, sines)) sincos.push_back({span.start, span.size()});
  }
  const bool clips = !settings.find("clip_outliers") || is_on(settings.at("clip_outliers"));
  constexpr const char* kByMoments = "mean_std_embedding_keys";
  return {{"mode", text(is_on(member(settings, "use_percentiles")) ? "quantile" : "min_max")},
          {"clip", clips ? Value{1.0} : Value{}},
          {"mean_std_on", flags_of_groups(layout, Role::kActions, names_under(action, kByMoments))},
          {"state_mean_std_on",
           flags_of_groups(layout, Role::kState, names_under(state, kByMoments), sines)},
          {"state_sincos", write(sincos)}};
}

void read_config(Checkpoint& found, const Folder& folder, const Value& settings) {
  const Value& modalities = settings.at("modality_configs").at(*found.embodiment);
  const Value& action = modalities.at("action");
  const Value& state = modalities.at("state");
  const std::string config = folder.file(kGr00tConfig);
  if (is_on(member(settings, "exclude_state")) || is_on(member(state, "exclude_state")))
    fail<DataError>(config, ": exclude_state changes the state in a way that stepform does not");
  ColumnSpec names;
  for (const Role role : host::kRoles) {
    names.of(role) = required<GroupNames>(modalities.at(modality_of(role)), "modality_keys");
    for (std::string& name : *names.of(role)) name.insert(0, group_prefix(role));
    set_field(found.said, host::name_of(role), write(names.of(role)));
  }
  found.layout = layout_of_keys(found, folder.file(found.file), names);

  const auto steps = required<std::vector<std::int64_t>>(action, "delta_indices");
  const auto history = required<std::vector<std::int64_t>>(state, "delta_indices");
  if (history.empty()) fail("the state's delta_indices must not be empty");
  const bool is_present = history.size() == 1 && history.front() == 0;
  set_fields(found.said, chunk_with_steps(steps));
  set_field(found.said, "state_steps", is_present ? Value{} : write(history));
  set_fields(found.said, scaling_options(found.layout, settings, action, state));
  if (is_on(member(settings, "use_relative_action"))) {
    const Value::List& configs = items_under(action, "action_configs");
    set_fields(found.said, relative_options(config, found.layout, configs, history.back()));
  }
  set_fields(found.usual, {{"pad_to", member(settings, "max_action_dim")},
                           {"state_pad_to", member(settings, "max_state_dim")}});
  repeat_relative_keys(found, std::ssize(steps));
}

}  // namespace

bool is_gr00t_checkpoint(const Value& top) {
  const auto has_fields = [](const Value::Field& group) {
    return group.value.as<Value::Fields>() != nullptr;
  };
  const auto is_embodiment = [&](const Value::Field& entry) {
    const auto* groups = member(modalities_in(entry.value), "action").as<Value::Fields>();
    return groups != nullptr && std::ranges::all_of(*groups, has_fields);
  };
  const auto* entries = top.as<Value::Fields>();
  return entries != nullptr && !entries->empty() && std::ranges::all_of(*entries, is_embodiment);
}

Checkpoint read_gr00t_checkpoint(const Folder& folder, const std::string& name, const Value& top,
                                 const Request& request) {
  const std::string file = folder.file(name);
  const std::string tag =
      chosen(file, field_names(*top.as<Value::Fields>()), "embodiment", request.embodiment);
  Checkpoint found{.file = name,
                   .format = "gr00t",
                   .keys = keys_by_group(file, tag, top),
                   .said = {{"convention", text("gr00t")}},
                   .usual = {{"edge", text("drop")}},
                   .embodiment = tag};
  const bool is_n15 = top.at(tag).find("statistics") != nullptr;
  const Value config = is_n15 ? Value{} : folder.json(kGr00tConfig);
  const Value& settings = config.is_null() ? config : config.at("processor_kwargs");
  if (member(settings, "modality_configs").find(tag) != nullptr) {
    read_config(found, folder, settings);
  } else {
    ask_for_config(found, file, request.given);
  }
  if (is_n15) read_n15(found, file, member(top.at(tag), "modalities"), request.given);
  return found;
}

}  // namespace stepform::formats
