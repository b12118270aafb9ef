#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/stats/one_pass.hpp"

namespace stepform::host {

/// The sample that a GPU takes of so many frames, if it has room for `most` picks: one at random
/// from each of equal stretches, so that order in the data cannot bias it. Exported for the tests.
STEPFORM_API std::vector<kernels::Pick> pick_frames(std::int64_t frames, std::int64_t horizon,
                                                    std::int64_t most);

/// A GPU's first pass, whose sample and collected keys each fit `workspace` bytes. Brackets that
/// get no room only count. Nothing if there are no frames, or no room for a useful sample.
std::optional<kernels::OnePassPlan> plan_one_pass(const kernels::Series& series,
                                                  const std::vector<double>& quantiles,
                                                  std::int64_t workspace);

}  // namespace stepform::host
