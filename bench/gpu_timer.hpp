#pragma once

#include <cstdint>
#include <functional>

#include "stepform/context.hpp"

namespace stepform::bench {

/// Does the work once more. The number tells it which part of its arrays to use.
using Call = std::function<void(std::int64_t, const Context&)>;

/// Captures `calls` calls in a graph on the first GPU. The result replays the graph between two
/// events, and gives the seconds per call, in which the host has no part.
std::function<double()> gpu_timer(std::int64_t calls, const Call& call);

/// Queue a copy and a fill of device memory.
void gpu_copy(void* out, const void* source, std::int64_t bytes, const Context& context);
void gpu_fill(void* out, std::int64_t bytes, const Context& context);

}  // namespace stepform::bench
