#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "host/stats/brackets.hpp"
#include "host/stats/gpu_sample.hpp"
#include "kernels/cpu/keys.hpp"
#include "kernels/cpu/shared_scan.hpp"
#include "kernels/cpu/stats_sample.hpp"
#include "kernels/stats/one_pass.hpp"

namespace stepform::host {
namespace {

using kernels::Key;
using kernels::kMaxKey;
using kernels::cpu::keys_at;
using kernels::cpu::sample_frames;
using std::int64_t;

/// A bracket reaches this many standard deviations of the sample's rank to either side. A miss is
/// then one in two thousand, and costs only another pass over its own dimension.
constexpr double kSigmas = 3.5;
/// From a part of the data the deviation is itself a guess, and a miss reads everything again.
constexpr double kSigmasFromPart = 5.5;
/// A GPU waits and launches anew for one miss among thousands of brackets.
constexpr double kSigmasOnGpu = kernels::SampleRanks::kSigmas;
/// Ranks more, which cover the skew of a rank near an end.
constexpr double kSlack = 3;
/// The steps that are sampled of a dimension whose steps share their values.
constexpr int64_t kProbedSteps = 5;
/// Each source of a mixture reserves room for what its own sample may have missed, so that sample
/// must not shrink as sources are added.
constexpr int64_t kSampleOfASource = 2048;
constexpr int64_t kMostSampled = int64_t{1} << 18;

/// A sample of m costs m per cell, and leaves frames / sqrt(m) keys to collect, the more the nearer
/// the quantiles are to the median. This balances the two.
int64_t sample_size(int64_t frames, const std::vector<double>& quantiles) {
  double deviations = 0;
  for (const double quantile : quantiles) deviations += deviation_of(quantile);
  const double size = 1.5 * std::pow(frames, 2.0 / 3) * std::sqrt(std::max(deviations / 0.2, 1.0));
  return static_cast<int64_t>(std::clamp(size, 256.0, 65536.0));
}

double last_rank(std::span<const Key> keys) {
  return static_cast<double>(std::max<int64_t>(std::ssize(keys) - 1, 0));
}

/// Appends `count` of the keys, at even distances.
void append_evenly(std::span<const Key> keys, int64_t count, std::vector<Key>& out) {
  if (count == std::ssize(keys)) {
    out.insert(out.end(), keys.begin(), keys.end());
    return;
  }
  const int64_t step = (std::ssize(keys) << 32) / std::max<int64_t>(count, 1);
  for (int64_t i = 0; i < count; ++i) out.push_back(keys[(i * step + step / 2) >> 32]);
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

/// What brackets are guessed for.
struct Guess {
  std::span<const GuessSource> sources;
  std::span<const double> shares;
  const std::vector<double>& quantiles;
  double sigmas;

  int64_t frames() const {
    return std::transform_reduce(sources.begin(), sources.end(), int64_t{0}, std::plus(),
                                 std::mem_fn(&GuessSource::frames));
  }
  double part_of_frames(std::size_t source) const {
    return static_cast<double>(sources[source].frames) / static_cast<double>(frames());
  }
  bool is_from_part() const { return std::ranges::any_of(sources, &GuessSource::is_part); }

  /// The key at each quantile of a sample, where that is needed to tell its `clustering`.
  std::vector<Key> middles(std::span<const Key> keys) const {
    if (!is_from_part()) return std::vector<Key>(quantiles.size());
    std::vector<int64_t> ranks(quantiles.size());
    std::ranges::transform(quantiles, ranks.begin(), [&](double quantile) {
      return std::llround(quantile * last_rank(keys));
    });
    return keys_at(keys, ranks);
  }

  /// Adds the two ranks of a sample that bracket a quantile. Its ranks vary `spread` times as much
  /// as those of independent keys, and may be off by `slack` more.
  void add_ranks(std::span<const Key> keys, double quantile, double spread, double slack,
                 std::vector<int64_t>& ranks) const {
    const double last = last_rank(keys);
    const double reach = (is_from_part() ? kSigmasFromPart : sigmas) * deviation_of(quantile) *
                             std::sqrt(last * spread) +
                         slack;
    ranks.push_back(static_cast<int64_t>(std::floor(quantile * last - reach)));
    ranks.push_back(static_cast<int64_t>(std::ceil(quantile * last + reach)));
  }
};

/// Makes each source's brackets of one group, from its sample.
struct Bracketer {
  const Guess& guess;
  int64_t size;
  std::vector<int64_t> sampled_frames;  ///< Of each source.
  int64_t steps;                        ///< That the group pools.
  std::vector<Brackets>& brackets;

  void operator()(int64_t group, kernels::cpu::SampledKeys keys) const {
    const std::size_t first = group * guess.quantiles.size();
    guess.shares.empty() ? of_plain_data(keys.front(), first) : of_mixture(keys, first);
  }

  double clustering_of(std::size_t source, std::span<const Key> keys, Key middle) const {
    return guess.sources[source].is_part() ? clustering(keys, middle) : 1;
  }

  /// The part of a source's values that `count` keys of its sample stand for, and their number.
  std::pair<double, int64_t> scaled_up(std::size_t source, double count) const {
    const double part = std::min(count / static_cast<double>(sampled_frames[source]), 1.0);
    return {part,
            static_cast<int64_t>(part * static_cast<double>(guess.sources[source].frames * steps))};
  }

  void of_plain_data(std::span<const Key> keys, std::size_t first) const {
    const std::vector<double>& quantiles = guess.quantiles;
    std::vector<int64_t> ranks;
    std::vector<double> clusterings;
    for (const Key middle : guess.middles(keys))
      clusterings.push_back(clustering_of(0, keys, middle));
    for (std::size_t i = 0; i < quantiles.size(); ++i)
      guess.add_ranks(keys, quantiles[i], clusterings[i], kSlack, ranks);
    const std::vector<Key> ends = keys_at(keys, ranks);

    for (std::size_t i = 0; i < quantiles.size(); ++i) {
      Bracket& bracket = brackets[0][first + i] = {ends[2 * i], ends[2 * i + 1], 0, quantiles[i]};
      if (bracket.low == bracket.high) continue;
      const auto sampled = static_cast<double>(std::min(ranks[2 * i + 1], std::ssize(keys)) -
                                               std::max<int64_t>(ranks[2 * i], -1));
      const double spare = guess.sigmas * std::sqrt(sampled * clusterings[i]) + 4;
      const auto [share, between] = scaled_up(0, sampled + spare);
      bracket.between = between;
      if (guess.is_from_part())
        bracket.least_room = least_room(quantiles[i], clusterings[i], share);
    }
  }

  /// The quantile of the values so far strays from that of all by `sqrt(frames) / 2` deviations at
  /// most, counted in keys. An interval keeps over half of its room, and must take a first slab.
  int64_t least_room(double quantile, double clustering, double share) const {
    constexpr double kNoise = 1.75;  // What 32 stretches of independent keys may show.
    const auto& [series, frames] = guess.sources.front();
    const double spacing =
        static_cast<double>(series.frame_count) / static_cast<double>(sampled_frames.front());
    const double of_frames = clustering < kNoise ? 1 : 1 + (clustering - 1) * spacing;
    const double stray =
        deviation_of(quantile) * std::sqrt(static_cast<double>(frames) * of_frames) / 2;
    return steps *
           static_cast<int64_t>(std::max(16 * stray, share * kernels::cpu::kSlabFrames) + 64);
  }

  /// The sources' keys, each thinned or repeated to its share, are a sample of the mixture. Its
  /// brackets never narrow, since no one source tells where the mixture's quantile lies.
  void of_mixture(kernels::cpu::SampledKeys keys, std::size_t first) const {
    const std::span<const double> shares = guess.shares;
    double counted = 0;  // Of the sampled frames, by weight: the rest do not reach this group.
    for (std::size_t source = 0; source < keys.size(); ++source) {
      counted += shares[source] * static_cast<double>(keys[source].size()) /
                 static_cast<double>(sampled_frames[source]);
    }
    const double total = counted * static_cast<double>(size);
    std::vector<Key> mixed;
    mixed.reserve(static_cast<std::size_t>(total) + keys.size());
    double slack = kSlack;
    std::vector<double> spreads(keys.size());
    for (std::size_t source = 0; source < keys.size(); ++source) {
      const double due = shares[source] * total;
      const int64_t taken = keys[source].empty() ? 0 : std::llround(due);
      append_evenly(keys[source], taken, mixed);
      slack += std::abs(due - static_cast<double>(taken));
      if (taken == 0) continue;
      spreads[source] =
          shares[source] * due / static_cast<double>(std::min(taken, std::ssize(keys[source])));
    }

    const std::vector<Key> middles = guess.middles(mixed);
    std::vector<int64_t> ranks;
    std::vector<double> clusterings;  // For each quantile and source.
    for (std::size_t i = 0; i < middles.size(); ++i) {
      double spread = 0;
      for (std::size_t source = 0; source < keys.size(); ++source) {
        clusterings.push_back(clustering_of(source, keys[source], middles[i]));
        spread += spreads[source] * clusterings.back();
      }
      guess.add_ranks(mixed, guess.quantiles[i], spread, slack, ranks);
    }
    const std::vector<Key> ends = keys_at(mixed, ranks);

    for (std::size_t at = 0; at < clusterings.size(); ++at) {
      const std::size_t i = at / keys.size();
      const std::size_t source = at % keys.size();
      Bracket& bracket = brackets[source][first + i] = {ends[2 * i], ends[2 * i + 1], 0, 0};
      const auto counts = kernels::cpu::count_against(keys[source], bracket.low, bracket.high);
      bracket.quantile = own_quantile(guess.quantiles[i], {counts.below, counts.inside()},
                                      std::ssize(keys[source]));
      // The most that a count may stand for, even if it is 0.
      const double reach = guess.sigmas * std::sqrt(clusterings[at]) / 2;
      const double root = reach + std::sqrt(static_cast<double>(counts.between) + reach * reach);
      if (bracket.low < bracket.high) bracket.between = scaled_up(source, root * root).second;
    }
  }
};

/// Gives all the groups of a dimension the brackets that span those of its probed steps. A quantile
/// moves little from one step to the next, and the pooled one lies among the steps'.
void share_brackets(const kernels::Groups& groups, int64_t dimension,
                    const std::vector<int64_t>& probed, double part, Brackets& brackets) {
  const int64_t each = std::ssize(brackets) / groups.count();
  for (int64_t i = 0; i < each; ++i) {
    Bracket shared{kMaxKey, -kMaxKey, 0, brackets[dimension * each + i].quantile, 0, part};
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

/// How many frames each source gives to a sample of `size`.
///
/// A mixture's are drawn by its shares, however few frames a source has. A large source of little
/// weight gives more than that, which only tell how much room its keys need.
std::vector<int64_t> sample_sizes(const Guess& guess, int64_t size) {
  constexpr double kFewest = 64;
  if (guess.shares.empty()) return {std::min(size, guess.sources.front().series.frame_count)};
  std::vector<int64_t> sizes;
  for (std::size_t source = 0; source < guess.sources.size(); ++source) {
    const double share = std::max(guess.shares[source], guess.part_of_frames(source) / 4);
    sizes.push_back(std::llround(std::max(share * static_cast<double>(size), kFewest)));
  }
  return sizes;
}

}  // namespace

std::vector<Brackets> guess_brackets(std::span<const GuessSource> sources,
                                     std::span<const double> shares,
                                     const std::vector<double>& quantiles, bool for_gpu,
                                     const kernels::Progress& progress, const Context& context) {
  const Guess guess{sources, shares, quantiles, for_gpu ? kSigmasOnGpu : kSigmas};
  const kernels::Series& series = sources.front().series;
  const kernels::Groups groups{series.rows.horizon, series.relative.width};
  std::vector brackets(sources.size(), Brackets(groups.count() * quantiles.size()));
  const auto sample = [&](int64_t size, int64_t steps, const std::function<bool(int64_t)>& wanted) {
    const Bracketer bracketer{guess, size, sample_sizes(guess, size), steps, brackets};
    std::vector<kernels::cpu::SampledFrames> sampled;
    for (std::size_t source = 0; source < sources.size(); ++source) {
      const kernels::Series& own = sources[source].series;
      sampled.push_back({own, sample_frames(own.frame_count, bracketer.sampled_frames[source])});
    }
    const auto take = context.device.is_cuda() ? sample_on_gpu : kernels::cpu::sample;
    take(sampled, wanted, std::cref(bracketer), progress, context);
  };
  const bool may_share =
      !for_gpu && std::ranges::all_of(sources, kernels::cpu::sharing_pays, &GuessSource::series);
  const auto is_shared = [&](int64_t group) {
    return may_share && series.steps_share(group % groups.width);
  };
  std::vector<int64_t> probed(kProbedSteps);
  for (int64_t i = 0; i < kProbedSteps; ++i)
    probed[i] = (groups.horizon - 1) * i / (kProbedSteps - 1);

  // A part tells less than its frames would if they were spread, and its brackets narrow anyway.
  int64_t size = sample_size(guess.frames(), quantiles);
  if (guess.is_from_part()) {
    const int64_t by_sources = std::min(kSampleOfASource * (std::ssize(sources) - 1), kMostSampled);
    size = std::max(std::min<int64_t>(size, 16384), by_sources);
  }
  sample(size, 1, [&](int64_t group) {
    return group < groups.cells() &&
           (!is_shared(group) || std::ranges::binary_search(probed, group / groups.width));
  });
  // A pooled group has as many keys as all its cells, and so is worth a larger sample.
  if (groups.horizon > 1) {
    const auto times = static_cast<int64_t>(std::sqrt(groups.horizon));
    sample(std::clamp<int64_t>(65536, size, size * times), groups.horizon,
           [&](int64_t group) { return group >= groups.cells() && !is_shared(group); });
  }
  for (std::size_t source = 0; source < sources.size(); ++source) {
    // Half of the shared room goes by the sources' sizes, and half to each alike.
    const double part =
        (guess.part_of_frames(source) + 1.0 / static_cast<double>(sources.size())) / 2;
    for (int64_t dimension = 0; dimension < groups.width; ++dimension) {
      if (is_shared(dimension)) share_brackets(groups, dimension, probed, part, brackets[source]);
    }
  }
  return brackets;
}

}  // namespace stepform::host
