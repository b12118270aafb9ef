#include "bench/measure.hpp"

namespace stepform::bench {
namespace {

/// Float32 `[B, 100, width]` with a window of 10. Only the writes are counted, as in a fill.
void hold_last(benchmark::State& state) {
  const Context context = context_of(state);
  const int64_t width = state.range(1);
  const int64_t batch = (state.range(2) << 20) / (100 * width * 4);
  const int64_t bytes = batch * 100 * width * 4;
  const Array x =
      filled(DType::kFloat32, {turns(context, bytes), batch, 100, width}, context.device);
  const Array y(DType::kFloat32, x.shape(), context.device);
  measure(state, bytes, Baseline::kFill, x, y, [&](int64_t call, const Context& on) {
    stepform::hold_last(turn_of(x, call), 10, 1, turn_of(y, call), on);
  });
}

[[maybe_unused]] const bool kRegistered = [] {
  register_sweep("hold_last", hold_last, "MiB", {2, 1024});
  return true;
}();

}  // namespace
}  // namespace stepform::bench
