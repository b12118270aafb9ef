// Stands in for every CUDA source in a build without nvcc.

#include "kernels/affine.hpp"
#include "kernels/cuda/range.hpp"
#include "kernels/cuda/runtime.hpp"
#include "kernels/gather_chunks.hpp"
#include "kernels/hold_last.hpp"
#include "kernels/make_table.hpp"
#include "kernels/stats/scan.hpp"
#include "stepform/error.hpp"

namespace stepform::kernels::cuda {
namespace {

constexpr const char* kProblem = "stepform was built without CUDA; reinstall it with nvcc on PATH";

[[noreturn]] void refuse() { throw CudaError(kProblem); }

}  // namespace

void describe(Backends& backends) { backends.cuda_problem = kProblem; }

void Range::push(const char*) {}
void Range::pop() {}

std::size_t free_bytes(Device) { refuse(); }
Handle allocate(std::size_t, Device) { refuse(); }
Handle allocate_pinned(std::size_t, Device) { refuse(); }
void copy(void*, const void*, std::size_t, const Context&) { refuse(); }
void zero(void*, std::size_t, const Context&) { refuse(); }
void synchronize(const Context&) { refuse(); }
void synchronize_device(Device) { refuse(); }
Handle create_stream(Device) { refuse(); }
Handle create_event(Device) { refuse(); }
void record_event(void*, const Context&) { refuse(); }
void wait_for_event(void*) { refuse(); }

void affine(const FlatAffineArgs&, const Context&) { refuse(); }
void affine(const StridedAffineArgs&, const Context&) { refuse(); }
std::vector<BinAnswer> find_bins(const int64_t*, const std::vector<BinQuery>&, const Context&) {
  refuse();
}
Fault scan(const Series&, const Plan&, const ScanOutput&, const Progress&, const Context&) {
  refuse();
}
void gather_chunks(const GatherChunksArgs&, const Context&) { refuse(); }
void hold_last(const HoldLastArgs&, const Context&) { refuse(); }
void make_table(const MakeTableArgs&, const Context&) { refuse(); }

}  // namespace stepform::kernels::cuda
