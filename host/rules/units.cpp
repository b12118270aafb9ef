// An excess is how many times the usual magnitude on one side is the largest on the other. The real
// figures are of nine datasets' episodes, against each other and against the whole.

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

#include "host/recipe/derived.hpp"
#include "host/rules/pooled.hpp"
#include "host/rules/rare_ranges.hpp"
#include "host/rules/series.hpp"
#include "host/rules/units.hpp"
#include "host/rules/words.hpp"
#include "host/spelling.hpp"
#include "stepform/codec.hpp"

namespace stepform::host {
namespace {

using std::int64_t;
using Track = std::span<const Magnitude>;

constexpr int kUsual = 0;
constexpr int kLargest = 1;
constexpr int kDeviation = 2;

// In most dimensions of a role, real data reaches 1.0, and with degrees for radians starts at 14.
constexpr double kExcessOfMost = 8;
// One or two dimensions may well leave their range, as a mouse's do, so among more they say
// nothing.
constexpr std::size_t kLeastUnitDimensions = 3;
// Where they are the whole role: one real column reaches 7.2, or 13 as a delta, and two reach 5.4.
constexpr std::array kExcessOfAll{20.0, 12.0};
// Three neighbours, as a position's are, reach 3.0. Millimetres for metres give 1,000 over the
// largest value in usual ones, which is 1 to 5 in the median column of a real role.
constexpr double kExcessOfLength = 100;
// Below this, three dimensions may be of a limb that rests at 0. A real one's reach 0.003.
constexpr double kLeastPosition = 0.01;
constexpr int64_t kLeastUnitFrames = 24;
constexpr int64_t kMostUnitFrames = 256;

// Of the data that statistics were made from, at most 2% lies outside their usual quantiles.
constexpr double kMostLargeShare = 0.1;
// So many sampled frames on end show a stretch in other units.
constexpr int64_t kLargeRun = 16;
// An action that was fitted with a smaller range than this may encode a step of 1 beyond 1,000.
constexpr double kRestingRange = 1e-3;

std::vector<Magnitude> magnitudes_of_rows(const Array& values) {
  const int64_t width = values.shape()[-1];
  const int64_t size = values.view().size();
  std::vector<Magnitude> each;
  Series column;
  for (int64_t d = 0; d < width; ++d) {
    column.clear();
    for (int64_t at = d; at < size; at += width) {
      if (std::isfinite(values.data<float>()[at])) column.push_back(values.data<float>()[at]);
    }
    const double centre = mean(column);
    const double deviation = std::sqrt(mean_over(
        column, [&](std::size_t i) { return (column[i] - centre) * (column[i] - centre); }));
    for (double& value : column) value = std::abs(value);
    each.push_back({std::min(std::hypot(centre, deviation), quantile(column, 0.99)),
                    largest(column), deviation});
  }
  return each;
}

Magnitudes sampled_magnitudes(const Pooled& data, const ChunkerOptions& cut = {}) {
  const std::vector<int64_t> sample = data.sample(1);
  const int64_t count = std::ssize(sample) / 3;
  if (count < kLeastUnitFrames) return {};
  std::vector<int64_t> rows(std::min(count, kMostUnitFrames));
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    rows[i] = sample[count + i * count / std::ssize(rows)];
  const Episodes found = data.gathered(rows, cut);
  Magnitudes each{magnitudes_of_rows(found.actions), {}};
  if (found.state) each[1] = magnitudes_of_rows(*found.state);
  return each;
}

/// From the fields of a `step` if there are such, and else from the pooled ones.
std::vector<Magnitude> magnitudes_in(const FittedTrack& track, int64_t step) {
  const auto field = [&](const std::string& name) {
    Series row(track.width, NAN);
    for (const std::string& own : {name, kPerTimestampPrefix + name}) {
      const auto found = track.stats.find(own);
      if (found == track.stats.end() || found->second.shape().rank() == 0) continue;
      const int64_t width = found->second.shape()[-1];
      const int64_t first = own == name ? 0 : step * width;
      if (width < track.width || first + width > found->second.view().size()) continue;
      for (int64_t d = 0; d < track.width; ++d)
        row[d] = std::abs(found->second.data<double>()[first + d]);
    }
    return row;
  };
  const std::array fields{field("q01"), field("q99"), field("mean"),
                          field("std"), field("min"), field("max")};
  const auto& [low, high, centre, deviation, least, most] = fields;
  std::vector<Magnitude> each;
  for (int64_t d = 0; d < track.width; ++d) {
    const double bulk = std::fmax(low[d], high[d]);
    // openpi's files have no extremes.
    const double reach = std::fmax(std::fmax(least[d], most[d]), bulk);
    const double usual = std::fmin(std::hypot(centre[d], deviation[d]), bulk);
    each.push_back({reach > 0 ? usual : NAN, reach, deviation[d]});
  }
  return each;
}

/// Of each dimension of `large` over `small`, or 0 if one of them is not known or always 0.
Series excesses(Track large, Track small) {
  Series each(std::min(large.size(), small.size()));
  for (std::size_t d = 0; d < each.size(); ++d) {
    if (large[d][kUsual] > 0 && small[d][kUsual] > 0)
      each[d] = large[d][kUsual] / small[d][kLargest];
  }
  return each;
}

struct Excess {
  double factor = 0;   ///< 0 if it is too small to be of other units.
  int64_t first = -1;  ///< Of three dimensions, unless it is of most.
};

/// A role of one or two dimensions must also move so much more, or it may only be elsewhere.
Excess excess_of_all(Track large, Track small) {
  Series each = excesses(large, small);
  for (std::size_t d = 0; d < each.size(); ++d) {
    const bool moves = large[d][kDeviation] > 0 && small[d][kDeviation] > 0;
    each[d] = moves ? std::min(each[d], large[d][kDeviation] / small[d][kDeviation]) : 0;
  }
  std::erase(each, 0.0);
  if (each.empty() || std::ranges::min(each) < kExcessOfAll.at(each.size() - 1)) return {};
  return {std::ranges::min(each)};
}

/// `least_size` is what some dimension of a position must have in `small`.
Excess excess_of(Track large, Track small, double least_size) {
  const Series each = excesses(large, small);
  if (each.size() < kLeastUnitDimensions) return excess_of_all(large, small);
  Series known = each;
  std::erase(known, 0.0);
  if (known.size() < kLeastUnitDimensions) return {};
  std::ranges::sort(known, std::greater());
  const double most = known[std::max(known.size() / 2, kLeastUnitDimensions - 1)];
  if (most >= kExcessOfMost) return {most};
  for (int64_t d = 0; d + 3 <= std::ssize(each); ++d) {
    const double factor = std::min({each[d], each[d + 1], each[d + 2]});
    const double size = std::max({small[d][kUsual], small[d + 1][kUsual], small[d + 2][kUsual]});
    if (factor >= kExcessOfLength && size > least_size) return {factor, d};
  }
  return {};
}

/// What some data's magnitudes are compared with.
struct Reference {
  Magnitudes like;
  const char* name;
  ChunkerOptions cut{};    ///< What gives such values.
  bool is_fitted = false;  ///< Far larger values than a fit's are wrong, even if its limb rested.
};

void compare_units(const Pooled& data, const Reference& reference, const RecipeOptions& options) {
  const Magnitudes own = sampled_magnitudes(data, reference.cut);
  const Magnitudes& like = reference.like;
  const std::array is_relative{reference.cut.delta.reads_state(),
                               reference.cut.state_relative.reads_state()};
  // An idle robot's motions are small, so a state that can be judged decides.
  const Series of_state = excesses(like[1], own[1]);
  const auto known = static_cast<std::size_t>(std::ranges::count_if(of_state, std::identity()));
  const bool state_decides =
      !is_relative[1] && known > 0 && known >= std::min(of_state.size(), kLeastUnitDimensions);
  for (const std::size_t role : {1U, 0U}) {
    const Excess larger =
        excess_of(own[role], like[role], reference.is_fitted ? 0 : kLeastPosition);
    Excess smaller = excess_of(like[role], own[role], is_relative[role] ? 0 : kLeastPosition);
    if ((role == 0 && state_decides) || (is_relative[role] && smaller.factor < kExcessOfLength))
      smaller = {};
    const auto [factor, first] = larger.factor > smaller.factor ? larger : smaller;
    if (factor == 0) continue;
    refuse(
        "large_state",
        message(data.place(),
                first < 0 ? "most dimensions" : message("dimensions ", first, " to ", first + 2),
                " of the ", name_of(kRoles[role]), " are at least ", digits(std::floor(factor), 6),
                " times ", larger.factor > smaller.factor ? "larger" : "smaller", " than in ",
                reference.name, ", as if in other units, such as ",
                factor < kExcessOfLength ? "degrees and radians" : "millimetres and metres",
                ": convert them, or fit each dataset by itself"),
        options.accept);
  }
}

/// What gives the state's rows as its statistics count them.
ChunkerOptions cut_of_state(const RecipeOptions& options) {
  ChunkerOptions cut{.state_relative = options.parts(Role::kState)};
  if (pools_history(cut.state_relative)) cut.window.state_steps = options.window.state_steps;
  return cut;
}

/// The largest encoded value of a dimension, if it is often far out, and else 0. Each is of one row
/// in every `steps`, from row `first` on.
float often_far_out(const Array& state, const Array& encoded, const NormStats& stats, int64_t d,
                    int64_t first, int64_t steps) {
  const int64_t width = state.shape()[-1];
  const int64_t count = state.shape()[0];
  const auto bound = [&](const char* name) {
    const bool is_there = stats.contains(name) && stats.at(name).view().size() >= width;
    return is_there ? stats.at(name).data<double>()[d] : NAN;
  };
  const double low = bound("min");
  const double high = bound("max");
  int64_t large = 0;
  int64_t run = 0;
  float most = 0;
  for (int64_t row = 0; row < count && run < kLargeRun; ++row) {
    const int64_t at = (row * steps + first) * width + d;
    const float size = std::abs(encoded.data<float>()[at]);
    const bool was_seen = state.data<float>()[at] >= low && state.data<float>()[at] <= high;
    run = size > Codec::kLargestState && !was_seen ? run + 1 : 0;
    large += static_cast<int64_t>(run > 0);
    most = std::max(most, size);
  }
  const double share = static_cast<double>(large) / static_cast<double>(count);
  return run == kLargeRun || share > kMostLargeShare ? most : 0;
}

/// Widens `ends`, a low and a high one for each of the `columns`, to the rows that chunks hold.
void widen_to_rows(const EpisodesView& rows, const ChunkWindow& window,
                   const std::vector<int64_t>& columns, std::vector<std::array<float, 2>>& ends) {
  const int64_t hold = std::max<int64_t>(window.hold_window, 1);
  const int64_t unseen_first = (std::max<int64_t>(window.first_step, 0) + hold - 1) / hold * hold;
  const int64_t unseen_last =
      std::max<int64_t>(-window.first_step - (window.horizon - 1) * window.stride, 0);
  const std::span offsets = checked_offsets(rows.offsets, rows.actions.shape[0]);
  const auto* const values = static_cast<const float*>(rows.actions.data);
  for (std::size_t e = 0; e + 1 < offsets.size(); ++e) {
    for (int64_t row = offsets[e] + unseen_first; row < offsets[e + 1] - unseen_last; row += hold) {
      for (std::size_t i = 0; i < columns.size(); ++i) {
        const float value = values[row * rows.actions.shape[1] + columns[i]];
        if (!std::isfinite(value)) continue;
        ends[i] = {std::min(ends[i][0], value), std::max(ends[i][1], value)};
      }
    }
  }
}

}  // namespace

Magnitudes magnitudes_of(const EpisodesView& episodes, const DataNames& names,
                         const Context& context) {
  const std::vector<Pooled> each = Pooled::each_of(episodes, names, context);
  return each.empty() ? Magnitudes{} : sampled_magnitudes(each[0]);
}

void check_units(const EpisodesView& episodes, const RecipeOptions& options,
                 const Magnitudes& first, const DataNames& names, const Context& context) {
  for (const Pooled& data : Pooled::each_of(episodes, names, context))
    compare_units(data, {first, "the first dataset"}, options);
}

void check_units(const EpisodesView& episodes, const Recipe& recipe, const DataNames& names,
                 const Context& context) {
  const RecipeOptions& options = recipe.options;
  Reference reference{{}, "the statistics", cut_of_state(options), true};
  reference.cut.delta = options.parts(Role::kActions);
  reference.cut.window.hold_window = options.window.hold_window;
  // Deltas show their units best where they have the most motion.
  const int64_t step = reference.cut.delta.reads_state() ? options.window.horizon - 1 : 0;
  reference.cut.window.first_step = options.window.first_step + step * options.window.stride;
  reference.like = {magnitudes_in(recipe.actions, step), magnitudes_in(recipe.state, 0)};
  for (const Pooled& data : Pooled::each_of(episodes, names, context))
    compare_units(data, reference, options);
}

void check_encoded_state(const EpisodesView& episodes, const Recipe& recipe, const DataNames& names,
                         const Context& context) {
  const TrackOptions track = recipe.options.track(Role::kState);
  if (!episodes.state || recipe.state.width == 0 || track.mode == Scaling::kIdentity || track.clip)
    return;
  const Normalizer normalizer = recipe.normalizer(Role::kState);
  const ChunkerOptions cut = cut_of_state(recipe.options);
  const std::vector<int64_t> columns = stored_columns(cut.state_relative, episodes.state->shape[1]);
  const std::vector<int64_t>& history = cut.window.state_steps;
  const int64_t steps = std::max<int64_t>(std::ssize(history), 1);
  const int64_t farthest =
      std::ranges::max_element(history, {}, [](int64_t step) { return std::abs(step); }) -
      history.begin();

  for (const Pooled& data : Pooled::each_of(episodes, names, context)) {
    const std::vector<int64_t> rows = data.sample(1);
    const int64_t count = std::ssize(rows) / 3;
    const Array state = *data.gathered(std::span(rows).subspan(count, count), cut).state;
    const Array encoded(DType::kFloat32, state.shape());
    normalizer.normalize(state.view(), encoded.view());
    for (int64_t d = 0; d < std::ssize(columns); ++d) {
      const float most = often_far_out(state, encoded, recipe.state.stats, d, farthest, steps);
      if (most == 0) continue;
      refuse("large_state",
             message(data.place(), "state ", label(names.state, columns[d]), " encodes to ",
                     digits(most, 4), ", far outside its statistics: ",
                     "check its units, fit again, or give ", option("clip")),
             recipe.options.accept);
    }
  }
}

void check_resting_actions(const EpisodesView& episodes, const Recipe& recipe,
                           const DataNames& names, const Context& context) {
  const NormStats& stats = recipe.actions.stats;
  const int64_t width = recipe.actions.width;
  const auto has = [&](const char* name) {
    return stats.contains(name) && stats.at(name).view().size() >= width;
  };
  const bool is_plain = episodes.actions.dtype == DType::kFloat32 && episodes.actions.is_dense();
  if (!is_plain || episodes.starts || !has("min") || !has("max")) return;
  const double* const least = stats.at("min").data<double>();
  const double* const most = stats.at("max").data<double>();
  const Delta parts = recipe.options.parts(Role::kActions);
  const std::vector<bool> is_relative = relative_dimensions(parts, width);
  const std::vector<int64_t> stored = stored_columns(parts, episodes.actions.shape[1]);
  std::vector<int64_t> resting;
  std::vector<int64_t> columns;
  std::vector<std::array<float, 2>> fitted;
  for (int64_t d = 0; d < std::min(width, std::ssize(stored)); ++d) {
    if (is_relative[d] || !(most[d] - least[d] < kRestingRange)) continue;
    resting.push_back(d);
    columns.push_back(stored[d]);
    fitted.push_back({static_cast<float>(least[d]), static_cast<float>(most[d])});
  }
  if (resting.empty()) return;

  const ChunkWindow& window = recipe.options.window;
  for (const Pooled& data : Pooled::each_of(episodes, names, context)) {
    auto ends = fitted;
    data.scanned([&](const EpisodesView& rows) { widen_to_rows(rows, window, columns, ends); });
    for (int end = 0; end < 2 && ends != fitted; ++end) {
      std::vector<float> step(width);
      for (std::size_t i = 0; i < resting.size(); ++i) step[resting[i]] = ends[i].at(end);
      const Array encoded(DType::kFloat32, {1, width});
      recipe.normalizer(Role::kActions).normalize({step.data(), {1, width}}, encoded.view());
      for (std::size_t i = 0; i < resting.size(); ++i) {
        const float target = encoded.data<float>()[resting[i]];
        if (ends[i].at(end) == fitted[i].at(end) || std::abs(target) <= Codec::kLargestState)
          continue;
        refuse("large_state",
               message(data.place(), "action ", label(names.actions, columns[i]), " rested at ",
                       digits(fitted[i].at(end), 4), " in the fit, so its ",
                       digits(ends[i].at(end), 4), " encodes to ", digits(target, 4),
                       ": fit to this data too, or give ", option("clip")),
               recipe.options.accept);
      }
    }
  }
}

}  // namespace stepform::host
