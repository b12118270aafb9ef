// dataset_stats DATA: prints the exact q01 and q99 of each action dimension, over chunks of 50.

#include <cstdio>
#include <exception>
#include <stepform/io.hpp>
#include <stepform/stepform.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: dataset_stats DATA");
  const stepform::Episodes episodes = stepform::io::read_episodes(argv[1]);
  stepform::StatsOptions options;
  options.window.horizon = 50;
  const stepform::NormStats stats = stepform::compute_stats(episodes.view(), options).actions;
  for (std::int64_t d = 0; d < episodes.actions.shape()[1]; ++d) {
    std::printf("%.17g %.17g\n", stats.at("q01").data<double>()[d],
                stats.at("q99").data<double>()[d]);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
