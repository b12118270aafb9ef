// The fuzzers' targets on seeded random bytes. Under the sanitizers, a fault stops the program.

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "tests/fuzz/targets.hpp"

namespace stepform::test {
namespace {

TEST(FuzzTargets, AcceptSomeInputsAndRefuseOthers) {
  constexpr int kRuns = 3000;
  for (const auto target :
       {fuzz::arrow_reader, fuzz::fast_files, fuzz::fast_ids, fuzz::saved_engine, fuzz::shapes}) {
    std::mt19937 random(0);
    int accepted = 0;
    for (int run = 0; run < kRuns; ++run) {
      std::string input(random() % 400, 0);
      for (char& byte : input) byte = static_cast<char>(random());
      accepted += target(input) ? 1 : 0;
    }
    EXPECT_GT(accepted, kRuns / 100);
    EXPECT_LT(accepted, kRuns);
  }
}

}  // namespace
}  // namespace stepform::test
