// Stands in for the CUDA runtime in a build without nvcc.

#include "runtime/absent.hpp"
#include "runtime/gpu.hpp"
#include "runtime/gpu_memory.hpp"
#include "runtime/range.hpp"
#include "stepform/error.hpp"

namespace stepform::runtime {

constexpr const char* kBuiltWithoutCuda = "stepform was built without CUDA; " STEPFORM_WITHOUT_CUDA;

void refuse() { throw CudaError(kBuiltWithoutCuda); }

void describe(Backends& backends) { backends.cuda_problem = kBuiltWithoutCuda; }

std::string gpu_problem(Device) { return kBuiltWithoutCuda; }

void Range::push(const char*) {}
void Range::pop() {}

std::size_t free_bytes(Device) { refuse(); }
Handle allocate(std::size_t, Device) { refuse(); }
Handle allocate_pinned(std::size_t, Device) { refuse(); }
Handle allocate_scratch(std::size_t, const Context&) { refuse(); }
void release_memory(Device) { refuse(); }
void copy(void*, const void*, std::size_t, const Context&) { refuse(); }
void zero(void*, std::size_t, const Context&) { refuse(); }
void synchronize(const Context&) { refuse(); }
void synchronize_device(Device) { refuse(); }
Handle create_stream(Device) { refuse(); }
Handle create_event(Device) { refuse(); }
void record_event(void*, const Context&) { refuse(); }
void wait_for_event(void*, Device) { refuse(); }
void order_after(const Context&, void*) { refuse(); }

}  // namespace stepform::runtime
