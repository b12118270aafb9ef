#pragma once

// The weights of a mixture's sources. Stored loader states rely on every bit of these results.

#include <cstdint>
#include <string>
#include <vector>

#include "stepform/export.hpp"

namespace stepform::host {

/// Throws `ArgumentError` unless each named source has a finite weight, none is negative, and not
/// all are 0.
void check_weights(const std::vector<double>& weights, const std::vector<std::string>& names);

/// The checked weights, scaled to sum to 1.
STEPFORM_API std::vector<double> shares(std::vector<double> weights,
                                        const std::vector<std::string>& names);

/// `total` rows, shared out by weight. No source's quota falls when `total` grows.
STEPFORM_API std::vector<std::int64_t> quotas(std::int64_t total,
                                              const std::vector<double>& weights);

}  // namespace stepform::host
