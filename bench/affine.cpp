#include "bench/measure.hpp"

namespace stepform::bench {
namespace {

/// Per-timestamp normalization of `[B, 50, width]`, with as many chunks as fill the size.
void affine(benchmark::State& state, DType dtype) {
  const Context context = context_of(state);
  const int64_t width = state.range(1);
  const int64_t batch = (state.range(2) << 20) / (kHorizon * width * size_of(dtype));
  const Array x = filled(dtype, {batch, kHorizon, width}, context.device);
  const Array y(dtype, x.shape(), context.device);
  const Array table = filled(DType::kFloat32, {3, kHorizon, width}, context.device);
  measure(state, 2 * x.view().size() * size_of(dtype), Baseline::kCopy, x, y,
          [&] { stepform::affine(x.view(), table.view(), y.view(), context); });
}

void sweep(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"cuda", "width", "MiB"})->ArgsProduct({devices(), kWidths, {2, 1024}});
  benchmark->UseManualTime()->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(affine, float32, DType::kFloat32)->Apply(sweep);
BENCHMARK_CAPTURE(affine, bfloat16, DType::kBFloat16)->Apply(sweep);

}  // namespace
}  // namespace stepform::bench
