#pragma once

// The CUDA runtime as the host code needs it, free of CUDA headers. Failures throw `CudaError`.

#include <cstddef>
#include <memory>

#include "stepform/context.hpp"

namespace stepform::runtime {

/// A stream, an event or an allocation, released with its last owner.
using Handle = std::shared_ptr<void>;

/// Fills the CUDA fields. Never throws for a missing driver or GPU.
void describe(Backends& backends);

std::size_t free_bytes(Device device);
Handle allocate(std::size_t bytes, Device device);
/// Page-locked host memory that every GPU can copy from. `device` is the one to initialise for it.
Handle allocate_pinned(std::size_t bytes, Device device);

/// Queues a copy between any two of host and device memory.
void copy(void* destination, const void* source, std::size_t bytes, const Context& context);
/// Queues setting device memory to zero.
void zero(void* destination, std::size_t bytes, const Context& context);

void synchronize(const Context& context);
void synchronize_device(Device device);

/// A stream that does not wait for the default one.
Handle create_stream(Device device);
Handle create_event(Device device);
void record_event(void* event, const Context& context);
/// Returns at once for an event that was never recorded.
void wait_for_event(void* event);

}  // namespace stepform::runtime
