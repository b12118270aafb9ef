#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <random>
#include <span>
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
/// From a part of the data the deviation is itself a guess, and a miss reads everything again.
constexpr double kSigmasFromPart = 5.5;
/// Finer histograms than fit here cost more to clear and sum than the pass that they might save.
constexpr int64_t kMaxBinBytes = int64_t{128} << 20;
constexpr int kMinBinBits = 4;
/// The steps that are sampled of a dimension whose steps share their values.
constexpr int64_t kProbedSteps = 5;

double deviation_of(double quantile) { return std::sqrt(quantile * (1 - quantile)); }

/// A sample of m costs m per cell, and leaves frames / sqrt(m) keys to collect, the more the nearer
/// the quantiles are to the median. This balances the two.
int64_t sample_size(int64_t frames, const std::vector<double>& quantiles) {
  double deviations = 0;
  for (const double quantile : quantiles) deviations += deviation_of(quantile);
  const double size = 1.5 * std::pow(frames, 2.0 / 3) * std::sqrt(std::max(deviations / 0.2, 1.0));
  return static_cast<int64_t>(std::clamp(size, 256.0, 65536.0));
}

/// One frame at random from each of equal stretches, so that order in the data cannot bias it.
std::vector<int64_t> sample_frames(int64_t frames, int64_t size) {
  std::vector<int64_t> sample(std::min(size, frames));
  std::mt19937_64 random(sample.size());
  for (int64_t i = 0; i < std::ssize(sample); ++i) {
    const int64_t begin = frames * i / std::ssize(sample);
    const int64_t end = frames * (i + 1) / std::ssize(sample);
    sample[i] = begin + static_cast<int64_t>(random() % (end - begin));
  }
  return sample;
}

/// The keys at `ranks`, which come in any order. One outside the keys gives the furthest there is.
std::vector<Key> keys_at(std::span<const Key> keys, const std::vector<int64_t>& ranks) {
  std::vector<int64_t> sorted = ranks;
  std::erase_if(sorted, [&](int64_t rank) { return rank < 0 || rank >= std::ssize(keys); });
  std::ranges::sort(sorted);
  std::vector<Key> found(sorted.size());
  kernels::cpu::select(keys, sorted, found.data());
  std::vector<Key> answers(ranks.size());
  std::ranges::transform(ranks, answers.begin(), [&](int64_t rank) {
    if (rank < 0 || rank >= std::ssize(keys)) return rank < 0 ? -kMaxKey : kMaxKey;
    return found[std::ranges::lower_bound(sorted, rank) - sorted.begin()];
  });
  return answers;
}

/// How many times more the count of keys below `key` varies from one stretch of the sample to the
/// next than it would if they were independent. Frames of an episode are alike, and data drifts.
double clustering(std::span<const Key> keys, Key key) {
  constexpr int64_t kStretches = 32;
  const int64_t size = std::ssize(keys) / kStretches;
  std::array<double, 2> sums{};  // Of the keys below it, and of those above, since it may be a tie.
  std::array<double, 2> squares{};
  for (int64_t i = 0; i < kStretches; ++i) {
    const auto counts = kernels::cpu::count_against(keys.subspan(i * size, size), key, key);
    for (const int side : {0, 1}) {
      const auto count = static_cast<double>(counts.below + side * counts.at_low);
      sums[side] += count;
      squares[side] += count * count;
    }
  }
  double most = 1;
  for (const int side : {0, 1}) {
    const double mean = sums[side] / kStretches;
    if (mean == 0 || mean == static_cast<double>(size)) continue;
    const double variance = (squares[side] - mean * sums[side]) / (kStretches - 1);
    most = std::max(most, variance / (mean * (1 - mean / static_cast<double>(size))));
  }
  return most;
}

/// Makes the brackets of one group from its sample.
struct Bracketer {
  const std::vector<double>& quantiles;
  const GuessScope& scope;
  int64_t sampled_frames;
  int64_t series_frames;
  int64_t steps;  ///< That the group pools.

  bool is_from_part() const { return scope.frames > series_frames; }

  void operator()(std::span<const Key> keys, Bracket* brackets) const {
    const int64_t size = std::ssize(keys);
    const auto last = static_cast<double>(std::max<int64_t>(size - 1, 0));
    std::vector<int64_t> ranks;
    std::vector<double> clusterings(quantiles.size(), 1);
    if (is_from_part()) {
      std::vector<int64_t> middles(quantiles.size());
      std::ranges::transform(quantiles, middles.begin(),
                             [&](double quantile) { return std::llround(quantile * last); });
      std::ranges::transform(keys_at(keys, middles), clusterings.begin(),
                             [&](Key key) { return clustering(keys, key); });
    }
    for (std::size_t i = 0; i < quantiles.size(); ++i) {
      const double reach = (is_from_part() ? kSigmasFromPart : kSigmas) *
                               deviation_of(quantiles[i]) * std::sqrt(last * clusterings[i]) +
                           3;
      ranks.push_back(static_cast<int64_t>(std::floor(quantiles[i] * last - reach)));
      ranks.push_back(static_cast<int64_t>(std::ceil(quantiles[i] * last + reach)));
    }
    const std::vector<Key> ends = keys_at(keys, ranks);

    const auto most = static_cast<double>(scope.frames * steps);
    for (std::size_t i = 0; i < quantiles.size(); ++i) {
      Bracket& bracket = brackets[i] = {ends[2 * i], ends[2 * i + 1], 0, quantiles[i]};
      if (bracket.low == bracket.high) continue;
      const auto sampled = static_cast<double>(std::min(ranks[2 * i + 1], size) -
                                               std::max<int64_t>(ranks[2 * i], -1));
      const double spare = kSigmas * std::sqrt(sampled * clusterings[i]) + 4;
      const double share = std::min((sampled + spare) / static_cast<double>(sampled_frames), 1.0);
      bracket.between = static_cast<int64_t>(share * most);
      if (is_from_part() && scope.on_cpu) {
        bracket.least_room = least_room(quantiles[i], clusterings[i], share);
      }
    }
  }

  /// The quantile of the values so far strays from that of all by `sqrt(frames) / 2` deviations at
  /// most, counted in keys. An interval keeps over half of its room, and must take a first slab.
  int64_t least_room(double quantile, double clustering, double share) const {
    constexpr double kNoise = 1.75;  // What 32 stretches of independent keys may show.
    const double spacing = static_cast<double>(series_frames) / static_cast<double>(sampled_frames);
    const double of_frames = clustering < kNoise ? 1 : 1 + (clustering - 1) * spacing;
    const double stray =
        deviation_of(quantile) * std::sqrt(static_cast<double>(scope.frames) * of_frames) / 2;
    return steps *
           static_cast<int64_t>(std::max(16 * stray, share * kernels::cpu::kSlabFrames) + 64);
  }
};

/// Gives all the groups of a dimension the brackets that span those of its probed steps. A quantile
/// moves little from one step to the next, and the pooled one lies among the steps'.
void share_brackets(const kernels::Groups& groups, int64_t dimension,
                    const std::vector<int64_t>& probed, std::vector<Bracket>& brackets) {
  const int64_t each = std::ssize(brackets) / groups.count();
  for (int64_t i = 0; i < each; ++i) {
    Bracket shared{kMaxKey, -kMaxKey, 0, brackets[dimension * each + i].quantile, 0, true};
    for (const int64_t step : probed) {
      const Bracket& own = brackets[(step * groups.width + dimension) * each + i];
      shared.low = std::min(shared.low, own.low);
      shared.high = std::max(shared.high, own.high);
    }
    for (int64_t group = dimension; group < groups.count(); group += groups.width) {
      brackets[group * each + i] = shared;
    }
  }
}

/// Gives each shared dimension its part of `room`, and returns what that leaves.
int64_t allot_shared(kernels::Plan& plan, const std::vector<Bracket>& brackets, int64_t room) {
  if (std::ranges::none_of(brackets, &Bracket::is_shared)) return room;
  const auto pooled = std::span(brackets).subspan(plan.starts[plan.groups.cells()]);
  const auto need = [](const Bracket& bracket) { return deviation_of(bracket.quantile) + 0.1; };
  double needs = 0;
  for (const Bracket& bracket : pooled) needs += need(bracket);
  const double unit = static_cast<double>(std::min(room, int64_t{1} << 48)) / needs;
  for (const Bracket& bracket : pooled) {
    const auto own = bracket.is_shared ? static_cast<int64_t>(unit * need(bracket)) : 0;
    plan.shared_room.push_back(bracket.is_shared ? std::max<int64_t>(own, 1) : 0);
    room -= own;
  }
  return room;
}

/// Cuts the brackets' sizes down to `room`, if all can then narrow, and returns whether it has.
/// With less, histograms are sure to finish in the next pass, where a miss may not.
bool fit_by_narrowing(std::vector<Bracket>& brackets, int64_t room) {
  constexpr double kAmple = 6;  // Times the least. More would only cost page faults.
  double least = 0;
  for (const Bracket& bracket : brackets) {
    if (bracket.between > 0 && bracket.least_room == 0) return false;
    least += static_cast<double>(std::min(bracket.least_room, bracket.between));
  }
  if (least == 0 || least > static_cast<double>(room)) return false;
  const double scale = std::min(static_cast<double>(room) / least, kAmple);
  for (Bracket& bracket : brackets) {
    const auto own = static_cast<double>(std::min(bracket.least_room, bracket.between));
    bracket.between = static_cast<int64_t>(own * scale);
  }
  return true;
}

}  // namespace

std::vector<Bracket> guess_brackets(const kernels::Series& series, const GuessScope& scope,
                                    const std::vector<double>& quantiles,
                                    const kernels::Progress& progress, const Context& context) {
  const kernels::Groups groups{series.rows.horizon, series.relative.width};
  std::vector<Bracket> brackets(groups.count() * quantiles.size());
  const auto sample = [&](int64_t size, int64_t steps, const std::function<bool(int64_t)>& wanted) {
    const std::vector<int64_t> frames = sample_frames(series.frame_count, size);
    const Bracketer bracketer{quantiles, scope, std::ssize(frames), series.frame_count, steps};
    const auto bracket_group = [&](int64_t group, std::vector<Key>& keys) {
      bracketer(keys, &brackets[group * quantiles.size()]);
    };
    kernels::cpu::sample(series, frames, wanted, bracket_group, progress, context);
  };
  const auto is_shared = [&](int64_t group) {
    return scope.on_cpu && series.steps_share(group % groups.width);
  };
  std::vector<int64_t> probed(kProbedSteps);
  for (int64_t i = 0; i < kProbedSteps; ++i)
    probed[i] = (groups.horizon - 1) * i / (kProbedSteps - 1);

  // A part tells less than its frames would if they were spread, and its brackets narrow anyway.
  const int64_t size = std::min<int64_t>(sample_size(scope.frames, quantiles),
                                         scope.frames > series.frame_count ? 16384 : INT64_MAX);
  sample(size, 1, [&](int64_t group) {
    return group < groups.cells() &&
           (!is_shared(group) || std::ranges::binary_search(probed, group / groups.width));
  });
  // A pooled group has as many keys as all its cells, and so is worth a larger sample.
  if (groups.horizon > 1) {
    const auto times = static_cast<int64_t>(std::sqrt(groups.horizon));
    sample(std::min<int64_t>(size * times, 65536), groups.horizon,
           [&](int64_t group) { return group >= groups.cells() && !is_shared(group); });
  }
  for (int64_t dimension = 0; dimension < groups.width; ++dimension) {
    if (is_shared(dimension)) share_brackets(groups, dimension, probed, brackets);
  }
  return brackets;
}

kernels::Plan plan_pass(const kernels::Groups& groups, std::vector<Bracket> brackets,
                        std::vector<int64_t> starts, bool may_collect, int64_t workspace) {
  // A quarter of the workspace is for bins and the rest for keys, which go to the smallest first.
  kernels::Plan plan{.groups = groups, .starts = std::move(starts)};
  int64_t room =
      allot_shared(plan, brackets, may_collect ? workspace / 4 * 3 / int64_t{sizeof(Key)} : -1);
  plan.narrows = fit_by_narrowing(brackets, room);
  std::vector<int64_t> sizes(brackets.size());
  std::ranges::transform(brackets, sizes.begin(), &Bracket::between);
  std::ranges::sort(sizes);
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
