// decode_pose NORM_STATS: a robot's last step, for a policy that predicts the gripper's pose
// relative to where it is. The statistics are those of `--pose 0:euler_xyz,to=rot6d_rows`. The
// policy's output is all zeros here. It prints x, y, z, roll, pitch, yaw and the gripper for each
// step.

#include <cstdio>
#include <exception>
#include <stepform/io.hpp>
#include <stepform/stepform.hpp>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: decode_pose NORM_STATS");
  const stepform::NormStats stats = stepform::io::load_stats(argv[1]).at("actions");
  stepform::NormalizerOptions options;
  options.per_timestamp = true;
  const stepform::Normalizer normalizer(stats, options);

  stepform::Delta delta;
  delta.poses.push_back({0, stepform::Rotation::kExtrinsicXyz, stepform::Rotation::kRot6dRows});

  constexpr std::int64_t kModelWidth = 32;
  constexpr std::int64_t kWidth = 7;
  const std::int64_t horizon = stats.at("per_timestamp_mean").shape()[0];
  const std::vector<float> predicted(horizon * kModelWidth, 0);
  const float state[kWidth]{0.4F, 0, 0.3F, 3.1F, 0, 0.5F, 1};

  // One pass unnormalizes the first ten columns, and turns them into the robot's seven.
  std::vector<float> targets(horizon * kWidth);
  normalizer.unnormalize({predicted.data(), {horizon, kModelWidth}}, {state, {kWidth}}, delta,
                         {targets.data(), {horizon, kWidth}});

  for (std::size_t i = 0; i < targets.size(); ++i) {
    std::printf("%.9g%c", targets[i], (i + 1) % kWidth == 0 ? '\n' : ' ');
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
