#include "stepform/self_check.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

/// On the CPU this shows that each check runs, repeats, and gives no NaN. `doctor` runs the GPU's.
TEST(SelfChecks, HoldOnTheCpu) {
  for (const std::string& check : self_checks()) {
    EXPECT_TRUE(matches_cpu(check, Device::cpu())) << check;
  }
  EXPECT_THROW(matches_cpu("another", Device::cpu()), ArgumentError);
}

}  // namespace
}  // namespace stepform::test
