// The first pass over data so short that a dimension's columns stay in the cache.
//
// Each cell is then finished before the next begins. So the steps before it give its brackets, in
// place of a sample, its keys never leave the cache, and a miss costs only another sweep of it.

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "kernels/cpu/forecast.hpp"
#include "kernels/cpu/heartbeat.hpp"
#include "kernels/cpu/shared_scan.hpp"
#include "kernels/cpu/sieve.hpp"
#include "kernels/cpu/slab_columns.hpp"
#include "kernels/cpu/stats_sample.hpp"
#include "kernels/stats/one_pass.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Dimensions that are turned into columns together: a cache line of each row.
constexpr int64_t kDimensionsAtOnce = 16;
constexpr KeyRange kAllKeys{-kMaxKey, kMaxKey};

/// The frames from which brackets are guessed where there is no forecast.
class Picks {
 public:
  struct Place {
    int64_t row;
    int64_t frame;
  };

  explicit Picks(const Series& series) : series_(series) {
    const double balanced = std::pow(series.frame_count, 2.0 / 3);
    const double pooled = std::min(balanced * std::sqrt(series.rows.horizon), 65536.0);
    std::minstd_rand random(series.frame_count);
    for (const int64_t frame : sample_frames(series.frame_count, std::llround(pooled))) {
      const auto step = static_cast<int64_t>(random() % series.rows.horizon);
      add(episode_of(frame), frame, step, pooled_);
    }
    for (const int64_t frame : sample_frames(series.frame_count, std::llround(balanced / 2)))
      frames_.emplace_back(episode_of(frame), frame);
  }

  const std::vector<Place>& pooled() const { return pooled_; }

  std::vector<Place> at(int64_t step) const {
    std::vector<Place> places;
    places.reserve(frames_.size());
    for (const auto& [episode, frame] : frames_) add(episode, frame, step, places);
    return places;
  }

 private:
  Episode episode_of(int64_t frame) const {
    return series_.episode(find_episode(series_.offsets, series_.episode_count, frame));
  }

  void add(Episode episode, int64_t frame, int64_t step, std::vector<Place>& places) const {
    if (series_.counts(episode, frame, step))
      places.push_back({series_.rows.row(episode, frame, step), frame});
  }

  const Series& series_;
  std::vector<Place> pooled_;
  std::vector<std::pair<Episode, int64_t>> frames_;
};

/// What is known of one quantile of a group.
struct Search : Interval {
  IntervalCounts counts;
  std::vector<Key> keys;  ///< Those strictly between the ends.

  void start(KeyRange range) {
    low = range.low;
    high = range.high;
    counts = {};
    keys.clear();
  }

  /// The two ranks that a quantile of `count` values lies between.
  std::array<Located, 2> locate(double wanted, int64_t count) const {
    const double position = position_of(wanted, count);
    std::array<int64_t, 2> ranks{static_cast<int64_t>(std::floor(position)),
                                 static_cast<int64_t>(std::ceil(position))};
    for (int64_t& rank : ranks) rank -= counts.below + counts.at_low;
    std::array<Key, 2> found{};
    const auto first = std::ranges::lower_bound(ranks, 0);
    select(keys, {first, std::ranges::lower_bound(ranks, counts.between)},
           found.data() + (first - ranks.begin()));

    const int64_t through = counts.below + counts.inside();
    const auto at = [&](int side) -> Located {
      const int64_t rank = ranks[side];
      if (rank < -counts.at_low) return {-kMaxKey, low - 1, 0, counts.below};
      if (rank >= counts.between + counts.at_high)
        return {high + 1, kMaxKey, through, count - through};
      const Key key = rank < 0 ? low : rank < counts.between ? found[side] : high;
      return {key, key, 0, 0};
    };
    return {at(0), at(1)};
  }

  bool holds(double wanted, int64_t count) const {
    const double position = position_of(wanted, count);
    return std::floor(position) >= static_cast<double>(counts.below) &&
           std::ceil(position) < static_cast<double>(counts.below + counts.inside());
  }

  /// How far a quantile may stray by chance: three deviations of its rank, in values. It stays
  /// finite in a range that holds nothing.
  double noise(double wanted, const Moments& cell) const {
    const double ranks =
        3 * std::sqrt(static_cast<double>(cell.count) * wanted * (1 - wanted)) + 16;
    const double span =
        double{value_of(std::min(high, cell.max))} - value_of(std::max(low, cell.min));
    return span * ranks / (static_cast<double>(counts.inside()) + ranks / 2);
  }
};

/// Finds all the statistics of one dimension.
class DimensionPass {
 public:
  DimensionPass(const SlabColumns& columns, const Part& part, const Groups& groups,
                const Picks& picks, std::span<const double> quantiles, OnePassResult& result)
      : columns_(columns),
        part_(part),
        groups_(groups),
        picks_(picks),
        quantiles_(quantiles),
        result_(result),
        forecasts_(quantiles.size()),
        own_(quantiles.size()),
        pooled_(quantiles.size()) {}

  void run() {
    const std::vector<KeyRange> ranges = brackets_from(picks_.pooled());
    for (std::size_t i = 0; i < quantiles_.size(); ++i) {
      own_[i].quantile = pooled_[i].quantile = static_cast<float>(quantiles_[i]);
      pooled_[i].start(ranges[i]);
    }
    int64_t count = 0;
    for (int64_t step = 0; step < groups_.horizon; ++step) {
      const int64_t cell = step * groups_.width + part_.model.column;
      const Moments moments = result_.cells[cell] = search_cell(step);
      if (moments.count == 0) continue;
      count += moments.count;
      for (std::size_t i = 0; i < quantiles_.size(); ++i) {
        const auto [lower, upper] = report(cell, i, own_[i], moments.count);
        const double half_gap = (double{value_of(upper.low)} - value_of(lower.low)) / 2;
        forecasts_[i].learn(value_of(lower.low) + half_gap,
                            own_[i].noise(quantiles_[i], moments) + half_gap);
      }
    }
    for (std::size_t i = 0; i < quantiles_.size() && count > 0; ++i)
      report(groups_.pooled(part_.model.column), i, pooled_[i], count);
  }

 private:
  /// Sweeps a cell until each of its own searches holds its quantile. A forecast that misses gives
  /// way to a sample's bracket, and that to all the keys.
  Moments search_cell(int64_t step) {
    std::vector<KeyRange> sampled;
    const auto from_sample = [&](std::size_t i) {
      if (sampled.empty()) sampled = brackets_from(picks_.at(step));
      return sampled[i];
    };
    std::vector<int64_t> below_before;
    for (std::size_t i = 0; i < quantiles_.size(); ++i) {
      const std::optional<KeyRange> forecast = forecasts_[i].next();
      own_[i].start(forecast ? *forecast : from_sample(i));
      aimed_.insert(aimed_.end(), {&own_[i], &pooled_[i]});
      below_before.push_back(pooled_[i].counts.below);
    }
    const Moments moments = sweep_cell(step, true);
    if (moments.count == 0) return moments;

    // A pooled quantile lies elsewhere among one step's values, and the sieve should know where.
    for (std::size_t i = 0; i < quantiles_.size(); ++i) {
      pooled_[i].quantile = static_cast<float>(pooled_[i].counts.below - below_before[i]) /
                            static_cast<float>(moments.count);
    }
    for (const bool is_last_try : {false, true}) {
      for (std::size_t i = 0; i < quantiles_.size(); ++i) {
        if (own_[i].holds(quantiles_[i], moments.count)) continue;
        own_[i].start(is_last_try || !forecasts_[i].next() ? kAllKeys : from_sample(i));
        aimed_.push_back(&own_[i]);
      }
      if (!aimed_.empty()) sweep_cell(step, false);
    }
    return moments;
  }

  /// Adds a cell's values to the searches in `aimed_`, which it empties.
  Moments sweep_cell(int64_t step, bool wants_moments) {
    sieve_.aim(std::span(aimed_));
    const auto drain = [&] {
      sieve_.drain(std::span(aimed_),
                   [](Search& search, const IntervalCounts& found, std::span<const Key> keys) {
                     search.counts += found;
                     search.keys.insert(search.keys.end(), keys.begin(), keys.end());
                   });
    };
    Moments moments = kNoMoments;
    std::array<FrameRun, 64> room;
    SlabColumns::Cursor cursor = columns_.start();
    while (true) {
      const auto runs = columns_.read(part_.slot, step, cursor, Sieve::kRun, room);
      if (runs.empty()) break;
      if (wants_moments) {
        moments = moments.merged(sieve_.add(runs, moments));
      } else {
        sieve_.add(runs);
      }
      if (sieve_.is_full()) drain();
    }
    drain();
    aimed_.clear();
    return moments;
  }

  /// For each quantile, keys four deviations of a sample's rank to either side of it.
  std::vector<KeyRange> brackets_from(std::span<const Picks::Place> places) const {
    std::vector<Key> keys(places.size());
    std::ranges::transform(places, keys.begin(), [&](Picks::Place place) {
      return key_of(columns_.value_at(part_.slot, place.row, place.frame));
    });
    std::vector<int64_t> ranks;
    for (const double quantile : quantiles_) {
      const double rank = position_of(quantile, std::max<int64_t>(std::ssize(keys), 1));
      const double reach = 4 * std::sqrt(rank * (1 - quantile)) + 3;
      ranks.insert(ranks.end(), {std::llround(rank - reach), std::llround(rank + reach)});
    }
    const std::vector<Key> ends = keys_at(keys, ranks);
    std::vector<KeyRange> ranges;
    for (std::size_t i = 0; i < ends.size(); i += 2) ranges.push_back({ends[i], ends[i + 1]});
    return ranges;
  }

  std::array<Located, 2> report(int64_t group, std::size_t i, const Search& search, int64_t count) {
    const std::array<Located, 2> found = search.locate(quantiles_[i], count);
    std::ranges::copy(found, &result_.ranks[2 * (group * quantiles_.size() + i)]);
    return found;
  }

  const SlabColumns& columns_;
  const Part& part_;
  Groups groups_;
  const Picks& picks_;
  std::span<const double> quantiles_;
  OnePassResult& result_;
  // These three have an element for each quantile.
  std::vector<Forecast> forecasts_;
  std::vector<Search> own_;  // Of the current cell.
  std::vector<Search> pooled_;
  std::vector<Search*> aimed_;
  Sieve sieve_;
};

}  // namespace

bool one_pass_pays(const Series& series, int64_t quantiles, int64_t workspace) {
  // With fewer frames or steps, the samples for the first steps cost what the forecasts save.
  constexpr int64_t kLeastFrames = 4096;
  constexpr int64_t kLeastSteps = 8;
  constexpr int64_t kMostFrames = int64_t{1} << 19;  // A dimension's two columns are 4 MiB.
  // Bounds a dimension's time, which no other thread shares, and its pooled keys to some 16 MB.
  constexpr int64_t kMostWork = int64_t{1} << 27;
  const int64_t frames = series.frame_count;
  const int64_t width = series.relative.width;
  if (quantiles == 0 || !series.parts.empty() || frames < kLeastFrames || frames > kMostFrames ||
      series.rows.horizon < kLeastSteps ||
      frames * series.rows.horizon * std::max<int64_t>(quantiles, 4) > kMostWork ||
      (2 * std::min(width, kDimensionsAtOnce) + 1) * frames * int64_t{sizeof(float)} > workspace) {
    return false;
  }
  // A scan is about four times as quick as this on dimensions whose steps share their values, and
  // half as quick on the others.
  int64_t shared = 0;
  for (int64_t dimension = 0; dimension < width; ++dimension)
    shared += series.steps_share(dimension) ? 1 : 0;
  return 2 * shared <= width || !sharing_pays(series);
}

OnePassResult one_pass(const Series& series, const std::vector<double>& quantiles,
                       const Progress& progress, const Context& context) {
  const Groups groups{series.rows.horizon, series.relative.width};
  OnePassResult result{kNoFault, std::vector(groups.cells(), kNoMoments),
                       std::vector<Located>(2 * groups.count() * quantiles.size())};
  const Picks picks(series);
  SlabColumns columns(series, {}, series.frame_count);
  Heartbeat heartbeat(progress);
  for (int64_t first = 0; first < groups.width; first += kDimensionsAtOnce) {
    std::vector<Part> parts(std::min(kDimensionsAtOnce, groups.width - first));
    for (int64_t i = 0; i < std::ssize(parts); ++i) parts[i] = series.part_of(first + i);
    columns.set_parts(std::move(parts));
    // Later dimensions are still loaded after a fault, since they may have an earlier one.
    result.fault = std::min(result.fault, columns.load({series, 0, series.frame_count}, context));
    if (result.fault != kNoFault) continue;
    runtime::run_tasks(
        std::ssize(columns.parts()), runtime::thread_limit(context), [&](int64_t task, int worker) {
          heartbeat.beat(worker);
          DimensionPass(columns, columns.parts()[task], groups, picks, quantiles, result).run();
        });
  }
  return result;
}

}  // namespace stepform::kernels::cpu
