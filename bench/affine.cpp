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
  const int64_t bytes = batch * kHorizon * width * size_of(dtype);
  const Array x = filled(dtype, {turns(context, bytes), batch, kHorizon, width}, context.device);
  const Array y(dtype, x.shape(), context.device);
  const Array table = filled(DType::kFloat32, {3, kHorizon, width}, context.device);
  measure(state, 2 * bytes, Baseline::kCopy, x, y, [&](int64_t call, const Context& on) {
#ifdef STEPFORM_BENCH_CUB
    if (by_cub) return bench::cub_affine(turn_of(x, call), table.view(), turn_of(y, call), on);
#endif
    stepform::affine(turn_of(x, call), table.view(), turn_of(y, call), on);
  });
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    const std::string name = std::string("affine/") + to_string(dtype);
    register_sweep(name, [dtype](auto& state) { affine(state, dtype, false); }, "MiB", {2, 1024});
#ifdef STEPFORM_BENCH_CUB
    if (devices().size() > 1) {
      register_sweep("cub_" + name, [dtype](auto& state) { affine(state, dtype, true); }, "MiB",
                     {2, 1024}, {1});
    }
#endif
  }
  return true;
}();

}  // namespace
}  // namespace stepform::bench
