#include <random>

#include "bench/measure.hpp"

namespace stepform::bench {
namespace {

using Compute = Statistics (*)(const EpisodesView&, const StatsOptions&, const Context&);

/// Exact statistics of random episodes of 500 frames, all of whose dimensions are deltas.
void time_stats(benchmark::State& state, Compute compute) {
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
        compute({actions.view(), states.view(), offsets.view()}, options, context));
  }
  state.SetItemsProcessed(state.iterations() * frames * width * kHorizon);
}

void stats(benchmark::State& state) {
  time_stats(state,
             [](const EpisodesView& episodes, const StatsOptions& options, const Context& context) {
               return compute_stats(episodes, options, context);
             });
}

/// With no guess: histograms first, and then the keys that are left.
void stats_by_histograms(benchmark::State& state) {
  time_stats(state,
             [](const EpisodesView& episodes, const StatsOptions& options, const Context& context) {
               const int64_t width = episodes.actions.shape[1];
               StatsEngine engine(width, width, options, context.device);
               for (; !engine.done(); engine.end_pass(context)) engine.add(episodes, context);
               return engine.result();
             });
}

BENCHMARK(stats_by_histograms)
    ->ArgNames({"cuda", "width", "frames"})
    ->ArgsProduct({devices(), {32}, {200'000}})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

BENCHMARK(stats)
    ->ArgNames({"cuda", "width", "frames"})
    ->ArgsProduct({devices(), kWidths, {200'000}})
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace stepform::bench
