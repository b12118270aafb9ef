// The tables are of LeRobot 0.7.1.

#include <array>
#include <cmath>
#include <map>

#include "host/formats/json_values.hpp"
#include "host/formats/lerobot_steps.hpp"
#include "host/recipe/checksum.hpp"

namespace stepform::formats {
namespace {

using host::fail;

/// An option that a step sets: to the value under `key` in its config, or else to `constant`.
struct StepOption {
  std::string_view name;
  const char* key;
  std::int64_t constant = 0;
};

struct KnownStep {
  std::string_view name;
  std::vector<StepOption> options;
};

/// The steps that a recipe stands for, in their order.
const std::vector<KnownStep>& steps_in(Processor processor) {
  static const std::vector<KnownStep> pre{
      {kRenameStep, {}},
      {kEarlyPaddingStep, {{"state_pad_to", "max_state_dim"}}},
      {"evo1_pad_action_processor", {{"pad_to", "max_action_dim"}}},
      {kRelativeStep, {}},
      {kNormalizeStep, {}},
      {kMaskedNormalizeStep, {}},
      {"dm05_clip_normalized_processor", {{"clip", "clip_action"}, {"state_clip", "clip_state"}}},
      {"longwam_observations", {{"state_clip", nullptr, 5}}},
      {"longwam_action_clamp", {{"clip", nullptr, 5}}},
      {"molmoact2_clamp_normalized", {{"clip", nullptr, 1}, {"state_clip", nullptr, 1}}},
      {"molmoact2_pack_inputs", {{"pad_to", "max_action_dim"}, {"state_pad_to", nullptr, 1}}},
      {"wall_oss_05_clamp_normalized", {{"clip", nullptr, 1}, {"state_clip", nullptr, 1}}},
      {"wall_oss_05_pad_state", {{"state_pad_to", "max_state_dim"}}},
      {"wall_oss_05_pad_action", {{"pad_to", "max_action_dim"}}},
      {"lawam_prepare_batch", {{"pad_to", "action_dim"}, {"state_pad_to", "state_dim"}}},
      {"lingbot_vla_v2_slot_mapping",
       {{"slots", "action_spans"},
        {"state_slots", "state_spans"},
        {"pad_to", "max_action_dim"},
        {"state_pad_to", "max_state_dim"}}},
  };
  static const std::vector<KnownStep> post{
      {"lingbot_vla_v2_inverse_slot_mapping", {{"slots", "action_spans"}}},
      {"lawam_clip_actions", {{"clip_output", nullptr, 1}}},
      {"molmoact2_clamp_action", {{"clip_output", nullptr, 1}}},
      {"vla_jepa_clip_actions", {{"clip_output", nullptr, 1}}},
      {"wall_oss_05_crop_action", {{"action_dim", "action_dim"}}},
      {kUnnormalizeStep, {}},
      {kAbsoluteStep, {}},
      {"evo1_action_processor",
       {{"action_dim", "action_dim"}, {"binarize_gripper", "binarize_gripper"}}},
  };
  return processor == Processor::kPre ? pre : post;
}

using NamePair = std::pair<std::string_view, std::string_view>;

/// Steps that do nothing while this key of their config is off.
constexpr std::array kSwitches{
    NamePair{kRenameStep, "rename_map"},
    NamePair{kRelativeStep, "enabled"},
    NamePair{kAbsoluteStep, "enabled"},
    NamePair{"molmoact2_state_frame_transform", "joint_signs"},
    NamePair{"molmoact2_action_frame_transform", "joint_signs"},
    NamePair{"longwam_action_toggle", "dimensions"},
};

/// Steps that are another, as an older release or one policy calls it.
constexpr std::array kOtherStepNames{
    NamePair{"delta_actions_processor", kRelativeStep},
    NamePair{"molmoact2_masked_unnormalizer", kUnnormalizeStep},
};

// clang-format off
/// Steps that change neither the state nor the actions. Some read them, to make tokens.
constexpr std::array kHarmlessSteps{
    "action_tokenizer_processor", "add_teleop_action_as_complementary_data",
    "add_teleop_action_as_info", "cosmos3_idle_frame_processor", "cosmos3_prompt_processor",
    "cosmos3_tokenizer_processor", "cosmos3_video_canvas_processor", "device_processor",
    "dm05_state_bins_processor", "dm05_task_processor", "dm05_tokenizer_processor",
    "eo1_conversation_template_processor", "eo1_qwen_processor", "fineart_vla_text_tokenizer",
    "flux3_camera_resize", "g05_action_operation_mask", "g05_image_transform", "g05_tokenizer",
    "gripper_penalty_processor", "groot_n1_7_vlm_encode_v1", "image_augmentation_processor",
    "image_crop_resize_processor", "lawam_qwen_inputs", "lawam_resize_images",
    "lerobot.processor.pipeline.IdentityProcessorStep", "lingbot_vla_v2_chat_template",
    "lingbot_vla_v2_image", "longwam_prompt", "multi_task_dit_task_tokenizer",
    "nat_vla_tokenizer_processor", "numpy2torch_action_processor",
    "pi05_prepare_state_tokenizer_processor_step",
    "pi0_fast_prepare_state_tokenizer_processor_step", "pi0_new_line_processor",
    "praxis_tile_views_processor", "praxis_tokenizer_processor",
    "render_runtime_messages_processor", "render_training_messages_processor",
    "reward_classifier_processor", "robometer_encoder", "smolvla_new_line_processor",
    "time_limit_processor", "to_batch_processor", "to_batch_processor_action",
    "to_batch_processor_complementary_data", "to_batch_processor_observation",
    "tokenizer_processor", "topreward_encoder", "torch2numpy_action_processor",
    "vla_jepa_image_prep", "wall_oss_05_task_passthrough", "wall_oss_05_tokenizer", "wall_x_prompt",
    "wall_x_task_processor", "wall_x_tokenizer", "xvla_add_domain_id", "xvla_image_scale",
    "xvla_image_to_float", "xvla_imagenet_normalize"};

/// Policies whose chunks start at the frame, by the key of config.json that counts their steps.
constexpr std::array kWithChunkSize{
    "act", "cosmos3_edge", "cosmos3_nano", "dm05", "eo1", "evo1", "fineart_vla", "lingbot_vla_v2",
    "molmoact2", "nat_vla", "pi0", "pi05", "pi0_fast", "pi0fast", "smolvla", "vla_jepa",
    "wall_oss_05", "wall_x", "xvla"};
constexpr std::array kWithActionHorizon{"fastwam", "lawam", "longwam"};
// clang-format on

/// Policies whose chunks start with their history.
constexpr std::array kLookingBack{"diffusion", "multi_task_dit", "vqbet"};
constexpr const char* kLookingAhead = "tdmpc";

std::string step_name(const Value& step) {
  const char* key = is_on(member(step, "registry_name")) ? "registry_name" : "class";
  const auto name = required<std::string>(step, key);
  const auto other = std::ranges::find(kOtherStepNames, name, &NamePair::first);
  return other == kOtherStepNames.end() ? name : std::string(other->second);
}

bool does_something(const std::string& name, const Value& config) {
  const auto switched = std::ranges::find(kSwitches, name, &NamePair::first);
  if (switched != kSwitches.end()) return is_on(member(config, switched->second));
  return !is_among(name, kHarmlessSteps);
}

std::int64_t count_under(const Value& config, std::string_view key) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 20;
  const auto count = required<std::int64_t>(config, key);
  if (count < 0 || count > kLargest) fail(key, " must be from 0 to ", kLargest, ", not ", count);
  return count;
}

/// Each joint's spans of the stored row lie side by side, from where that joint starts.
Value slots_of(const Value& config, const char* key) {
  const auto refuse_gaps = [&] {
    fail("'lingbot_vla_v2_slot_mapping' skips or repeats a dimension in ", key);
  };
  const Value& joints = config.at("canonical_joints");
  std::map<std::int64_t, std::int64_t> slots;
  std::int64_t start = 0;
  for (const Value::Field& joint : fields_under(config, "canonical_joints")) {
    std::int64_t slot = std::exchange(start, start + count_under(joints, joint.name));
    for (const Value& span : items_under(config.at(key), joint.name)) {
      std::vector<std::int64_t> ends;
      host::read(span, key, ends);
      if (ends.size() != 2 || ends[0] < 0 || ends[1] > kMaxWidth) refuse_gaps();
      for (std::int64_t d = ends[0]; d < ends[1]; ++d) {
        if (!slots.emplace(d, slot++).second) refuse_gaps();
      }
    }
  }
  Value::List in_order;
  for (const auto& [dimension, slot] : slots) {
    if (dimension != std::ssize(in_order)) refuse_gaps();
    in_order.push_back({slot});
  }
  return {std::move(in_order)};
}

Value value_of_option(const StepOption& option, const Value& config) {
  if (option.key == nullptr) return {option.constant};
  if (option.name.ends_with("slots")) return slots_of(config, option.key);
  const Value& value = config.at(option.key);
  if (const auto* flag = value.as<bool>()) return {std::int64_t{*flag ? 1 : 0}};
  if (!host::number_in(value)) host::wrong_type(option.key, "be a number", value);
  return value;
}

const KnownStep* find_step(Processor processor, std::string_view name) {
  const auto found = std::ranges::find(steps_in(processor), name, &KnownStep::name);
  return found == steps_in(processor).end() ? nullptr : &*found;
}

Value offsets(std::int64_t first, std::int64_t last, std::int64_t stride = 1) {
  if (stride < 1) fail("memory_stride must be 1 or more, not ", stride);
  Value::List steps;
  for (std::int64_t step = first; step <= last; step += stride) steps.push_back({step});
  return {std::move(steps)};
}

}  // namespace

Value::Fields active_steps(Processor processor, const Value& top, const std::string& file) {
  top.at("steps");
  Value::Fields steps;
  std::vector<std::string> unknown;
  for (const Value& step : items_under(top, "steps")) {
    const std::string name = step_name(step);
    if (!does_something(name, member(step, "config"))) continue;
    steps.push_back({name, step});
    if (find_step(processor, name) == nullptr) unknown.push_back(host::message("'", name, "'"));
  }
  if (!unknown.empty()) {
    fail<DataError>(file, ": stepform does not implement ", host::joined(unknown),
                    ", which may change the state or the actions. For the statistics alone, name "
                    "the normalizer's .safetensors");
  }
  std::vector<std::string> in_order;
  for (const KnownStep& known : steps_in(processor)) {
    if (has_field(steps, known.name)) in_order.emplace_back(known.name);
  }
  if (field_names(steps) != in_order) {
    fail<DataError>(file, ": the steps are ", host::joined(field_names(steps)),
                    ", and stepform takes each at most once, in the order ",
                    host::joined(in_order));
  }
  return steps;
}

Value::Fields options_of_steps(const Value::Fields& steps, const Value::Fields& fixed,
                               const std::string& folder) {
  Value::Fields found = fixed;
  for (const auto& [name, step] : steps) {
    const KnownStep* known = find_step(Processor::kPre, name);
    if (known == nullptr) known = find_step(Processor::kPost, name);
    for (const StepOption& option : known->options) {
      const Value value = value_of_option(option, member(step, "config"));
      if (!is_on(value)) continue;
      const auto earlier = std::ranges::find(found, option.name, &Value::Field::name);
      if (earlier == found.end()) {
        found.push_back({std::string(option.name), value});
      } else if (host::canonical(earlier->value) != host::canonical(value)) {
        fail<DataError>(folder, ": stepform cannot do '", name, "' with ", option.name, "=",
                        to_string(value), " here");
      }
    }
  }
  // The state would else take the actions' bound.
  if (has_field(found, "clip") && !has_field(fixed, "clip") && !has_field(found, "state_clip"))
    found.push_back({"state_clip", {HUGE_VAL}});
  found.erase(found.begin(), found.begin() + std::ssize(fixed));
  return found;
}

Value::Fields frames_of_policy(const Value& config) {
  bool is_said = true;
  const auto count = [&](std::string_view key) -> std::int64_t {
    is_said = is_said && config.find(key) != nullptr;
    return is_said ? count_under(config, key) : 1;
  };
  std::string type;
  host::read_field(config, "type", type);
  Value::Fields frames;
  if (is_among(type, kLookingBack)) {
    const std::int64_t first = 1 - count("n_obs_steps");
    const std::int64_t horizon =
        type == "vqbet" ? count("n_action_pred_token") + count("action_chunk_size") - 1 - first
                        : count("horizon");
    frames = {{"horizon", {horizon}},
              {"first_step", {first}},
              {"state_steps", first == 0 ? Value{} : offsets(first, 0)}};
  } else if (type == kLookingAhead) {
    frames = {{"horizon", {count("horizon")}}, {"state_steps", offsets(0, count("horizon"))}};
  } else if (is_among(type, kWithChunkSize)) {
    frames = {{"horizon", {count("chunk_size")}}};
  } else if (is_among(type, kWithActionHorizon)) {
    frames = {{"horizon", {count("action_horizon")}}};
  }
  if (!frames.empty() && is_on(member(config, "use_proprioceptive_memory"))) {
    const std::int64_t stride = count("memory_stride");
    set_field(frames, "state_steps", offsets((1 - count("memory_frames")) * stride, 0, stride));
  }
  return is_said ? frames : Value::Fields{};
}

std::vector<std::string> known_lerobot_steps() {
  std::vector<std::string> names(kHarmlessSteps.begin(), kHarmlessSteps.end());
  for (const Processor processor : {Processor::kPre, Processor::kPost}) {
    for (const KnownStep& step : steps_in(processor)) names.emplace_back(step.name);
  }
  for (const NamePair& step : kSwitches) names.emplace_back(step.first);
  return names;
}

std::vector<std::string> known_lerobot_policies() {
  std::vector<std::string> types(kWithChunkSize.begin(), kWithChunkSize.end());
  types.insert(types.end(), kWithActionHorizon.begin(), kWithActionHorizon.end());
  types.insert(types.end(), kLookingBack.begin(), kLookingBack.end());
  types.emplace_back(kLookingAhead);
  return types;
}

}  // namespace stepform::formats
