#pragma once

// Device and pinned memory. Dropping a handle never waits for the GPU. Failures throw `CudaError`.

#include <cstddef>

#include "runtime/gpu.hpp"

namespace stepform::runtime {

/// Dropped memory is kept until a GPU has this much of it, and the next allocation then frees it.
inline constexpr std::size_t kMostRetiredBytes = std::size_t{64} << 20;

/// Memory for any stream. It may be dropped at any time, even while kernels that use it are queued
/// or a graph is being captured: that makes no CUDA call, and only retires it.
Handle allocate(std::size_t bytes, Device device);

/// Page-locked host memory that every GPU can copy from, retired likewise. `device` is the one to
/// initialise for it.
Handle allocate_pinned(std::size_t bytes, Device device);

/// Memory for the context's stream alone, allocated and freed in that stream's order. The stream
/// must outlive it.
STEPFORM_API Handle allocate_scratch(std::size_t bytes, const Context& context);

/// Waits for the GPU, and gives its retired memory and unused scratch back to the driver.
void release_memory(Device device);

/// Retired memory counts as free.
std::size_t free_bytes(Device device);

}  // namespace stepform::runtime
