// replay_episode DATA RECIPE: replays the first episode through a perfect policy that answers late,
// and asks for commands at three times the data's rate.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <random>
#include <stepform/executor.hpp>
#include <stepform/io.hpp>

namespace {

using namespace stepform;
using std::int64_t;

constexpr int kRate = 3;

ConstView row(const Array& rows, int64_t frame) {
  return {rows.data<float>() + frame * rows.shape()[1], {rows.shape()[1]}};
}

/// What a perfect policy answers at `frame`: the chunk that it was trained on.
Array infer(const Executor& robot, const Episodes& episodes, int64_t frame) {
  const ChunkWindow& window = robot.codec().recipe().options.window;
  const int64_t width = robot.command_shape()[0];
  const int64_t last = episodes.offsets.data<int64_t>()[1] - 1;
  const Array chunk(DType::kFloat32, {window.horizon, width});
  for (int64_t step = 0; step < window.horizon; ++step) {
    const int64_t due = std::clamp(frame + window.first_step + step * window.stride, {}, last);
    std::copy_n(episodes.actions.data<float>() + due * width, width,
                chunk.data<float>() + step * width);
  }
  Array y(DType::kFloat32, robot.chunk_shape());
  robot.codec().encode_actions(chunk.view(), row(episodes.state.value(), frame), y.view());
  return y;
}

void replay(const Recipe& recipe, const Episodes& episodes, const char* merge) {
  // Once, when the robot starts. The executor's calls allocate nothing after this.
  Executor robot(recipe, {parse_merge(merge)});
  const Array model_input(DType::kFloat32, robot.observation_shape());
  const Array command(DType::kFloat32, robot.command_shape());

  std::mt19937 random(0);
  std::uniform_int_distribution<int64_t> latency(
      1, std::max<int64_t>(recipe.options.window.horizon / 2 - 1, 1));
  const int64_t width = robot.command_shape()[0];
  int64_t asked = 0;
  int64_t arrival = 0;
  int count = 0;
  float largest = 0;
  for (int64_t tick = 0; tick < episodes.offsets.data<int64_t>()[1]; ++tick) {
    robot.observe(row(episodes.state.value(), tick), tick, model_input.view());
    if (tick == arrival) {  // On a robot, the policy's own thread does this.
      robot.push(infer(robot, episodes, asked).view(), asked);
      asked = tick;
      arrival = tick + latency(random);
    }
    for (int beat = 0; beat < kRate; ++beat) {
      const double now = static_cast<double>(tick) + static_cast<double>(beat) / kRate;
      if (!robot.covers(now)) continue;
      robot.command(now, command.view());
      ++count;
      const float* recorded = episodes.actions.data<float>() + tick * width;
      for (int64_t i = 0; i < width && beat == 0; ++i) {
        largest = std::max(largest, std::fabs(command.data<float>()[i] - recorded[i]));
      }
    }
  }
  std::printf("%s: %d commands, off the recording by at most %.1e\n", merge, count, largest);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: replay_episode DATA RECIPE");
  const Recipe recipe = io::load_recipe(argv[2]);
  const Episodes episodes = io::read_episodes(recipe, argv[1]);
  if (episodes.actions.shape()[1] != Codec(recipe).stored_width(Role::kActions)) {
    throw std::invalid_argument("the recipe is for actions of another width");
  }
  for (const char* merge : {"replace", "ensemble", "blend"}) replay(recipe, episodes, merge);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
