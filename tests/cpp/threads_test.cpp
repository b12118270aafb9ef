#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

Normalizer doubling() {
  return Normalizer({{"mean", host_array({0}, {1})}, {"std", host_array({0.5}, {1})}},
                    {.convention = Convention::kGr00t});
}

/// Large enough for three threads.
bool doubles_on_threads(const Normalizer& normalizer) {
  std::vector<float> values(400'000, 3);
  const View both(values.data(), {std::ssize(values), 1});
  normalizer.normalize(both, both, {.device = {}, .threads = 3});
  return std::ranges::count(values, 6) == std::ssize(values);
}

TEST(Threads, ManyCallersShareOneNormalizerAndPool) {
  const Normalizer normalizer = doubling();
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int call = 0; call < 5; ++call) EXPECT_TRUE(doubles_on_threads(normalizer));
    });
  }
}

TEST(Threads, AForkedChildStartsItsOwnPool) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "the sanitizers' own runtimes are not safe after a fork with threads";
#endif
  const Normalizer normalizer = doubling();
  ASSERT_TRUE(doubles_on_threads(normalizer));
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(doubles_on_threads(normalizer) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace stepform::test
