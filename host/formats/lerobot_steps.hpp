#pragma once

// The steps of a LeRobot policy's processors, and its config.json, as a recipe's options.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/value.hpp"

namespace stepform::formats {

inline constexpr const char* kRenameStep = "rename_observations_processor";
inline constexpr const char* kEarlyPaddingStep = "evo1_pad_state_processor";
inline constexpr const char* kRelativeStep = "relative_actions_processor";
inline constexpr const char* kAbsoluteStep = "absolute_actions_processor";
inline constexpr const char* kNormalizeStep = "normalizer_processor";
inline constexpr const char* kMaskedNormalizeStep = "molmoact2_masked_normalizer";
inline constexpr const char* kUnnormalizeStep = "unnormalizer_processor";

enum class Processor : std::uint8_t { kPre, kPost };

/// By name, the steps of a processor's file that do something. Throws `DataError` unless a recipe
/// can stand for them. A step is known by its name alone: nothing that the file names is run.
Value::Fields active_steps(Processor processor, const Value& top, const std::string& file);

/// What the steps around the normalizers do. Those that are `fixed` cannot be given another value.
Value::Fields options_of_steps(const Value::Fields& steps, const Value::Fields& fixed,
                               const std::string& folder);

/// The horizon, the first step and the history of a policy's config. None where it does not say.
Value::Fields frames_of_policy(const Value& config);

/// All that the tables name. `make test-lerobot` holds them against LeRobot's code.
STEPFORM_API std::vector<std::string> known_lerobot_steps();
STEPFORM_API std::vector<std::string> known_lerobot_policies();

}  // namespace stepform::formats
