#include <string>

#include "bench/cub_affine.hpp"
#include "bench/measure.hpp"

namespace stepform::bench {
namespace {

/// Per-timestamp normalization of `[B, 50, width]`, with as many chunks as fill the size.
void affine(benchmark::State& state, DType dtype, [[maybe_unused]] bool by_cub) {
  const Context context = context_of(state);
  const int64_t width = state.range(1);
  const int64_t batch = (state.range(2) << 20) / (kHorizon * width * size_of(dtype));
  const Array x = filled(dtype, {batch, kHorizon, width}, context.device);
  const Array y(dtype, x.shape(), context.device);
  const Array table = filled(DType::kFloat32, {3, kHorizon, width}, context.device);
  measure(state, 2 * x.view().size() * size_of(dtype), Baseline::kCopy, x, y, [&] {
#ifdef STEPFORM_BENCH_CUB
    if (by_cub) return bench::cub_affine(x, table, y);
#endif
    stepform::affine(x.view(), table.view(), y.view(), context);
  });
}

void sweep(benchmark::internal::Benchmark* benchmark, const std::vector<int64_t>& on) {
  benchmark->ArgNames({"cuda", "width", "MiB"})->ArgsProduct({on, kWidths, {2, 1024}});
  benchmark->UseManualTime()->Unit(benchmark::kMicrosecond);
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    const std::string name = std::string("affine/") + to_string(dtype);
    sweep(benchmark::RegisterBenchmark(name.c_str(), affine, dtype, false), devices());
#ifdef STEPFORM_BENCH_CUB
    if (devices().size() > 1) {
      sweep(benchmark::RegisterBenchmark(("cub_" + name).c_str(), affine, dtype, true), {1});
    }
#endif
  }
  return true;
}();

}  // namespace
}  // namespace stepform::bench
