#pragma once

#include "kernels/cpu/stats_sample.hpp"

namespace stepform::host {

/// What `kernels::cpu::sample` does, for series on a GPU. Only the sample's keys come to the host.
void sample_on_gpu(std::span<const kernels::cpu::SampledFrames> sources,
                   const std::function<bool(std::int64_t)>& wanted,
                   const std::function<void(std::int64_t, kernels::cpu::SampledKeys)>& body,
                   const kernels::Progress& progress, const Context& context);

}  // namespace stepform::host
