#pragma once

#include <map>
#include <string>

#include "stepform/array.hpp"
#include "stepform/export.hpp"

namespace stepform {

/// The statistics of one key, by field name: "mean", "q01", "per_timestamp_std" and so on.
/// Fields are float64 host arrays, `[D]`, or `[H, D]` for the per-timestamp ones.
using NormStats = std::map<std::string, Array>;

inline constexpr const char* kPerTimestampPrefix = "per_timestamp_";

/// The field that holds a quantile: "q01" for 0.01, "q99_9" for 0.999.
STEPFORM_API std::string quantile_field(double quantile);

}  // namespace stepform
