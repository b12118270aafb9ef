#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/stats/scan.hpp"

namespace stepform::kernels::cpu {

/// One frame at random from each of equal stretches, so that order in the data cannot bias it.
/// Frames repeat if there are too few. Exported for the tests.
STEPFORM_API std::vector<int64_t> sample_frames(int64_t frames, int64_t size);

struct SampledFrames {
  Series series;
  std::vector<int64_t> frames;
};

/// For each source, the keys that its frames contribute to one group, in their order.
using SampledKeys = std::span<const std::span<const Key>>;

/// Calls `body(group, keys)` from any thread, for each group that is `wanted`. A frame gives a
/// pooled group a single step. The sources' series have the same groups.
void sample(std::span<const SampledFrames> sources, const std::function<bool(int64_t)>& wanted,
            const std::function<void(int64_t, SampledKeys)>& body, const Progress& progress,
            const Context& context);

}  // namespace stepform::kernels::cpu
