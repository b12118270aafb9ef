// The range of a cell whose quantiles miss all of its motion, as a rarely used gripper's do.

#include <algorithm>

#include "host/recipe/derived.hpp"
#include "host/rules/rare_ranges.hpp"
#include "stepform/rules.hpp"

namespace stepform {
namespace host {
namespace {

using std::int64_t;

// How many of the quantiles' ranges a cell may reach beyond them. Real absolute values reach 19,
// and real deltas 123, at a recorder's blank rows. A gripper with noise of 0.1% of its stroke has
// 213.
constexpr double kMostRanges = 40;
constexpr double kMostRangesOfDelta = 160;
// Far values that are rarer than this are a sensor's glitches, which quantiles are meant to ignore.
constexpr double kLeastUsedShare = 1e-3;
// A gripper with noise of 1% reaches only 22 ranges, and with 3% 8, so below 40 a cell must also
// look like one. Real cells that reach out on one side have up to 5.0, but for an idle finger whose
// whole reach is 0.007, and blank rows.
constexpr double kMostRangesOfStroke = 7;
// Real cells that reach as far on both sides do so by glitches, with shares of up to 0.0019, from 7
// ranges on.
constexpr double kLeastShareOfBothSides = 4e-3;

struct CellRange {
  double low;  ///< This and the next are the quantiles.
  double high;
  double least;
  double most;
  double deviation;

  double spread() const { return high - low; }
  double reach() const { return std::max(most - low, high - least); }
  /// About that of the values which lie far out.
  double far_share() const { return deviation * deviation / (reach() * reach()); }
  bool reaches(double ranges) const { return reach() > ranges * std::max(spread(), kNoSpread); }
  bool is_one_sided() const { return std::min(most - high, low - least) < spread(); }
  /// A recorder's blank rows give this to several dimensions.
  bool has_stray_zero() const { return (least == 0 && low > 0) || (most == 0 && high < 0); }

  bool is_missed(bool is_relative, bool has_blank_rows) const {
    if (spread() >= kNoSpread && far_share() < kLeastUsedShare) return false;
    if (is_relative) return reaches(kMostRangesOfDelta);
    const bool is_blank = has_blank_rows && has_stray_zero() && std::max(low, -high) > spread();
    const bool is_stroke = reach() > kLeastStroke && !is_blank &&
                           (is_one_sided() || far_share() > kLeastShareOfBothSides);
    return reaches(is_stroke ? kMostRangesOfStroke : kMostRanges);
  }
};

/// That of the low quantile's fields, or 0 if there are none.
int64_t quantiles_width(const NormStats& stats, const TrackOptions& track) {
  const std::string low = scaling_fields(track, Scaling::kQuantile)[0];
  for (const std::string& name : {low, kPerTimestampPrefix + low}) {
    if (stats.contains(name) && stats.at(name).view().rank() > 0) return stats.at(name).shape()[-1];
  }
  return 0;
}

}  // namespace

std::vector<bool> relative_dimensions(const Delta& parts, int64_t width) {
  const int64_t stored = stored_width(parts, width);
  std::vector<bool> is_moved = parts.dimensions;
  is_moved.resize(stored);
  const auto take = [&](int64_t at, int64_t count) {
    for (int64_t d = at; d < std::min(at + count, stored); ++d) is_moved[d] = true;
  };
  for (const Angle& angle : parts.angles) take(angle.at, 1);
  for (const Pose& pose : parts.poses) take(pose.at, 3 + rotation_width(pose.rotation));
  std::vector<bool> flags;
  for (const int64_t column : stored_columns(parts, stored)) flags.push_back(is_moved[column]);
  return flags;
}

bool is_scaled_by_mode(const TrackOptions& track, int64_t dimension) {
  const auto has = [&](const std::vector<bool>& flags) {
    return dimension < std::ssize(flags) && flags[dimension];
  };
  return (!track.mask || has(*track.mask)) && !(track.mean_std_on && has(*track.mean_std_on));
}

NormStats widened(const NormStats& exact, const TrackOptions& track,
                  const std::vector<bool>& is_relative) {
  NormStats result = exact;
  const auto [low_name, high_name] = scaling_fields(track, Scaling::kQuantile);
  for (const std::string prefix : {"", kPerTimestampPrefix}) {
    const std::array names{prefix + low_name, prefix + high_name, prefix + "min", prefix + "max",
                           prefix + "std"};
    const auto is_alike = [&](const std::string& name) {
      return exact.contains(name) && exact.at(name).shape() == exact.at(names[0]).shape();
    };
    if (is_relative.empty() || !std::ranges::all_of(names, is_alike)) continue;
    for (const int end : {0, 1}) result[names[end]] = copy_to(exact.at(names[end]).view(), {});
    std::array<double*, 5> fields{};
    for (const int i : {0, 1, 2, 3, 4}) fields[i] = result[names[i]].data<double>();
    const auto [low, high, least, most, deviation] = fields;
    const int64_t width = std::ssize(is_relative);
    std::vector<CellRange> row(width);
    for (int64_t at = 0; at + width <= exact.at(names[0]).view().size(); at += width) {
      for (int64_t d = 0, i = at; d < width; ++d, ++i)
        row[d] = {low[i], high[i], least[i], most[i], deviation[i]};
      const bool has_blank_rows = std::ranges::count_if(row, &CellRange::has_stray_zero) > 1;
      for (int64_t d = 0; d < width; ++d) {
        if (!row[d].is_missed(is_relative[d], has_blank_rows)) continue;
        low[at + d] = row[d].least;
        high[at + d] = row[d].most;
      }
    }
  }
  return result;
}

}  // namespace host

NormStats with_rare_ranges(const NormStats& exact, const TrackOptions& track, const Delta& parts) {
  const std::int64_t width = host::quantiles_width(exact, track);
  if (track.mode != Scaling::kQuantile || width == 0) return exact;
  return host::widened(exact, track, host::relative_dimensions(parts, width));
}

std::vector<std::int64_t> missed_dimensions(const NormStats& stats, const RecipeOptions& options,
                                            Role role) {
  const TrackOptions track = options.track(role);
  const bool is_bounded =
      track.clip || track.min_spread.value_or(0) > 0 || options.convention == Convention::kOpenvla;
  const std::int64_t width = host::quantiles_width(stats, track);
  if (track.mode != Scaling::kQuantile || is_bounded || width == 0) return {};
  const NormStats wide = with_rare_ranges(stats, track, options.parts(role));
  std::vector<bool> is_moved(width);
  for (const std::string& field : host::scaling_fields(track, Scaling::kQuantile)) {
    const std::string name = track.per_timestamp ? kPerTimestampPrefix + field : field;
    for (std::int64_t cell = 0; stats.contains(name) && cell < stats.at(name).view().size();
         ++cell) {
      if (stats.at(name).data<double>()[cell] != wide.at(name).data<double>()[cell])
        is_moved[cell % width] = true;
    }
  }
  const std::vector<bool> unscaled = options.unscaled(role, width);
  std::vector<std::int64_t> missed;
  for (std::int64_t d = 0; d < width; ++d) {
    if (is_moved[d] && !unscaled[d] && host::is_scaled_by_mode(track, d)) missed.push_back(d);
  }
  return missed;
}

}  // namespace stepform
