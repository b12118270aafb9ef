#pragma once

// The sample that a GPU takes of data that it holds.

#include <vector>

#include "kernels/stats/key.hpp"
#include "kernels/stats/series.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels {

/// A frame of the sample. It gives each cell a value, and each pooled group that of one step.
struct Pick {
  int64_t frame;
  int64_t pooled_step;
};

namespace cuda {

/// The keys that the picks give `layers` layers of the groups, from `first_layer` on, as
/// `[layers, width, picks]`. A layer is a step, or after the steps the pooled groups. A value that
/// does not count gives `kMaxKey`. Waits for its work.
std::vector<Key> sample(const Series& series, const std::vector<Pick>& picks, int64_t first_layer,
                        int64_t layers, const Context& context);

}  // namespace cuda

}  // namespace stepform::kernels
