// unnormalize NORM_STATS: a robot's last step. It turns a policy's output, here all zeros, into
// joint targets, and prints them. The first six dimensions are deltas, and the state is all ones.

#include <cstdio>
#include <exception>
#include <stepform/json.hpp>
#include <stepform/stepform.hpp>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: unnormalize NORM_STATS");
  const stepform::NormStats stats = stepform::io::load_stats(argv[1]).at("actions");
  stepform::NormalizerOptions options;
  options.mode = stepform::Mode::kQuantile;
  options.per_timestamp = true;
  const stepform::Normalizer normalizer(stats, options);

  constexpr std::int64_t kModelWidth = 32;
  constexpr std::int64_t kJoints = 7;
  const std::int64_t horizon = stats.at("per_timestamp_q01").shape()[0];
  const std::vector<float> predicted(horizon * kModelWidth, 0);
  const std::vector<float> state(kJoints, 1);
  const stepform::Delta delta{std::vector<bool>(6, true)};

  // One pass unnormalizes, adds the state back, and cuts the padding off.
  std::vector<float> targets(horizon * kJoints);
  normalizer.unnormalize({predicted.data(), {horizon, kModelWidth}}, {state.data(), {kJoints}},
                         delta, {targets.data(), {horizon, kJoints}});

  for (std::size_t i = 0; i < targets.size(); ++i) {
    std::printf("%.9g%c", targets[i], (i + 1) % kJoints == 0 ? '\n' : ' ');
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
