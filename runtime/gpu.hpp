#pragma once

// The CUDA runtime as the host code needs it, free of CUDA headers. Failures throw `CudaError`.
// A few calls are exported for the tests and the bindings; none is public.

#include <cstddef>
#include <memory>
#include <string>

#include "stepform/context.hpp"

namespace stepform::runtime {

/// A stream, an event or an allocation, released with its last owner.
using Handle = std::shared_ptr<void>;

/// Fills the CUDA fields. Never throws for a missing driver or GPU, and makes no context.
void describe(Backends& backends);

/// Why this build's kernels cannot run on `device`, or nothing. It makes a context there.
std::string gpu_problem(Device device);

/// Queues a copy between any two of host and device memory.
void copy(void* destination, const void* source, std::size_t bytes, const Context& context);
/// Queues setting device memory to zero.
void zero(void* destination, std::size_t bytes, const Context& context);

/// Waits for one stream, which does not disturb a graph capture on another.
void synchronize(const Context& context);
void synchronize_device(Device device);

/// A stream that does not wait for the default one.
Handle create_stream(Device device);
STEPFORM_API Handle create_event(Device device);
STEPFORM_API void record_event(void* event, const Context& context);
/// Returns at once for an event that was never recorded.
STEPFORM_API void wait_for_event(void* event, Device device);
/// Makes the context's stream wait for the work that is now queued on `earlier`, a stream of the
/// same GPU. The host does not wait.
STEPFORM_API void order_after(const Context& context, void* earlier);

}  // namespace stepform::runtime
