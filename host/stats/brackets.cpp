#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <utility>

#include "host/stats/brackets.hpp"
#include "kernels/cpu/keys.hpp"
#include "kernels/stats/scan.hpp"

namespace stepform::host {
namespace {

using kernels::Key;
using kernels::kMaxKey;
using std::int64_t;

/// A bracket reaches this many standard deviations of the sample's rank to either side. A miss is
/// then one in two thousand, and costs only another pass over its own dimension.
constexpr double kSigmas = 3.5;
/// Finer histograms than fit here cost more to clear and sum than the pass that they might save.
constexpr int64_t kMaxBinBytes = int64_t{128} << 20;
constexpr int kMinBinBits = 4;

/// One frame at random from each of equal stretches, so that order in the data cannot bias it.
std::vector<int64_t> sample_frames(int64_t frames) {
  // A sample of m costs m per cell, and leaves frames / sqrt(m) keys to collect: balance the two.
  const auto size =
      static_cast<int64_t>(std::clamp(1.5 * std::pow(frames, 2.0 / 3), 256.0, 65536.0));
  std::vector<int64_t> sample(std::min(size, frames));
  std::mt19937_64 random(sample.size());
  for (int64_t i = 0; i < std::ssize(sample); ++i) {
    const int64_t begin = frames * i / std::ssize(sample);
    const int64_t end = frames * (i + 1) / std::ssize(sample);
    sample[i] = begin + static_cast<int64_t>(random() % (end - begin));
  }
  return sample;
}

/// The sample's ranks to either side of a quantile. They may lie outside the sample.
std::pair<int64_t, int64_t> ranks_around(double quantile, int64_t size) {
  const double rank = quantile * static_cast<double>(size - 1);
  const double reach = kSigmas * std::sqrt(rank * (1 - quantile)) + 3;
  return {static_cast<int64_t>(std::floor(rank - reach)),
          static_cast<int64_t>(std::ceil(rank + reach))};
}

}  // namespace

std::vector<Bracket> guess_brackets(const kernels::Series& series,
                                    const std::vector<double>& quantiles,
                                    const kernels::Progress& progress, const Context& context) {
  const kernels::Groups groups{series.rows.horizon, series.relative.width};
  const std::vector<int64_t> frames = sample_frames(series.frame_count);
  std::vector<Bracket> brackets(groups.count() * quantiles.size());
  const auto bracket_group = [&](int64_t group, std::vector<Key>& keys) {
    const int64_t size = std::ssize(keys);
    std::vector<int64_t> ranks;
    for (const double quantile : quantiles) {
      const auto [low, high] = ranks_around(quantile, std::max<int64_t>(size, 1));
      if (low >= 0) ranks.push_back(low);
      if (high < size) ranks.push_back(high);
    }
    std::ranges::sort(ranks);
    std::vector<Key> found(ranks.size());
    kernels::cpu::select(keys, ranks, found.data());
    const auto key_at = [&](int64_t rank) {
      if (rank < 0 || rank >= size) return rank < 0 ? -kMaxKey : kMaxKey;
      return found[std::ranges::lower_bound(ranks, rank) - ranks.begin()];
    };

    const int64_t most = series.frame_count * (group < groups.cells() ? 1 : groups.horizon);
    const double weight = static_cast<double>(most) / static_cast<double>(frames.size());
    Bracket* bracket = &brackets[group * quantiles.size()];
    for (const double quantile : quantiles) {
      const auto [low, high] = ranks_around(quantile, std::max<int64_t>(size, 1));
      const auto sampled = static_cast<double>(std::min(high, size) - std::max<int64_t>(low, -1));
      const auto between =
          static_cast<int64_t>((sampled + kSigmas * std::sqrt(sampled) + 4) * weight);
      *bracket++ = {key_at(low), key_at(high),
                    key_at(low) == key_at(high) ? 0 : std::min(between, most), quantile};
    }
  };
  kernels::cpu::sample(series, frames, bracket_group, progress, context);
  return brackets;
}

kernels::Plan plan_pass(const kernels::Groups& groups, const std::vector<Bracket>& brackets,
                        std::vector<int64_t> starts, bool may_collect, int64_t workspace) {
  // A quarter of the workspace is for bins and the rest for keys, which go to the smallest first.
  std::vector<int64_t> sizes(brackets.size());
  std::ranges::transform(brackets, sizes.begin(), &Bracket::between);
  std::ranges::sort(sizes);
  int64_t room = may_collect ? workspace / 4 * 3 / int64_t{sizeof(Key)} : -1;
  int64_t too_many = INT64_MAX;
  for (const int64_t size : sizes) {
    if (size > room) {
      too_many = size;
      break;
    }
    room -= size;
  }
  const int64_t histograms = sizes.end() - std::ranges::lower_bound(sizes, too_many);
  const int64_t bins_each =
      std::min(workspace / 4, kMaxBinBytes) / 8 / std::max<int64_t>(histograms, 1);
  const int bits =
      std::clamp(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(bins_each))) - 1,
                 kMinBinBits, kernels::kMaxBinBits);

  kernels::Plan plan{.groups = groups, .starts = std::move(starts)};
  for (const Bracket& bracket : brackets) {
    kernels::Interval interval{bracket.low,
                               bracket.high,
                               kernels::Interval::kCollects,
                               static_cast<float>(bracket.quantile),
                               0,
                               bracket.between};
    if (bracket.between >= too_many) {
      const std::uint32_t span = kernels::distance(bracket.low, bracket.high);
      interval.shift = std::max(static_cast<int>(std::bit_width(span)) - bits, 0);
      interval.size = int64_t{span >> interval.shift} + 1;
    }
    int64_t& used = interval.collects() ? plan.key_count : plan.bin_count;
    interval.first = std::exchange(used, used + interval.size);
    plan.intervals.push_back(interval);
  }
  return plan;
}

}  // namespace stepform::host
