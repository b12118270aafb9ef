// tests/python/recipe/test_executor.py holds the executor to its definition. These are the cases
// that need C++, or the sanitizers.

#include <atomic>
#include <thread>

#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

constexpr int64_t kDeltaSteps = 8;

/// One delta that is not scaled, so a command is the state plus the model's value.
Recipe one_delta() {
  Recipe recipe;
  recipe.options.window.horizon = kDeltaSteps;
  recipe.options.delta.dimensions = {true};
  recipe.options.actions.mode = Scaling::kIdentity;
  recipe.actions = {1, {}, {{"mean", host_array({0}, {1})}, {"std", host_array({1}, {1})}}};
  recipe.state = recipe.actions;
  return recipe;
}

void observe_and_push(Executor& robot, int64_t tick, double state, const Values& y) {
  double encoded = 0;
  robot.observe({&state, {1}}, tick, {&encoded, {1}});
  robot.push({y.data(), {kDeltaSteps, 1}}, tick);
}

double command_at(Executor& robot, double tick) {
  double command = 0;
  robot.command(tick, {&command, {1}});
  return command;
}

TEST(Executor, BlendsFromTheLastTickCommanded) {
  Executor robot(one_delta(), {Merge::kBlend, 0, 4});
  observe_and_push(robot, 0, 10, Values(kDeltaSteps, 0));
  EXPECT_EQ(command_at(robot, 1.5), 10);
  observe_and_push(robot, 1, 18, Values(kDeltaSteps, 0));
  EXPECT_EQ(command_at(robot, 2), 11);
  observe_and_push(robot, 1, 18, Values(kDeltaSteps, 0));  // A chunk that is delivered twice.
  EXPECT_EQ(command_at(robot, 3.5), 14);
  observe_and_push(robot, 3, 32, Values(kDeltaSteps, 0));
  EXPECT_EQ(command_at(robot, 4.5), 0.25 * 32 + 0.75 * 16);
  EXPECT_EQ(command_at(robot, 10), 32);
  EXPECT_ERROR(FrameError, "no chunk covers tick 10.5", command_at(robot, 10.5));
}

TEST(Executor, TakesAnyDecay) {
  for (const double decay : {1e300, -1e300}) {
    Executor robot(one_delta(), {Merge::kEnsemble, decay});
    for (const int tick : {0, 1, 2}) observe_and_push(robot, tick, tick, Values(kDeltaSteps, 0));
    EXPECT_EQ(command_at(robot, 2), decay > 0 ? 0 : 2);
  }
}

TEST(Executor, RefusesWhatItCannotHoldOrWrite) {
  Executor robot(one_delta());
  std::int32_t whole = 0;
  float pair[2];
  EXPECT_ERROR(DTypeError, "not int32", robot.command(0, {&whole, {1}}));
  EXPECT_ERROR(ArgumentError, "shape [1]", robot.command(0, {pair, {2}}));
  EXPECT_ERROR(ArgumentError, "within 2^52", observe_and_push(robot, INT64_MAX, 0, {}));
  Recipe recipe = one_delta();
  recipe.options.window.horizon = 100'000;
  EXPECT_ERROR(ArgumentError, "GB", Executor{recipe});
}

/// Every chunk says that the command for a tick is that tick, so a torn one would show.
TEST(ExecutorThreads, OnePushesWhileAnotherCommands) {
  constexpr int64_t kTicks = 600;
  for (const Merge merge : {Merge::kReplace, Merge::kEnsemble, Merge::kBlend}) {
    Executor robot(one_delta(), {merge});
    const Values y{0, 1, 2, 3, 4, 5, 6, 7};
    observe_and_push(robot, 0, 0, y);
    // It is relaxed, so that TSan sees no order but that of the executor's own locks.
    std::atomic<int64_t> observed = 0;
    std::thread policy([&] {
      Values prefix(kDeltaSteps);
      for (int64_t tick = 1; tick < kTicks; ++tick) {
        while (observed.load(std::memory_order_relaxed) < tick) std::this_thread::yield();
        EXPECT_EQ(robot.prefix(tick, {prefix.data(), {kDeltaSteps, 1}}), kDeltaSteps - 1);
        EXPECT_NEAR(prefix[3], 3, 1e-9);
        robot.push({y.data(), {kDeltaSteps, 1}}, tick);
      }
    });
    for (int64_t tick = 1; tick < kTicks; ++tick) {
      const auto now = static_cast<double>(tick);
      double encoded = 0;
      robot.observe({&now, {1}}, tick, {&encoded, {1}});
      observed.store(tick, std::memory_order_relaxed);
      while (!robot.covers(now + 1)) std::this_thread::yield();
      for (const double at : {now, now + 0.25, now + 0.5}) {
        EXPECT_NEAR(command_at(robot, at), at, 1e-9);
      }
    }
    policy.join();
  }
}

}  // namespace
}  // namespace stepform::test
