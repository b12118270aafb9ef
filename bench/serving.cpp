// A control loop's calls, on 50 steps of 14 dimensions. The worst case counts there, so each call
// is timed alone, with the clock's own time included.

#include <algorithm>
#include <chrono>

#include "bench/measure.hpp"

namespace stepform::bench {
namespace {

constexpr int64_t kJoints = 14;
constexpr int64_t kTimedCalls = 200'000;

/// Per-timestamp statistics and deltas, of which a pose takes the place of the first six.
Recipe served_recipe(bool has_pose) {
  Recipe recipe;
  recipe.options.window.horizon = kHorizon;
  recipe.options.actions.per_timestamp = true;
  recipe.options.delta.dimensions.assign(kJoints, true);
  if (has_pose) {
    std::fill_n(recipe.options.delta.dimensions.begin(), 6, false);
    recipe.options.delta.poses = {{0, Rotation::kExtrinsicXyz, Rotation::kRot6dRows}};
  }
  const int64_t width = model_width(recipe.options.delta, kJoints, kJoints);
  const Array steps = filled(DType::kFloat64, {kHorizon, width}, {});
  const Array pooled = filled(DType::kFloat64, {kJoints}, {});
  recipe.actions = {width, {}, {{"per_timestamp_mean", steps}, {"per_timestamp_std", steps}}};
  recipe.state = {kJoints, {}, {{"mean", pooled}, {"std", pooled}}};
  return recipe;
}

/// An executor with a chunk for each of the last 50 ticks, which is the most that can overlap.
struct BusyRobot {
  Executor executor;
  Array state = filled(DType::kFloat32, {kJoints}, {});
  Array input{DType::kFloat32, executor.observation_shape()};
  Array y = filled(DType::kFloat32, executor.chunk_shape(), {});
  Array commands{DType::kFloat32, {kHorizon, kJoints}};
  Array command{DType::kFloat32, {kJoints}};
  int64_t tick = -1;

  BusyRobot(const benchmark::State& run, Merge merge)
      : executor(served_recipe(run.range(1) != 0), {merge}) {
    for (int64_t i = 0; i < kHorizon; ++i) {
      advance();
      executor.command(static_cast<double>(tick), command.view());
    }
  }

  void advance() {
    executor.observe(state.view(), ++tick, input.view());
    executor.push(y.view(), tick);
  }
};

template <class Timed>
void report_latency(benchmark::State& state, const Timed& call) {
  std::vector<double> seconds(kTimedCalls);
  for (auto taken = seconds.begin(); state.KeepRunning(); ++taken) {
    const auto start = std::chrono::steady_clock::now();
    call();
    *taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    state.SetIterationTime(*taken);
  }
  std::ranges::sort(seconds);
  state.counters["median_ns"] = 1e9 * seconds[kTimedCalls / 2];
  state.counters["p999_ns"] = 1e9 * seconds[kTimedCalls - kTimedCalls / 1000];
}

void encode_state(benchmark::State& state) {
  const BusyRobot robot(state, Merge::kReplace);
  const Codec& codec = robot.executor.codec();
  report_latency(state, [&] { codec.encode_state(robot.state.view(), robot.input.view()); });
}

void decode_actions(benchmark::State& state) {
  const BusyRobot robot(state, Merge::kReplace);
  const Codec& codec = robot.executor.codec();
  report_latency(state, [&] {
    codec.decode_actions(robot.y.view(), robot.state.view(), robot.commands.view());
  });
}

void observe_and_push(benchmark::State& state) {
  BusyRobot robot(state, Merge::kReplace);
  report_latency(state, [&] { robot.advance(); });
}

template <Merge kMerge>
void command(benchmark::State& state) {
  BusyRobot robot(state, kMerge);
  const double tick = static_cast<double>(robot.tick) + 1.0 / 3;
  report_latency(state, [&] { robot.executor.command(tick, robot.command.view()); });
}

[[maybe_unused]] const bool kRegistered = [] {
  const auto add = [](const char* name, void (*function)(benchmark::State&)) {
    auto* cases = benchmark::RegisterBenchmark(name, function);
    cases->ArgNames({"cuda", "pose"})->ArgsProduct({{0}, {0, 1}});
    cases->UseManualTime()->Iterations(kTimedCalls);
  };
  add("serving/encode_state", encode_state);
  add("serving/decode_actions", decode_actions);
  add("serving/observe_and_push", observe_and_push);
  add("serving/command_replace", command<Merge::kReplace>);
  add("serving/command_blend", command<Merge::kBlend>);
  add("serving/command_ensemble", command<Merge::kEnsemble>);
  return true;
}();

}  // namespace
}  // namespace stepform::bench
