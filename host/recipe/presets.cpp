// The one table of what each trainer does to its data.

#include <algorithm>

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
  static const std::vector<Preset> table = preset_table();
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
