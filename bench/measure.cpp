#include <algorithm>
#include <chrono>
#include <cstring>

#include "bench/measure.hpp"

#ifdef STEPFORM_BENCH_CUDA
#include <cuda_runtime.h>
#endif

#include "kernels/scalar.hpp"

namespace stepform::bench {
namespace {

int64_t bytes_of(const Array& array) { return array.view().size() * size_of(array.view().dtype); }

void run_baseline(Baseline baseline, const Array& source, const Array& out, int64_t bytes) {
#ifdef STEPFORM_BENCH_CUDA
  if (out.view().device.is_cuda()) {
    const cudaError_t status = baseline == Baseline::kFill
                                   ? cudaMemsetAsync(out.data<void>(), 1, bytes, nullptr)
                                   : cudaMemcpyAsync(out.data<void>(), source.data<void>(), bytes,
                                                     cudaMemcpyDefault, nullptr);
    if (status != cudaSuccess) throw CudaError(cudaGetErrorString(status));
    return;
  }
#endif
  if (baseline == Baseline::kFill) {
    std::memset(out.data<void>(), 1, bytes);
  } else {
    std::memcpy(out.data<void>(), source.data<void>(), bytes);
  }
  benchmark::ClobberMemory();
}

/// Seconds per call. A GPU gets enough calls back to back that the final wait does not show.
double seconds_per_call(const Context& context, const std::function<void()>& call) {
  const int calls = context.device.is_cuda() ? 32 : 2;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call();
  synchronize(context);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

}  // namespace

std::vector<int64_t> devices() {
  return backends().cuda_devices.empty() ? std::vector<int64_t>{0} : std::vector<int64_t>{0, 1};
}

Context context_of(const benchmark::State& state) {
  return {state.range(0) == 0 ? Device::cpu() : Device::cuda(), nullptr, 1};
}

Array filled(DType dtype, const Dims& shape, Device device) {
  Array array(dtype, shape);
  const int64_t size = array.view().size();
  kernels::with_floating_type(dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < size; ++i) {
      array.data<T>()[i] = kernels::convert<T>(1 + static_cast<float>(i & 127) / 128);
    }
  });
  return device.is_cuda() ? copy_to(array.view(), device) : array;
}

Array episode_offsets(int64_t frames, Device device) {
  std::vector<int64_t> offsets;
  for (int64_t frame = 0; frame <= frames; frame += 500) offsets.push_back(frame);
  return copy_to({offsets.data(), {std::ssize(offsets)}}, device);
}

void measure(benchmark::State& state, int64_t bytes, Baseline baseline, const Array& source,
             const Array& out, const std::function<void()>& kernel) {
  const Context context = context_of(state);
  const bool fills = baseline == Baseline::kFill;
  const int64_t plain_bytes = fills ? bytes_of(out) : std::min(bytes_of(source), bytes_of(out));
  const auto plain = [&] { run_baseline(baseline, source, out, plain_bytes); };
  seconds_per_call(context, kernel);

  double kernel_seconds = 0;
  double plain_seconds = 0;
  while (state.KeepRunning()) {
    plain_seconds += seconds_per_call(context, plain);
    const double seconds = seconds_per_call(context, kernel);
    kernel_seconds += seconds;
    state.SetIterationTime(seconds);
  }
  const auto iterations = static_cast<double>(state.iterations());
  const double rate = iterations * static_cast<double>(bytes) / kernel_seconds;
  const double plain_rate =
      iterations * static_cast<double>(plain_bytes * (fills ? 1 : 2)) / plain_seconds;
  state.SetBytesProcessed(state.iterations() * bytes);
  state.counters[fills ? "fill_bytes_per_second" : "copy_bytes_per_second"] = plain_rate;
  state.counters[fills ? "of_fill" : "of_copy"] = rate / plain_rate;
}

}  // namespace stepform::bench
