#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "host/stats/one_pass.hpp"
#include "host/stats/selection.hpp"

namespace stepform::host {
namespace {

using kernels::KeyRoom;
using kernels::SampleRanks;
using std::int64_t;

constexpr int64_t kLeastPicks = 256;
constexpr int64_t kMostPicks = int64_t{1} << 17;

/// The most of a group's `values` that should lie inside a bracket from a sample of `picks`. Where
/// only some frames count, the bracket spans fewer picks, each of which stands for as many values.
int64_t keys_between(double quantile, int64_t picks, int64_t values) {
  const SampleRanks ranks = SampleRanks::around(quantile, picks);
  const auto gaps =
      static_cast<double>(std::min(ranks.high, picks) - std::max<int64_t>(ranks.low, -1));
  const double share =
      (gaps + SampleRanks::kSigmas * std::sqrt(gaps) + 8) / static_cast<double>(picks);
  return static_cast<int64_t>(std::min(share, 1.0) * static_cast<double>(values));
}

}  // namespace

std::vector<kernels::Pick> pick_frames(int64_t frames, int64_t horizon, int64_t most) {
  // A sample of m costs m per cell, and leaves frames / sqrt(m) keys to collect: balance the two.
  const auto balanced = static_cast<int64_t>(2 * std::pow(frames, 2.0 / 3));
  const int64_t size = std::min({std::clamp(balanced, kLeastPicks, kMostPicks), frames, most});
  std::vector<kernels::Pick> picks(size);
  std::mt19937_64 random(size);
  for (int64_t i = 0; i < size; ++i) {
    const int64_t begin = frames * i / size;
    const int64_t end = frames * (i + 1) / size;
    picks[i] = {begin + static_cast<int64_t>(random() % (end - begin)),
                static_cast<int64_t>(random() % horizon)};
  }
  return picks;
}

std::optional<kernels::OnePassPlan> plan_one_pass(const kernels::Series& series,
                                                  const std::vector<double>& quantiles,
                                                  int64_t workspace) {
  if (series.frame_count == 0) return std::nullopt;
  kernels::OnePassPlan plan{series};
  if (quantiles.empty()) return plan;
  const kernels::Groups groups = plan.groups();
  const int64_t most_keys = workspace / int64_t{sizeof(kernels::Key)};
  const int64_t most_picks = most_keys / groups.count();
  if (most_picks < std::min(kLeastPicks, series.frame_count)) return std::nullopt;
  plan.sample = pick_frames(series.frame_count, groups.horizon, most_picks);

  const auto room_for = [&](double quantile, int64_t count, int64_t values) -> KeyRoom {
    const int64_t size = keys_between(quantile, std::ssize(plan.sample), values);
    if (size > KeyRoom::kMostSize || count * size > most_keys - plan.key_count) return {0, 0};
    return {std::exchange(plan.key_count, plan.key_count + count * size), size};
  };
  for (const double quantile : quantiles) {
    plan.quantiles.push_back(
        {quantile, room_for(quantile, groups.cells(), series.frame_count),
         room_for(quantile, groups.count() - groups.cells(), series.frame_count * groups.horizon)});
  }
  return plan;
}

void Selection::advance(const kernels::OnePassResult& found) {
  take_moments(0, found.cells);
  for (std::size_t i = 0; i < targets_.size(); ++i) {
    const kernels::Located& range = found.ranks[i];
    targets_[i] = {targets_[i].rank, range.low, range.high};
    counted_[i] = {range.below, range.inside};
  }
  guessed_ = false;
  plan_next_pass();
}

}  // namespace stepform::host
