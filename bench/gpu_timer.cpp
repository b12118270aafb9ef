#include "bench/gpu_timer.hpp"
#include "stepform/error.hpp"

#ifdef STEPFORM_BENCH_CUDA
#include <cuda_runtime.h>

#include <memory>

namespace stepform::bench {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw CudaError(cudaGetErrorString(status));
}

class Replay {
 public:
  Replay(std::int64_t calls, const Call& call) {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check(cudaEventCreate(&start_));
    check(cudaEventCreate(&stop_));
    const Context context{Device::cuda(), stream_};
    call(0, context);  // Loads the kernel.
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    for (std::int64_t number = 0; number < calls; ++number) call(number, context);
    check(cudaStreamEndCapture(stream_, &graph));
    check(cudaGraphInstantiate(&graph_, graph, 0));
    check(cudaGraphDestroy(graph));
  }

  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  ~Replay() {
    cudaGraphExecDestroy(graph_);
    cudaEventDestroy(stop_);
    cudaEventDestroy(start_);
    cudaStreamDestroy(stream_);
  }

  double seconds() const {
    // The first replay keeps the GPU busy while the host queues the one that counts.
    check(cudaGraphLaunch(graph_, stream_));
    check(cudaEventRecord(start_, stream_));
    check(cudaGraphLaunch(graph_, stream_));
    check(cudaEventRecord(stop_, stream_));
    check(cudaEventSynchronize(stop_));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, stop_));
    return milliseconds / 1e3;
  }

 private:
  cudaStream_t stream_ = nullptr;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
  cudaGraphExec_t graph_ = nullptr;
};

}  // namespace

std::function<double()> gpu_timer(std::int64_t calls, const Call& call) {
  return [calls, replay = std::make_shared<Replay>(calls, call)] {
    return replay->seconds() / static_cast<double>(calls);
  };
}

void gpu_copy(void* out, const void* source, std::int64_t bytes, const Context& context) {
  check(cudaMemcpyAsync(out, source, bytes, cudaMemcpyDefault,
                        static_cast<cudaStream_t>(context.stream)));
}

void gpu_fill(void* out, std::int64_t bytes, const Context& context) {
  check(cudaMemsetAsync(out, 1, bytes, static_cast<cudaStream_t>(context.stream)));
}

}  // namespace stepform::bench

#else

namespace stepform::bench {
namespace {

[[noreturn]] void refuse() { throw CudaError("the benchmarks were built without CUDA"); }

}  // namespace

std::function<double()> gpu_timer(std::int64_t, const Call&) { refuse(); }
void gpu_copy(void*, const void*, std::int64_t, const Context&) { refuse(); }
void gpu_fill(void*, std::int64_t, const Context&) { refuse(); }

}  // namespace stepform::bench

#endif
