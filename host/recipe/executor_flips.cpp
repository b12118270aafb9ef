#include <algorithm>
#include <cmath>
#include <span>

#include "host/message.hpp"
#include "host/recipe/executor_flips.hpp"
#include "host/rules/turns.hpp"

namespace stepform::host {
namespace {

// All of these are shares of a turn. Values that span so much surely go all the way round, as a
// gripper's roll does when it points down. GR1's hands, from -3 to 3, span 0.955.
constexpr double kSureSpan = 0.98;
// Those that span this much may. A Franka's joints can span 0.92, but never in one step.
constexpr double kLeastSpan = 0.9;
// Rows that are this near in the other form, and so nearly a turn apart as they are, have flipped.
constexpr double kFlipReach = 0.15;
// The length of a rotation vector is half a turn where it flips. Some controllers go a little past.
constexpr double kLongestVector = 0.55;
// Then one of its columns jumps by at least 1 / sqrt(3), less the reach.
constexpr double kLeastVectorJump = 0.4;

/// What a fit knows of a column of the commands. All is NaN for one that cannot be a rotation.
struct Recorded {
  ValueRange range{NAN, NAN};
  double mean = NAN;
  double deviation = NAN;
  /// Quantiles may miss a rare flip, and a command that is added to the state flips when that does.
  bool shows_every_flip = false;

  double mean_square() const { return mean * mean + deviation * deviation; }
  double size() const { return std::max(-range.low, range.high); }

  /// Whether it has only two values, on either side of 0 or from 0, as a gripper's command has.
  bool is_switch() const {
    const double most = (range.high - mean) * (mean - range.low);
    return (range.low == -range.high || range.low == 0) &&
           deviation * deviation > (1 - 1e-6) * most;
  }
};

/// From the pooled field, or else from the first step's.
double statistic_at(const NormStats& stats, const std::string& name, std::int64_t dimension) {
  for (const std::string& own : {name, kPerTimestampPrefix + name}) {
    if (stats.contains(own) && stats.at(own).view().size() > dimension)
      return stats.at(own).data<double>()[dimension];
  }
  return NAN;
}

Recorded recorded_in(const NormStats& stats, std::int64_t dimension) {
  const auto field = [&](const char* name) { return statistic_at(stats, name, dimension); };
  const bool has_extremes = !std::isnan(field("min") + field("max"));
  return {{field(has_extremes ? "min" : "q01"), field(has_extremes ? "max" : "q99")},
          field("mean"),
          field("std"),
          has_extremes};
}

/// By stored column. A delta's commands lie where its state column does.
std::vector<Recorded> recorded_commands(const Recipe& recipe) {
  const RecipeOptions& options = recipe.options;
  const std::int64_t width = stored_width(options.delta, recipe.actions.width);
  std::vector<Recorded> each(width);
  const auto take = [&](Role role, const auto& use) {
    const FittedTrack& track = recipe.fitted(role);
    const Delta& parts = options.parts(role);
    const auto columns = stored_columns(parts, stored_width(parts, track.width));
    const std::vector<bool> plain = options.scaled_as_stored(role, track.width);
    for (std::int64_t d = 0; d < track.width; ++d) {
      if (plain[d]) use(columns[d], recorded_in(track.stats, d));
    }
  };
  take(Role::kActions, [&](std::int64_t column, const Recorded& own) {
    if (column >= std::ssize(options.summed) || !options.summed[column]) each[column] = own;
  });
  const std::vector<std::int64_t> bases = delta_columns(options.delta, width, kMaxWidth);
  if (bases.empty()) return each;
  take(Role::kState, [&](std::int64_t column, const Recorded& own) {
    for (std::int64_t d = 0; d < std::ssize(bases); ++d) {
      if (bases[d] == column) each[d] = {own.range, own.mean, own.deviation, false};
    }
  });
  return each;
}

/// Halfway between `q` and `-q`, which are one rotation, lies any other.
void check_no_plain_quaternion(std::span<const Recorded> columns, const RecipeOptions& options) {
  for (std::size_t first = 0; first + 4 <= columns.size(); ++first) {
    double squared_length = 0;
    bool flips = false;
    for (const Recorded& own : columns.subspan(first, 4)) {
      squared_length += own.mean_square();
      // Its largest part is 0.5 or more. One that is exactly -1 is a gripper's, or a button's.
      flips = flips || (-1 < own.range.low && own.range.low <= -0.5 && 0.5 <= own.range.high);
    }
    if (!flips || !(std::fabs(squared_length - 1) <= 1e-5)) continue;
    refuse("rotation",
           message("dimensions ", first, " to ", first + 3,
                   " of the actions are a quaternion that changes its sign, which cannot be "
                   "mixed as numbers: fit with its pose in `relative`, in frame 'absolute'"),
           options.accept);
  }
}

/// How near its two sides must come for a column to wrap with this period. 0 if it never does.
double reach_of_angle(const Recorded& own, double period) {
  const ValueRange& range = own.range;
  const bool is_signed = range.lies_in(-period / 2, period);
  if (!is_signed && !range.lies_in(0, period)) return 0;
  const double span = (range.high - range.low) / period;
  // From 0 to 360 or to 4,096, it may as well be a picture's row, or a gripper.
  if (span > kSureSpan && (period == kRadianTurn || (period == kDegreeTurn && is_signed)))
    return period / 2;
  const bool is_at_end = is_signed && own.size() > (0.5 - kNearEnd) * period;
  const bool may_wrap = span > kLeastSpan || (!own.shows_every_flip && is_at_end);
  return may_wrap && !own.is_switch() ? kFlipReach * period : 0;
}

bool may_be_rotation_vector(std::span<const Recorded> three, double period) {
  const double longest = kLongestVector * period;
  double mean_square = 0;
  bool may_flip = false;
  for (const Recorded& own : three) {
    if (!(own.size() < longest)) return false;
    mean_square += own.mean_square();
    const bool has_both_signs = std::min(-own.range.low, own.range.high) > period / 4;
    may_flip = may_flip || has_both_signs || !own.shows_every_flip;
  }
  const double corner = length_of({three[0].size(), three[1].size(), three[2].size()});
  return may_flip && corner > (0.5 - kNearEnd) * period && !(mean_square > longest * longest);
}

}  // namespace

Flips::Flips(const Recipe& recipe) {
  const std::vector<Recorded> columns = recorded_commands(recipe);
  check_no_plain_quaternion(columns, recipe.options);
  std::vector<double> jumps(columns.size(), HUGE_VAL);
  const auto add = [&](const Turn& turn, double jump) {
    turns_.push_back(turn);
    for (double& own : std::span(jumps).subspan(turn.at, turn.count)) own = std::min(own, jump);
  };
  for (std::int64_t at = 0; at < std::ssize(columns); ++at) {
    for (const double period : {kRadianTurn, kDegreeTurn, columns[at].range.ticks()}) {
      const double reach = period > 0 ? reach_of_angle(columns[at], period) : 0;
      if (reach > 0) add({at, 1, period, reach}, period - reach);
    }
    for (const double period : {kRadianTurn, kDegreeTurn}) {
      if (at >= 2 && may_be_rotation_vector(std::span(columns).subspan(at - 2, 3), period))
        add({at - 2, 3, period, kFlipReach * period}, kLeastVectorJump * period);
    }
  }
  for (std::int64_t column = 0; column < std::ssize(jumps); ++column) {
    if (std::isfinite(jumps[column])) watched_.push_back({column, jumps[column]});
  }
}

/// A roll that wraps beside two small angles looks much like a rotation vector that flips, and so
/// do the columns next to a true one. The reading that brings the rows nearest is taken first.
void Flips::bring_near(double* row, const double* other) const {
  for (std::size_t round = 0; round < turns_.size(); ++round) {
    const Turn* best = nullptr;
    Vector3 best_form{};
    double best_gain = 0;
    for (const Turn& turn : turns_) {
      Vector3 own{};
      Vector3 theirs{};
      std::copy_n(row + turn.at, turn.count, own.begin());
      std::copy_n(other + turn.at, turn.count, theirs.begin());
      const double before = distance_between(own, theirs);
      if (before <= turn.period / 2) continue;
      const double turns = std::nearbyint((own[0] - theirs[0]) / turn.period);
      const Vector3 form =
          turn.count == 1 ? Vector3{own[0] - turns * turn.period} : flipped(own, turn.period);
      const double after = distance_between(form, theirs);
      const double gain = before * before - after * after;
      if (!(after <= turn.reach && gain > best_gain)) continue;
      best = &turn;
      best_form = form;
      best_gain = gain;
    }
    if (best == nullptr) return;
    std::copy_n(best_form.begin(), best->count, row + best->at);
  }
}

}  // namespace stepform::host
