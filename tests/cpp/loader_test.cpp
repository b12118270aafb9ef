#include <algorithm>
#include <cmath>
#include <numeric>

#include "host/loader/weights.hpp"
#include "stepform/loader.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

TEST(LoaderPlan, ResumesInNumpysOrderWithOtherBatches) {
  const std::vector<int64_t> offsets{0, 20, 21, 30, 43};
  const std::vector<LoaderSource> sources{{{offsets.data(), {5}}}};
  LoaderPlan stopped(sources, {});
  stopped.set_epoch(2);
  Iteration first = stopped.begin({.batch_size = 20, .rank = 1, .world_size = 2});
  EXPECT_FALSE(stopped.advance(first));

  LoaderPlan resumed(sources, {});
  resumed.load_state(stopped.state());
  Iteration rest = resumed.begin({.batch_size = 4});
  const int64_t* rows = rest.rows.data<int64_t>();
  // The end of RandomState([0, 0, 2]).permutation(43).
  EXPECT_EQ(std::vector(rows, rows + rest.rows.shape()[0]), (std::vector<int64_t>{39, 12, 7}));
  EXPECT_TRUE(resumed.advance(rest));
  EXPECT_EQ(resumed.epoch(), 3);
  EXPECT_THROW(LoaderPlan(sources, {.seed = 1}).load_state(resumed.state()), DataError);
}

TEST(LoaderPlan, QuotasFollowTheWeightsAndNeverFall) {
  for (int seed = 0; seed < 30; ++seed) {
    Values weights = random_values(5, DType::kFloat64, -0.25, 1, seed);
    for (double& weight : weights) weight = std::pow(std::max(weight, 0.0), 8);
    weights[0] += 1e-3;
    const double sum = std::reduce(weights.begin(), weights.end());
    std::vector<int64_t> before(5);
    for (int64_t total = 0; total < 60; ++total) {
      const std::vector<int64_t> counts = host::quotas(total, weights);
      ASSERT_EQ(std::reduce(counts.begin(), counts.end()), total);
      for (int i = 0; i < 5; ++i) {
        ASSERT_GE(counts[i], before[i]);
        const double exact = static_cast<double>(total) * weights[i] / sum;
        ASSERT_LT(std::abs(static_cast<double>(counts[i]) - exact), weights[i] > 0 ? 5 : 1);
      }
      before = counts;
    }
  }
}

}  // namespace
}  // namespace stepform::test
