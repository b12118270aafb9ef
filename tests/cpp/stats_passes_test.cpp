#include "stepform/stats_passes.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

/// Shards of one episode each. They drift, so that no one of them is a good sample.
struct DriftingShards {
  static constexpr int64_t kCount = 5;
  static constexpr int64_t kLength = 300;

  static Episodes load(int64_t shard) {
    const auto low = static_cast<double>(shard);
    const Values values = random_values(kLength * 2, DType::kFloat32, low, low + 2);
    const std::vector<int64_t> offsets{0, kLength};
    return {.actions = host_array(values, {kLength, 2}, DType::kFloat32),
            .state = std::nullopt,
            .offsets = copy_to({offsets.data(), {2}}, Device::cpu()),
            .episode_index = {},
            .index = std::nullopt};
  }

  Values quantiles_of_whole() const {
    Values values;
    std::vector<int64_t> offsets{0};
    for (int64_t shard = 0; shard < kCount; ++shard) {
      const Values own = values_of(load(shard).actions.view());
      values.insert(values.end(), own.begin(), own.end());
      offsets.push_back(offsets.back() + kLength);
    }
    const Array actions = host_array(values, {kCount * kLength, 2}, DType::kFloat32);
    const EpisodesView whole{actions.view(), std::nullopt, {offsets.data(), {kCount + 1}}};
    return quantiles_in(compute_stats(whole, options));
  }

  static Values quantiles_in(const Statistics& statistics) {
    return values_of(statistics.actions.at("per_timestamp_q99").view());
  }

  std::vector<ShardSize> sizes = std::vector<ShardSize>(kCount, {kLength});
  StatsOptions options{.window = {.horizon = 3}, .workspace = 1 << 20};
};

TEST(StatsPasses, ShardsGiveTheStatisticsOfTheWhole) {
  const DriftingShards data;
  const Statistics found = compute_stats(data.sizes, &DriftingShards::load, data.options);
  EXPECT_EQ(DriftingShards::quantiles_in(found), data.quantiles_of_whole());
}

TEST(StatsPasses, GoOnFromWorkersAndCheckpoints) {
  const DriftingShards data;
  StatsPasses passes(data.options);
  for (; !passes.done(); passes.end_pass()) {
    const auto tasks = passes.tasks(data.sizes, 2);
    ASSERT_EQ(tasks, (std::vector<std::vector<int64_t>>{{0, 2, 4}, {1, 3}}));
    for (const std::vector<int64_t>& task : tasks) {
      StatsPasses worker(data.options, passes.fork().save());
      for (const int64_t shard : task) worker.scan(shard, 0, DriftingShards::load(shard).view());
      const StatsPasses::Saved reply = worker.save();
      passes.merge({data.options, reply});
      EXPECT_ERROR(ArgumentError, "already", passes.merge({data.options, reply}));
      passes = StatsPasses(data.options, passes.save());
    }
    EXPECT_TRUE(passes.remaining(DriftingShards::kCount).empty());
  }
  EXPECT_EQ(DriftingShards::quantiles_in(passes.result()), data.quantiles_of_whole());
}

}  // namespace
}  // namespace stepform::test
