// The one table of what each trainer does to its data.

#include <algorithm>
#include <initializer_list>
#include <iterator>

#include "host/recipe/fields.hpp"
#include "host/recipe/preset_names.hpp"
#include "stepform/presets.hpp"

namespace stepform {
namespace {

/// A preset's options. It says of each of these that it is off, unless `more` has it, so that
/// nothing stays of the preset that a recipe was made with.
Value::Fields scaled_as(const char* convention, const char* mode, Value::Fields more = {}) {
  Value fields{std::move(more)};
  const Value::Fields usual{
      {"convention", {convention}}, {"mode", {mode}}, {"edge", {"repeat"}}, {"state_mode", {}},
      {"state_clip", {}},           {"clip", {}},     {"pad_to", {}},       {"state_pad_to", {}},
      {"clip_output", {}},          {"tokens", {}},   {"state_tokens", {}}};
  for (const Value::Field& field : usual) {
    if (fields.find(field.name) == nullptr) std::get<Value::Fields>(fields.held).push_back(field);
  }
  return std::get<Value::Fields>(std::move(fields.held));
}

/// A policy that pads inside its network, as pi0 does, has no padding here.
std::vector<Preset> lerobot_presets() {
  std::vector<Preset> table;
  // For the types that can subtract the state, LeRobot counts only whole chunks.
  const Value::Fields whole{{"edge", {"drop"}}};
  const auto add = [&](std::initializer_list<const char*> types, const char* mode,
                       const Value::Fields& more = {}, const Value::Fields& when_relative = {}) {
    for (const char* type : types) {
      table.push_back({std::string("lerobot/") + type, "lerobot", scaled_as("lerobot", mode, more),
                       when_relative,
                       "LeRobot 0.7.1: the defaults of that type's config, and its processors"});
    }
  };
  add({"act", "smolvla", "eo1", "wall_x"}, "mean_std");
  add({"pi0", "pi0_fast", "fastwam"}, "mean_std", {}, whole);
  add({"pi05", "fineart_vla"}, "quantile", {}, whole);
  add({"diffusion", "multi_task_dit", "vqbet"}, "min_max");
  add({"cosmos3_edge", "cosmos3_nano"}, "quantile", {{"state_mode", {"identity"}}});
  add({"dm05"}, "quantile", {{"clip", {1}}}, whole);
  add({"evo1"}, "min_max", {{"pad_to", {24}}});
  add({"lawam"}, "min_max", {{"pad_to", {32}}});
  add({"lingbot_vla_v2"}, "mean_std", {{"pad_to", {55}}}, whole);
  add({"longwam"}, "min_max", {{"clip", {5}}});
  add({"molmoact2"}, "quantile",
      {{"clip", {1}}, {"clip_output", {1}}, {"pad_to", {32}}, {"state_pad_to", {1}}});
  add({"nat_vla"}, "min_max", {{"state_mode", {"quantile"}}});
  add({"tdmpc"}, "min_max", {{"state_mode", {"identity"}}});
  add({"vla_jepa"}, "min_max", {{"state_mode", {"mean_std"}}, {"clip_output", {1}}}, whole);
  add({"xvla"}, "identity");
  return table;
}

std::vector<Preset> preset_table() {
  const Value::Fields by_step{{"per_timestamp", {true}}};
  // FAST's vocabulary is the user's to give, so one that a recipe has stays.
  Value::Fields pi0_fast = scaled_as("openpi", "quantile", {{"state_tokens", {"openpi"}}});
  std::erase_if(pi0_fast, [](const Value::Field& field) { return field.name == "tokens"; });
  return {
      {"openpi/pi0",
       "openpi",
       scaled_as("openpi", "mean_std", {{"pad_to", {32}}}),
       {},
       "openpi 15a9616: use_quantile_norm in training/config.py, action_dim in "
       "models/pi0_config.py"},
      {"openpi/pi05",
       "openpi",
       scaled_as("openpi", "quantile", {{"pad_to", {32}}, {"state_tokens", {"openpi"}}}),
       {},
       "openpi 15a9616: use_quantile_norm in training/config.py, action_dim in "
       "models/pi0_config.py, PaligemmaTokenizer in models/tokenizer.py"},
      {"openpi/pi0_fast",
       "openpi",
       pi0_fast,
       {},
       "openpi 15a9616: use_quantile_norm, and no padding in ModelTransformFactory, in "
       "training/config.py, FASTTokenizer in models/tokenizer.py"},

      // N1.5 has no relative actions of its own, so they are counted as N1.6 counts them.
      {"gr00t/n1.5",
       "gr00t_n16",
       scaled_as("gr00t_n15", "min_max", {{"pad_to", {32}}, {"state_pad_to", {64}}}),
       {{"per_timestamp", {true}}, {"edge", {"drop"}}},
       "Isaac-GR00T 4af2b62: experiment/data_config.py, Normalizer in "
       "data/transform/state_action.py"},
      {"gr00t/n1.6", "gr00t_n16",
       scaled_as("gr00t", "min_max", {{"edge", {"drop"}}, {"clip", {1}}, {"pad_to", {128}}}),
       by_step,
       "Isaac-GR00T ead5283: the defaults of Gr00tN1d6Processor, data/stats.py. The width is the "
       "published model's, as in tests/fixtures/processor_config, which fine-tuning keeps."},
      {"gr00t/n1.7", "gr00t",
       scaled_as("gr00t", "quantile", {{"edge", {"drop"}}, {"clip", {1}}, {"pad_to", {132}}}),
       by_step,
       "Isaac-GR00T 376ba89: configs/model/gr00t_n1d7.py, the defaults of Gr00tN1d7Processor, "
       "data/stats.py"},

      {"openvla",
       "openpi",
       scaled_as("openvla", "quantile", {{"tokens", {"openvla"}}}),
       {},
       "openvla c8f03f4: BOUNDS_Q99 in vla/datasets/datasets.py, vla/action_tokenizer.py"},
      {"openvla-oft/aloha",
       "openpi",
       scaled_as("openvla", "min_max"),
       {},
       "openvla-oft 213c5ff: ALOHA_CONSTANTS in vla/constants.py"},
  };
}

}  // namespace

const std::vector<Preset>& presets() {
  static const std::vector<Preset> table = [] {
    std::vector<Preset> all = preset_table();
    std::ranges::move(lerobot_presets(), std::back_inserter(all));
    return all;
  }();
  return table;
}

std::string host::preset_names() {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) names.push_back(preset.name);
  return joined(names);
}

RecipeOptions for_policy(std::string_view name, const RecipeOptions& options) {
  const auto preset = std::ranges::find(presets(), name, &Preset::name);
  if (preset == presets().end()) {
    host::fail("policy must be one of ", host::preset_names(), ", not '", name, "'");
  }
  const bool is_relative = std::ranges::count(options.delta.dimensions, true) > 0 ||
                           !options.delta.is_plain() || !options.delta_names.empty();
  const Value given = options.to_value();
  // Of two fields of one name, the first is read.
  Value::Fields fields = is_relative ? preset->when_relative : Value::Fields{};
  for (const Value::Fields* more : {&preset->options, given.as<Value::Fields>()}) {
    fields.insert(fields.end(), more->begin(), more->end());
  }
  RecipeOptions result = RecipeOptions::from_value({std::move(fields)});
  result.accept.insert(result.accept.end(), options.accept.begin(), options.accept.end());
  return RecipeOptions::from_value(result.to_value());  // This puts the causes in order.
}

}  // namespace stepform
