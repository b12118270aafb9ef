// A LeRobot checkpoint: its two processors with their statistics, or an older one's buffers.

#include <algorithm>

#include "host/formats/checkpoint_readers.hpp"
#include "host/formats/json_values.hpp"
#include "host/formats/lerobot_scaling.hpp"
#include "host/formats/lerobot_steps.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/layout/joints.hpp"

namespace stepform::formats {
namespace {

using host::fail;
using host::message;
using host::write;

struct Policy {
  /// Those of both processors that do something, by name.
  Value steps;
  LerobotScaling forward;
  LerobotScaling back;
  /// An older policy has only modules with buffers.
  bool has_processors = true;

  bool has(const char* step) const { return steps.find(step) != nullptr; }
  const Value& config(const char* step) const { return member(member(steps, step), "config"); }
};

Policy read_policy(const Folder& folder) {
  const Value pre = folder.json(kPreprocessorFile);
  const Value post = folder.json(kPostprocessorFile);
  if (pre.is_null() != post.is_null()) {
    fail<DataError>(folder.path, ": there is no ",
                    pre.is_null() ? kPreprocessorFile : kPostprocessorFile,
                    "; a policy needs both processors");
  }
  if (pre.is_null()) {
    return {{Value::Fields{}},
            LerobotScaling::of_buffers(folder, "normalize_"),
            LerobotScaling::of_buffers(folder, "unnormalize_"),
            false};
  }
  Value::Fields both = active_steps(Processor::kPre, pre, folder.file(kPreprocessorFile));
  set_fields(both, active_steps(Processor::kPost, post, folder.file(kPostprocessorFile)));
  const Value steps{std::move(both)};
  const char* normalizer = steps.find(kNormalizeStep) ? kNormalizeStep : kMaskedNormalizeStep;
  return {steps, LerobotScaling::of_step(folder, kPreprocessorFile, member(steps, normalizer)),
          LerobotScaling::of_step(folder, kPostprocessorFile, member(steps, kUnnormalizeStep))};
}

std::string field_text(const NormStats& stats, const std::string& name) {
  if (!stats.contains(name)) return "None";
  const auto numbers = numbers_of(stats.at(name));
  return to_string(write(std::vector(numbers.begin(), numbers.end())));
}

/// Why the postprocessor does not undo the preprocessor. Empty if it does.
std::string disagreement(const Policy& policy) {
  if (policy.has(kRelativeStep) != policy.has(kAbsoluteStep))
    return message("only '", policy.has(kRelativeStep) ? kRelativeStep : kAbsoluteStep,
                   "' is enabled");
  const std::string mode = policy.forward.mode(kLerobotAction);
  if (const std::string other = policy.back.mode(kLerobotAction); other != mode)
    return message("the actions have mode ", mode, " in one and ", other, " in the other");
  if (mode == kIdentityMode) return "";

  const TrackOptions track = track_in_mode(mode).value();
  const auto names = host::scaling_fields(track);
  const NormStats mine = statistics_in(policy.forward.fields(kLerobotAction));
  const NormStats theirs = statistics_in(policy.back.fields(kLerobotAction));
  for (const std::string& name : names) {
    if (!mine.contains(name)) fail("it lacks '", kLerobotAction, ".", name, "'");
    if (theirs.contains(name) && have_same_numbers(mine.at(name), theirs.at(name))) continue;
    return message("the actions' ", name, " is ", field_text(mine, name), " in one and ",
                   field_text(theirs, name), " in the other");
  }
  // Going back, eps is only the width of a range that has none.
  const bool has_empty_range =
      track.mode != Scaling::kMeanStd &&
      !std::ranges::equal(numbers_of(mine.at(names[0])), numbers_of(mine.at(names[1])),
                          std::not_equal_to{});
  if (!has_empty_range || policy.forward.eps() == policy.back.eps()) return "";
  return message("eps is ", to_string(Value{policy.forward.eps()}), " in one and ",
                 to_string(Value{policy.back.eps()}), " in the other");
}

/// What the data calls a key of the policy's. Unset if the data's column of that name goes
/// elsewhere.
std::optional<std::string> column_renamed_to(const Policy& policy, const std::string& key) {
  const Value::Fields& renames = fields_under(policy.config(kRenameStep), "rename_map");
  std::optional<std::string> column;
  for (const auto& [source, target] : renames) {
    if (target.as<std::string>() == nullptr || *target.as<std::string>() != key) continue;
    if (column) fail("rename_map gives the name '", key, "' to ", *column, " and ", source);
    column = source;
  }
  return column || has_field(renames, key) ? column : key;
}

Value::Fields keys_by_column(const Policy& policy) {
  Value::Fields keys;
  Value::Fields renamed;
  for (const auto& [key, fields] : policy.forward.keys()) {
    const std::optional<std::string> column = column_renamed_to(policy, key);
    if (column) (column == key ? keys : renamed).push_back({*column, fields});
  }
  set_fields(keys, renamed);
  return keys;
}

Layout policy_layout(const Policy& policy) {
  Column action{column_renamed_to(policy, kLerobotAction).value_or(kLerobotAction),
                policy.forward.shape(kLerobotAction)};
  if (action.shape.empty()) action.shape = policy.back.shape(kLerobotAction);
  if (action.shape.empty())
    fail<DataError>(policy.forward.file(), ": no normalizer here says how wide the actions are");
  const auto joints = names_under(policy.config(kRelativeStep), "action_names");
  if (action.shape.size() == 1 && action.shape[0] == std::ssize(joints))
    action.dimension_names = joints;
  Layout layout{.actions = {action}};
  const std::optional<std::string> state = column_renamed_to(policy, kLerobotState);
  if (state && policy.forward.declares(kLerobotState))
    layout.state = {{*state, policy.forward.shape(kLerobotState)}};
  return layout;
}

/// A joint stays absolute if its name contains one of `exclude_joints`, in any case.
std::vector<bool> relative_joints(const Value& config, std::int64_t width) {
  const auto names = names_under(config, "action_names");
  std::vector<bool> flags(width, true);
  for (const std::string& word : names_under(config, "exclude_joints")) {
    for (std::int64_t d = 0; !word.empty() && d < std::min(width, std::ssize(names)); ++d) {
      if (host::case_folded(names[d]).find(host::case_folded(word)) != std::string::npos)
        flags[d] = false;
    }
  }
  return flags;
}

Value::Fields normalizer_options(const Policy& policy, const Layout& layout) {
  const char* state_key = layout.state.empty() ? kLerobotAction : kLerobotState;
  const TrackOptions actions = track_in_mode(policy.forward.mode(kLerobotAction)).value();
  const TrackOptions state = track_in_mode(policy.forward.mode(state_key)).value();
  // The older modules add eps to every range, as openpi does.
  const bool is_usual_eps = policy.has_processors && policy.forward.eps() == kLerobotEps;
  Value::Fields said{
      {"convention", text(policy.has_processors ? "lerobot" : "openpi")},
      {"mode", write(actions.mode)},
      {"quantiles", write(actions.quantiles)},
      {"state_mode", state.mode == actions.mode ? Value{} : write(state.mode)},
      {"state_quantiles", state.quantiles == actions.quantiles ? Value{} : write(state.quantiles)},
      {"eps", is_usual_eps ? Value{} : Value{policy.forward.eps()}}};
  if (policy.has(kMaskedNormalizeStep)) {
    said.push_back({"mask", mask_in(policy.forward.fields(kLerobotAction))});
    said.push_back({"state_mask", mask_in(policy.forward.fields(kLerobotState))});
  }
  return said;
}

/// A recipe cuts only padding, maps no gripper to two commands, and clips only what it scales.
Value::Fields fixed_options(const Policy& policy, std::int64_t width) {
  Value::Fields fixed{{"action_dim", {width}}, {"binarize_gripper", {false}}};
  if (policy.forward.mode(kLerobotAction) == kIdentityMode) fixed.push_back({"clip", {}});
  if (policy.forward.mode(kLerobotState) == kIdentityMode) fixed.push_back({"state_clip", {}});
  return fixed;
}

/// What to ask for where a key has a mode but no statistics, as in a base model.
std::vector<Unsaid> unsaid_modes(const LerobotScaling& forward, const Layout& layout,
                                 const Request& request) {
  std::vector<Unsaid> unsaid;
  for (const Role role : host::kRoles) {
    const char* key = role == Role::kActions ? kLerobotAction : kLerobotState;
    if (layout.columns(role).empty() || forward.declared_mode(key) == forward.mode(key)) continue;
    if (!forward.datasets().empty() && !request.embodiment)
      return {{"embodiment", "whose statistics to use: " + host::joined(forward.datasets())}};
    unsaid.push_back(
        {role == Role::kActions ? "mode" : "state_mode",
         message("'", key, "' has mode ", forward.declared_mode(key),
                 " but no statistics; identity leaves it unchanged, as LeRobot does")});
  }
  return unsaid;
}

void add_chunk_options(const Policy& policy, const Value& config, Checkpoint& found) {
  const Value::Fields frames = frames_of_policy(config);
  set_fields(found.said, frames);
  if (frames.empty()) {
    found.unsaid.push_back({"horizon", message("a chunk's steps, which ", kLerobotConfig,
                                               " does not say for this policy")});
  }
  set_field(found.said, "delta", {});
  if (!policy.has(kRelativeStep)) return;
  if (is_on(member({frames}, "state_steps"))) {
    fail<DataError>(policy.forward.file(), ": with a history of states, '", kRelativeStep,
                    "' subtracts the oldest, and stepform the newest");
  }
  const std::int64_t width = found.layout.width(Role::kActions);
  set_field(found.said, "delta", write(relative_joints(policy.config(kRelativeStep), width)));
  found.usual = {{"edge", text("drop")}};  // As LeRobot counts relative chunks.
}

}  // namespace

bool is_lerobot_checkpoint(const std::string& name, const Value& top) {
  if (name == kLerobotConfig) return !member(top, "normalization_mapping").is_null();
  return name == kPreprocessorFile || name == kPostprocessorFile;
}

Checkpoint read_lerobot_checkpoint(const Folder& folder, const Request& request) {
  Policy policy = read_policy(folder);
  const Value config = folder.json(kLerobotConfig);
  Checkpoint found{policy.has_processors ? kPreprocessorFile : kLerobotConfig, "lerobot"};
  if (const auto datasets = policy.forward.datasets(); !datasets.empty() && request.embodiment)
    found.embodiment = chosen(policy.forward.file(), datasets, "dataset", request.embodiment);
  for (LerobotScaling* scaling : {&policy.forward, &policy.back}) {
    // That step pads before the policy scales, and the statistics too.
    if (policy.has(kEarlyPaddingStep)) scaling->cut_padding(config);
    if (found.embodiment) scaling->choose_dataset(*found.embodiment);
  }
  if (const std::string problem = disagreement(policy); !problem.empty())
    fail<DataError>(folder.path, ": its postprocessor does not undo its preprocessor: ", problem);

  found.keys = keys_by_column(policy);
  found.layout = policy_layout(policy);
  found.unsaid = unsaid_modes(policy.forward, found.layout, request);
  found.said = normalizer_options(policy, found.layout);
  for (const Role role : host::kRoles)
    set_field(found.said, host::name_of(role), write(found.layout.names().of(role)));
  const Value::Fields fixed = fixed_options(policy, found.layout.width(Role::kActions));
  set_fields(found.said, options_of_steps(*policy.steps.as<Value::Fields>(), fixed, folder.path));
  add_chunk_options(policy, config, found);
  return found;
}

}  // namespace stepform::formats
