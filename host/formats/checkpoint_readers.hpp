#pragma once

// Each tool's checkpoint. What its files lack, or have wrong, throws `ArgumentError`.

#include <string>

#include "host/formats/checkpoint.hpp"

namespace stepform::formats {

/// What to ask for where a file does not say its trainer's mode.
inline constexpr const char* kModeHint = "mean_std, quantile, min_max";

/// Throws `DataError` unless the `fields` of this key have some statistic.
void check_has_statistics(const std::string& file, const std::string& key, const Value& fields);

/// The dimensions that are normalized, where a key's fields say so, as OpenVLA's do. Else a null.
Value mask_in(const Value& fields);

/// Whether the actions' fields lie at the top, under no key.
bool is_flat_file(const Value& top);
Checkpoint read_flat_file(const Folder& folder, const std::string& name, const Value& top);

/// Whether each key is a dataset's, with its "action". A config.json has them under one key.
bool is_openvla_checkpoint(const Value& top);
Checkpoint read_openvla_checkpoint(const Folder& folder, const std::string& name, const Value& top,
                                   const Request& request);

bool is_gr00t_checkpoint(const Value& top);
Checkpoint read_gr00t_checkpoint(const Folder& folder, const std::string& name, const Value& top,
                                 const Request& request);

/// Whether this is a policy's processor, or its config.
bool is_lerobot_checkpoint(const std::string& name, const Value& top);
Checkpoint read_lerobot_checkpoint(const Folder& folder, const Request& request);

}  // namespace stepform::formats
