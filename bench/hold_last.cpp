#include "bench/measure.hpp"

namespace stepform::bench {
namespace {

/// Float32 `[B, 100, width]` with a window of 10. Only the writes are counted, as in a fill.
void hold_last(benchmark::State& state) {
  const Context context = context_of(state);
  const int64_t width = state.range(1);
  const int64_t batch = (state.range(2) << 20) / (100 * width * 4);
  const Array x = filled(DType::kFloat32, {batch, 100, width}, context.device);
  const Array y(DType::kFloat32, x.shape(), context.device);
  measure(state, y.view().size() * 4, Baseline::kFill, x, y,
          [&] { stepform::hold_last(x.view(), 10, 1, y.view(), context); });
}

BENCHMARK(hold_last)
    ->ArgNames({"cuda", "width", "MiB"})
    ->ArgsProduct({devices(), kWidths, {2, 1024}})
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace stepform::bench
