#include <random>

#include "bench/measure.hpp"

namespace stepform::bench {
namespace {

/// Exact statistics of random episodes of 500 frames, all of whose dimensions are deltas.
void stats(benchmark::State& state) {
  const Context context = context_of(state);
  const int64_t width = state.range(1);
  const int64_t frames = state.range(2);
  std::mt19937_64 engine(frames);
  std::normal_distribution<float> normal;
  const auto random_rows = [&] {
    std::vector<float> values(frames * width);
    for (float& value : values) value = normal(engine);
    return copy_to({values.data(), {frames, width}}, context.device);
  };
  const Array actions = random_rows();
  const Array states = random_rows();
  const Array offsets = episode_offsets(frames, context.device);
  const StatsOptions options{{kHorizon}, {std::vector<bool>(width, true)}};

  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(
        compute_stats({actions.view(), states.view(), offsets.view()}, options, context));
  }
  state.SetItemsProcessed(state.iterations() * frames * width * kHorizon);
}

BENCHMARK(stats)
    ->ArgNames({"cuda", "width", "frames"})
    ->ArgsProduct({devices(), kWidths, {200'000}})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace stepform::bench
