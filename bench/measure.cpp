#include <algorithm>
#include <chrono>
#include <cstring>

#include "bench/measure.hpp"
#include "kernels/scalar.hpp"

namespace stepform::bench {
namespace {

constexpr int64_t kLeastGpuCalls = 4;
/// An iteration reports the time of one call but replays hundreds, so left to itself Google
/// Benchmark would go on for minutes.
constexpr int kGpuIterations = 10;

int64_t bytes_of(const Array& array) { return array.view().size() * size_of(array.view().dtype); }

void run_baseline(Baseline baseline, const char* source, void* out, int64_t bytes,
                  const Context& context) {
  const bool fills = baseline == Baseline::kFill;
  if (context.device.is_cuda()) {
    return fills ? gpu_fill(out, bytes, context) : gpu_copy(out, source, bytes, context);
  }
  if (fills) {
    std::memset(out, 1, bytes);
  } else {
    std::memcpy(out, source, bytes);
  }
  benchmark::ClobberMemory();
}

/// The result gives the seconds per call. A GPU makes enough calls to go through all their turns.
std::function<double()> timer(const Context& context, int64_t turns, const Call& call) {
  if (context.device.is_cuda()) return gpu_timer(std::max(turns, kLeastGpuCalls), call);
  return [context, call, number = int64_t{0}]() mutable {
    const auto start = std::chrono::steady_clock::now();
    call(number++, context);
    call(number++, context);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / 2;
  };
}

}  // namespace

std::vector<int64_t> devices() {
  return backends().cuda_devices.empty() ? std::vector<int64_t>{0} : std::vector<int64_t>{0, 1};
}

void register_sweep(const std::string& name, const std::function<void(benchmark::State&)>& function,
                    const std::string& size_name, const std::vector<int64_t>& sizes,
                    const std::vector<int64_t>& on) {
  for (const int64_t cuda : on) {
    auto* sweep = benchmark::RegisterBenchmark(name.c_str(), function);
    sweep->ArgNames({"cuda", "width", size_name})->ArgsProduct({{cuda}, kWidths, sizes});
    sweep->UseManualTime()->Unit(benchmark::kMicrosecond);
    if (cuda != 0) sweep->Iterations(kGpuIterations);
  }
}

Context context_of(const benchmark::State& state) {
  return {state.range(0) == 0 ? Device::cpu() : Device::cuda(), nullptr, 1};
}

int64_t turns(const Context& context, int64_t bytes) {
  return context.device.is_cuda() ? (kColdBytes + bytes - 1) / bytes : 1;
}

View turn_of(const Array& array, int64_t call) {
  const Dims& shape = array.shape();
  return {array.data<char>() + call % shape[0] * (bytes_of(array) / shape[0]), array.view().dtype,
          Dims(shape.begin() + 1, shape.end()), array.view().device};
}

Array filled(DType dtype, const Dims& shape, Device device) {
  Array array(dtype, shape, device);
  // A GPU repeats a short run by itself, since its time is too dear to spend on an upload.
  const Array run =
      device.is_cuda() ? Array(dtype, {std::min<int64_t>(array.view().size(), 1 << 16)}) : array;
  const int64_t size = run.view().size();
  kernels::with_floating_type(dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < size; ++i) {
      run.data<T>()[i] = kernels::convert<T>(1 + static_cast<float>(i & 127) / 128);
    }
  });
  if (!device.is_cuda()) return array;
  char* data = array.data<char>();
  gpu_copy(data, run.data<void>(), bytes_of(run), {device});
  for (int64_t done = bytes_of(run); done < bytes_of(array); done *= 2) {
    gpu_copy(data + done, data, std::min(done, bytes_of(array) - done), {device});
  }
  synchronize({device});
  return array;
}

Array episode_offsets(int64_t frames, Device device) {
  std::vector<int64_t> offsets;
  for (int64_t frame = 0; frame <= frames; frame += 500) offsets.push_back(frame);
  return copy_to({offsets.data(), {std::ssize(offsets)}}, device);
}

void measure(benchmark::State& state, int64_t bytes, Baseline baseline, const Array& source,
             const Array& out, const Call& kernel) {
  const Context context = context_of(state);
  const bool fills = baseline == Baseline::kFill;
  const int64_t out_turns = out.shape()[0];
  const int64_t out_bytes = bytes_of(out) / out_turns;
  const int64_t plain_bytes = fills ? out_bytes : std::min(bytes_of(source), out_bytes);
  const int64_t source_turns = std::clamp<int64_t>(bytes_of(source) / plain_bytes, 1, out_turns);
  const auto time_plain = timer(context, out_turns, [&](int64_t call, const Context& on) {
    run_baseline(baseline, source.data<char>() + call % source_turns * plain_bytes,
                 turn_of(out, call).mutable_data(), plain_bytes, on);
  });
  const auto time_kernel = timer(context, out_turns, kernel);
  time_kernel();

  double kernel_seconds = 0;
  double plain_seconds = 0;
  while (state.KeepRunning()) {
    plain_seconds += time_plain();
    const double seconds = time_kernel();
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
