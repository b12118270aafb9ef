// The margins beside the thresholds are those of four real robots' recordings whose actions are
// positions, and of three whose actions are motions.

#include <span>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/rules/misfits.hpp"
#include "host/rules/series.hpp"
#include "host/rules/turns.hpp"

namespace stepform::host {
namespace {

using std::int64_t;
using Kind = Misfit::Kind;
using Found = std::optional<Misfit>;
using Columns = std::span<const Series>;

constexpr int64_t kPositionWidth = 3;

// A whole sample is judged by this many of its frames, and a stretch by that many.
constexpr int64_t kWholeFrames = 256;
constexpr int64_t kStretchFrames = 64;
// With one frame in so many, judging costs a few percent of the statistics at a horizon of 50.
constexpr int64_t kFramesPerSample = 128;
constexpr int64_t kMostStretches = 32;
constexpr int64_t kMostSampledValues = int64_t{1} << 22;

// Fewer frames say nothing of a distance, and it takes many to rule out a chance correlation.
constexpr int64_t kLeastFrames = 8;
constexpr int64_t kManyFrames = 24;
// How many times nearer another state column must be. Right pairs reach 1.0, even in a single
// episode, and joints that are shifted by one or swapped between arms start at 4.9.
constexpr double kNearer = 4;
// So that the search stays linear in the width.
constexpr int64_t kFarthestRival = 128;
// An action's correlation with the state's motion. Positions that do not follow the state reach
// 0.67 in a single episode, and motions start at 0.85.
constexpr double kFollowsMotion = 0.75;
// A pair's distance over the action's size, which is about 1 for a motion. In a short clip, an
// arm's positions may pass `kFollowsMotion`, but reach only 0.34 here.
constexpr double kOtherLevel = 0.5;
// The state's spread over the action's size. Positions reach 7, and 16 in a single episode of a
// wobbling wrist. Motions in the state's units start at 33.
constexpr double kSmaller = 20;
// Between the spreads of a pair that moves alike, but is far apart. Right pairs reach 1.1, and
// ticks of 4,096 are 11.4 times as large as degrees.
constexpr double kOtherUnits = 11;
constexpr double kMovesAlike = 0.8;
// Between the sizes of a pair in degrees and radians, whatever its motion. In right pairs they
// differ by up to 22 times, or by over 1,000, and the larger is then under half a turn.
constexpr double kDegreesInRadian = kDegreeTurn / kRadianTurn;
constexpr double kMostOffDegrees = 2;
// A pair's distance over its larger spread. Right pairs reach 1.3, on a wobbling wrist. Unrelated
// real columns have a pair at 2.3 to 13. Rough ones, such as short random walks, stray by chance.
constexpr double kApart = 2;
constexpr double kRoughApart = 5;
// A column's step over its spread. Real positions at 15 to 30 fps have under 0.04, and noise 1.4.
constexpr double kSmooth = 0.05;
constexpr double kRough = 0.5;
// An arm that is held still sags, by up to 0.09 of the joints' usual size. Those pairs are 1.0 off.
constexpr double kSag = 0.2;
// A joint in radians may turn a few times either way. Real ones stay within half a turn.
constexpr double kMostRotationRadians = 2 * kRadianTurn;
constexpr double kMostJointRadians = 5 * kRadianTurn;
// Real quaternions are within 1e-6 of length 1. This allows for float16 and for three decimals.
constexpr double kExactlyUnit = 2e-3;
constexpr double kRoughlyUnit = 0.1;
constexpr double kMostOddShare = 0.01;

/// An action that the chunk subtracts a state column from: a delta, an angle, or a pose's position.
struct Pair {
  int64_t dimension;
  int64_t column;
  double period = 0;
};

/// The length of a vector in each row. `places` are its columns.
Series lengths(Columns columns, std::initializer_list<int> places) {
  Series result(columns.front().size());
  for (std::size_t row = 0; row < result.size(); ++row) {
    for (const int place : places) result[row] += columns[place][row] * columns[place][row];
    result[row] = std::sqrt(result[row]);
  }
  return result;
}

/// Of the first four columns. A gripper at 1 beside three small joints is not: its 1 is constant.
bool is_quaternion(Columns columns) {
  if (columns.size() < 4) return false;
  columns = columns.first(4);
  double first_row = 0;
  for (const Series& column : columns) first_row += column[0] * column[0];
  const auto is_unit = [](double length) { return std::abs(length - 1) < kExactlyUnit; };
  return is_unit(std::sqrt(first_row)) &&
         std::ranges::all_of(lengths(columns, {0, 1, 2, 3}), is_unit) &&
         varies(*std::ranges::max_element(columns, {}, largest));
}

/// The vectors of length 1 in a form of rotation.
std::vector<Series> unit_lengths(Columns columns, Rotation form) {
  if (rotation_width(form) == 4) return {lengths(columns, {0, 1, 2, 3})};
  if (form == Rotation::kRot6dInterleaved)
    return {lengths(columns, {0, 2, 4}), lengths(columns, {1, 3, 5})};
  return {lengths(columns, {0, 1, 2}), lengths(columns, {3, 4, 5})};
}

class Judge {
 public:
  /// Judges `count` frames of the sample, evenly spread from `first` to `end`.
  Judge(const FrameSample& sample, int64_t first, int64_t end, int64_t count,
        const Extremes& extremes, const Delta& delta)
      : extremes_(extremes), delta_(delta) {
    std::vector<int64_t> rows;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = first + i * (end - first) / count;
      if (is_usable(sample, row)) rows.push_back(row);
    }
    frames_ = std::ssize(rows);
    actions_ = columns_of(sample.actions, kAt, rows);
    next_actions_ = columns_of(sample.actions, kAfter, rows);
    state_ = columns_of(sample.state, kAt, rows);
    previous_ = columns_of(sample.state, kBefore, rows);
    following_ = columns_of(sample.state, kAfter, rows);
    for (const Series& column : state_) state_means_.push_back(mean(column));
    plain_ = delta_columns(delta, std::ssize(actions_), std::ssize(state_));
    for (int64_t d = 0; d < std::ssize(plain_); ++d) {
      if (plain_[d] >= 0) pairs_.push_back({d, plain_[d]});
    }
    for (const Angle& angle : delta.angles)
      pairs_.push_back({angle.at, angle.state_at.value_or(angle.at), angle.period});
    for (const Pose& pose : delta.poses) {
      for (int64_t i = 0; i < kPositionWidth && pose.frame != PoseFrame::kAbsolute; ++i)
        pairs_.push_back({pose.at + i, pose.state_at.value_or(pose.at) + i});
    }
  }

  std::vector<Misfit> misfits() const {
    std::vector<Misfit> found;
    const auto add = [&](const Found& misfit) {
      if (misfit) found.push_back(*misfit);
      return misfit.has_value();
    };
    if (frames_ == 0) return found;
    for (const Pose& pose : delta_.poses) {
      if (!add(of_rotation(pose, false)) && pose.frame != PoseFrame::kAbsolute)
        add(of_rotation(pose, true));
    }
    double most_motion = 0;
    for (const Pair& pair : pairs_)
      most_motion = std::max(most_motion, spread(state_[pair.column]));
    for (const Pair& pair : pairs_) {
      if (add(pair.period > 0 ? of_angle(pair) : of_plain_delta(pair))) continue;
      if (frames_ < kLeastFrames || add(of_units(pair))) continue;
      if (!add(of_motion(pair, most_motion))) add(of_rivals(pair));
    }
    // A row can have groups that fit, so these come beside the others.
    for (const Misfit& misfit : unrelated()) {
      if (std::ranges::count(found, misfit.dimension, &Misfit::dimension) == 0) add(misfit);
    }
    return found;
  }

  /// Whether any state that is subtracted goes along a path, as noise does not.
  bool has_path() const {
    return frames_ == 0 || std::ranges::any_of(pairs_, [&](const Pair& pair) {
             const Series& state = state_[pair.column];
             return distance(difference(following_[pair.column], state), 0) <=
                    kRough * spread(state);
           });
  }

 private:
  static constexpr int kBefore = 0;
  static constexpr int kAt = 1;
  static constexpr int kAfter = 2;

  static std::span<const float> row_of(const ConstView& rows, int when, int64_t row) {
    return {static_cast<const float*>(rows.data) + (when * rows.shape[1] + row) * rows.shape[2],
            static_cast<std::size_t>(rows.shape[2])};
  }

  /// A recorder leaves a row of actions blank until its first command.
  static bool is_usable(const FrameSample& sample, int64_t row) {
    const auto is_finite = [&](const ConstView& of, int when) {
      return std::ranges::all_of(row_of(of, when, row), [](float x) { return std::isfinite(x); });
    };
    return is_finite(sample.actions, kAt) && is_finite(sample.state, kBefore) &&
           is_finite(sample.state, kAt) && is_finite(sample.state, kAfter) &&
           std::ranges::any_of(row_of(sample.actions, kAt, row), [](float x) { return x != 0; });
  }

  static std::vector<Series> columns_of(const ConstView& view, int when,
                                        const std::vector<int64_t>& rows) {
    std::vector<Series> columns(view.shape[2], Series(rows.size()));
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::span row = row_of(view, when, rows[i]);
      for (std::size_t column = 0; column < columns.size(); ++column)
        columns[column][i] = row[column];
    }
    return columns;
  }

  ValueRange range_of(int64_t column) const {
    return {extremes_.state_low[column], extremes_.state_high[column]};
  }

  double gap(const Pair& pair) const {
    const Series& action = actions_[pair.dimension];
    const Series& state = state_[pair.column];
    if (pair.period > 0) return distance(wrapped(difference(action, state), pair.period), 0);
    return mean_over(action, [&](std::size_t row) { return std::abs(action[row] - state[row]); });
  }

  /// Whether the pair stays together on a circle, and is a whole turn apart somewhere. Noise of
  /// std 1 is 0.18 of a turn apart on average, and real rolls under 0.004.
  bool wraps(const Pair& pair, double jump, double turn) const {
    Series apart = difference(actions_[pair.dimension], state_[pair.column]);
    if (range_of(pair.column).ends_reached(turn) > 0 && jump > turn / 2) {
      // A jump falls short of a turn by the motion of its step.
      const double motion = distance(wrapped(apart, turn), 0);
      if (motion < turn / 10 && std::abs(jump - turn) < std::max(kNearEnd * turn, 2 * motion))
        return true;
    }
    // One of them may wind up, or have its turn begin elsewhere. Then many rows are turns apart.
    const auto together = std::erase_if(apart, [&](double x) { return std::abs(x) < turn / 2; });
    return together > 0 && std::ssize(apart) >= kManyFrames &&
           distance(wrapped(apart, turn), 0) < kNearEnd * turn;
  }

  /// In the sample, for a pair whose plain deltas have not been counted.
  double jump_of(const Pair& pair) const {
    const Series& state = state_[pair.column];
    return std::max(largest(difference(actions_[pair.dimension], state)),
                    largest(difference(following_[pair.column], state)));
  }

  Found of_plain_delta(const Pair& pair) const {
    const int64_t d = pair.dimension;
    if (d >= std::ssize(plain_) || plain_[d] < 0) return {};
    const auto four =
        std::span(plain_).subspan(d).first(std::min<int64_t>(4, std::ssize(plain_) - d));
    if (std::ranges::count_if(four, [](int64_t column) { return column >= 0; }) == 4 &&
        is_quaternion(Columns(actions_).subspan(d)) &&
        is_quaternion(Columns(state_).subspan(std::ranges::min(four)))) {
      return Misfit{Kind::kQuaternionDelta, d};
    }
    for (const double turn : {kRadianTurn, kDegreeTurn}) {
      if (wraps(pair, extremes_.jump[d], turn)) return Misfit{Kind::kWraps, d, false, -1, turn};
    }
    return of_ticks(pair, extremes_.jump[d]);
  }

  Found of_ticks(const Pair& pair, double jump) const {
    const double turn = range_of(pair.column).ticks();
    if (turn == 0 || is_switch(actions_[pair.dimension]) || !wraps(pair, jump, turn)) return {};
    return Misfit{Kind::kWraps, pair.dimension, false, -1, turn};
  }

  /// A wheel's radians grow without end, so size alone does not show degrees. Nor does a small size
  /// show radians.
  Found of_angle(const Pair& pair) const {
    if (pair.period == kDegreeTurn && wraps(pair, jump_of(pair), kRadianTurn))
      return Misfit{Kind::kRadians, pair.dimension};
    const ValueRange range = range_of(pair.column);
    if (pair.period < range.ticks() / 2) return of_ticks(pair, range.high - range.low);
    const double most = std::max(-range.low, range.high);
    if (std::abs(pair.period - kRadianTurn) > 1e-3 || most <= kMostJointRadians) return {};
    const Series motion = difference(following_[pair.column], state_[pair.column]);
    const bool swings = std::abs(mean(motion)) <= distance(motion, 0) / 2;
    const Series apart = difference(actions_[pair.dimension], state_[pair.column]);
    const bool is_far = distance(apart, 0) > kRadianTurn / 2 && gap(pair) > kRadianTurn / 8;
    const bool is_signed = range.lies_in(-kDegreeTurn / 2, kDegreeTurn);
    if (range.ends_reached(kDegreeTurn) == 2 || (is_signed && swings) ||
        (is_far && (is_signed || range.lies_in(0, kDegreeTurn)))) {
      return Misfit{Kind::kDegrees, pair.dimension, true, -1, most};
    }
    return {};
  }

  Found of_rotation(const Pose& pose, bool of_state) const {
    const int64_t action_first = pose.at + kPositionWidth;
    const int64_t state_first = pose.state_at.value_or(pose.at) + kPositionWidth;
    const Rotation state_form = pose.state_rotation.value_or(pose.rotation);
    const Rotation form = of_state ? state_form : pose.rotation;
    const Columns columns =
        of_state ? Columns(state_).subspan(state_first) : Columns(actions_).subspan(action_first);
    const auto misfit = [&](Kind kind, double value) {
      return Misfit{kind, pose.at, of_state, -1, value};
    };
    if (rotation_width(form) > 3) {
      for (const Series& vector : unit_lengths(columns, form)) {
        // A blank rotation is left to the rule on NaN, which names its episode.
        const auto is_odd = [](double x) { return x != 0 && std::abs(x - 1) > kRoughlyUnit; };
        const double share =
            mean_over(vector, [&](std::size_t row) { return is_odd(vector[row]); });
        if (share > kMostOddShare)
          return misfit(Kind::kNotUnit, *std::ranges::find_if(vector, is_odd));
      }
      return {};
    }
    if (is_quaternion(columns)) return misfit(Kind::kQuaternion, 0);
    for (int64_t i = 0; i < 3; ++i) {
      const ValueRange range =
          of_state ? range_of(state_first + i) : ValueRange{0, largest(columns[i])};
      const double most = std::max(-range.low, range.high);
      if (!pose.degrees && most > kMostRotationRadians) return misfit(Kind::kDegrees, most);
      const Pair pair{state_form == pose.rotation ? action_first + i : -1, state_first + i};
      if (pose.degrees && of_state && pair.dimension >= 0 &&
          wraps(pair, jump_of(pair), kRadianTurn))
        return misfit(Kind::kRadians, most);
    }
    return {};
  }

  /// A state that barely moves beside the others only wobbles, round an action that holds it.
  Found of_motion(const Pair& pair, double most_motion) const {
    const Series& action = actions_[pair.dimension];
    const Series& state = state_[pair.column];
    if (!varies(action) || gap(pair) <= spread(action) / 2) return {};
    const Misfit misfit{Kind::kDeltaAlready, pair.dimension};
    const Series& previous = previous_[pair.column];
    const Series& following = following_[pair.column];
    const double reach = spread(state);
    const bool is_path = distance(difference(following, state), 0) < reach / 2;
    if (is_path && reach > std::max(kSmaller * distance(action, 0), most_motion / 10))
      return misfit;
    if (frames_ < kManyFrames || gap(pair) < kOtherLevel * distance(action, 0)) return {};
    const double motion = std::max(correlation(action, difference(following, state)),
                                   correlation(action, difference(state, previous)));
    if (motion <= kFollowsMotion) return {};
    const double place = std::max({correlation(action, previous), correlation(action, state),
                                   correlation(action, following)});
    return motion > 2 * place ? Found(misfit) : Found();
  }

  Found of_units(const Pair& pair) const {
    const Series& action = actions_[pair.dimension];
    const Series& state = state_[pair.column];
    // A gripper's command to open or close has no units.
    const auto is_command = [](double x) { return x == 0 || std::abs(x) == 1; };
    if (frames_ < kManyFrames || std::ranges::all_of(action, is_command)) return {};
    const auto misfit = [&](double times) {
      return Misfit{Kind::kOtherUnits, pair.dimension, false, pair.column, times};
    };
    const double own_size = distance(action, 0);
    const double state_size = distance(state, 0);
    const auto [smaller, larger] = std::minmax(own_size, state_size);
    if (gap(pair) < larger / 2) return {};
    const double times = spread(state) / spread(action);
    if (std::max(times, 1 / times) >= kOtherUnits && correlation(action, state) >= kMovesAlike)
      return misfit(times);
    // A joint that is held still shows its units only by its size.
    const double off = larger / smaller / kDegreesInRadian;
    const bool is_in_degrees = smaller < kRadianTurn && larger > kRadianTurn &&
                               std::max(off, 1 / off) < kMostOffDegrees &&
                               mean(action) * mean(state) > own_size * state_size / 2;
    return is_in_degrees ? Found(misfit(state_size / own_size)) : Found();
  }

  /// Pairs that move, each in its own way. Noise shows nothing, and nor does a wobble beside the
  /// other actions' motion. One pair must be far apart, unless no pair of several is together.
  std::vector<Misfit> unrelated() const {
    if (frames_ < 2 * kManyFrames) return {};
    Series spreads;
    Series sizes;
    for (const Series& action : actions_) {
      if (is_switch(action)) continue;
      spreads.push_back(spread(action));
      sizes.push_back(distance(action, 0));
    }
    const double usual_spread = quantile(spreads, 0.75);
    const double sag = kSag * quantile(sizes, 0.75);
    std::vector<Misfit> far;
    std::vector<Misfit> loose;
    bool is_any_together = false;
    for (const Pair& pair : pairs_) {
      const Series& action = actions_[pair.dimension];
      const Series& state = state_[pair.column];
      if (is_switch(action) || is_switch(state)) continue;
      const double apart = gap(pair);
      const double own = spread(action);
      const double alike = apart > own ? correlation(action, state) : 1;
      if (alike > kMovesAlike) {
        is_any_together = true;
        continue;
      }
      const double theirs = spread(state);
      // An action after a held row may be NaN, which `min` passes over as its second argument.
      const double roughness =
          std::min(distance(difference(following_[pair.column], state), 0) / theirs,
                   distance(difference(next_actions_[pair.dimension], action), 0) / own);
      if (roughness > kRough || apart < sag || own < usual_spread / 2) continue;
      const Misfit misfit{Kind::kUnrelated, pair.dimension, false, pair.column, apart};
      if (apart > (roughness < kSmooth ? kApart : kRoughApart) * std::max(own, theirs))
        far.push_back(misfit);
      if (roughness < kSmooth && alike < kMovesAlike / 2) loose.push_back(misfit);
    }
    return far.empty() && !is_any_together && loose.size() >= 3 ? loose : far;
  }

  /// Coupled fingers get one command, so a column that suits its own action as well is no rival.
  bool is_taken(int64_t column, double rival_gap) const {
    const auto owns = [&](const Pair& pair) {
      return pair.column == column && gap(pair) <= 2 * rival_gap;
    };
    const bool has_absolute_action =
        column < std::ssize(actions_) &&
        std::ranges::find(pairs_, column, &Pair::dimension) == pairs_.end();
    return std::ranges::any_of(pairs_, owns) || (has_absolute_action && owns({column, column}));
  }

  /// A rival must follow the action's motion, or share its level, where its own column does not.
  Found of_rivals(const Pair& pair) const {
    const Series& action = actions_[pair.dimension];
    const double own = gap(pair);
    const double centre = mean(action);
    const double motion = distance(action, centre);
    const double level = distance(action, 0);
    const double near =
        std::max(own > motion / 2 ? motion / 2 : 0, own > level / 2 ? level / 20 : 0);
    double least = std::min(near, own / kNearer);
    Found found;
    const int64_t end = std::min(pair.column + kFarthestRival + 1, std::ssize(state_));
    for (int64_t column = std::max<int64_t>(pair.column - kFarthestRival, 0); column < end;
         ++column) {
      // The means are no farther apart than the rows, and cost nothing.
      if (std::abs(centre - state_means_[column]) >= least) continue;
      const double rival = distance_below(action, state_[column], least);
      if (rival < least && !is_taken(column, rival)) {
        least = rival;
        found = Misfit{Kind::kWrongColumn, pair.dimension, false, column, own};
      }
    }
    return found;
  }

  const Extremes& extremes_;
  const Delta& delta_;
  int64_t frames_ = 0;
  std::vector<Series> actions_;
  std::vector<Series> next_actions_;
  std::vector<Series> state_;
  std::vector<Series> previous_;
  std::vector<Series> following_;
  std::vector<double> state_means_;
  std::vector<int64_t> plain_;  ///< As `delta_columns` gives them.
  std::vector<Pair> pairs_;
};

}  // namespace

std::vector<int64_t> sample_rows(std::span<const int64_t> offsets, int64_t width,
                                 int64_t hold_window) {
  const int64_t first = offsets.front();
  const int64_t frames = offsets.back() - first;
  const int64_t wanted =
      std::clamp(frames / kFramesPerSample, kWholeFrames, kMostStretches * kStretchFrames);
  const int64_t count =
      std::min({frames, wanted, kMostSampledValues / std::max<int64_t>(width, 1)});
  std::vector<int64_t> rows(3 * count);
  for (int64_t i = 0; i < count; ++i) {
    int64_t row = first + i * frames / count;
    const auto after = std::ranges::upper_bound(offsets, row);
    row -= (row - after[-1]) % std::max<int64_t>(hold_window, 1);
    rows[i] = std::max(row - 1, after[-1]);
    rows[count + i] = row;
    rows[2 * count + i] = std::min(row + 1, after[0] - 1);
  }
  return rows;
}

std::vector<Misfit> find_misfits(const FrameSample& sample, int64_t frames,
                                 const Extremes& extremes, const Delta& delta) {
  if (sample.actions.rank() != 3 || sample.state.rank() != 3) fail("a sample must have 3 axes");
  const int64_t count = sample.actions.shape[1];
  const int64_t width = sample.actions.shape[2];
  const int64_t state_width = sample.state.shape[2];
  check_dense("actions", sample.actions, DType::kFloat32, {3, count, width}, {});
  check_dense("state", sample.state, DType::kFloat32, {3, count, state_width}, {});
  if (std::ssize(extremes.jump) != width || std::ssize(extremes.state_low) != state_width ||
      std::ssize(extremes.state_high) != state_width) {
    fail("the extremes are of other widths than the sample");
  }
  model_width(delta, width, state_width);  // It refuses columns that are not there.
  const Judge whole(sample, 0, count, std::min(count, kWholeFrames), extremes, delta);
  std::vector<Misfit> found = whole.misfits();
  if (delta.poses.empty() && !whole.has_path()) return found;
  const int64_t stretches = std::min(count / kStretchFrames, frames / kLeastStretch);
  for (int64_t i = 0; stretches > 1 && i < stretches && found.empty(); ++i) {
    const int64_t first = i * count / stretches;
    const int64_t end = (i + 1) * count / stretches;
    found = Judge(sample, first, end, end - first, extremes, delta).misfits();
    for (Misfit& misfit : found) misfit.from = first;
  }
  return found;
}

}  // namespace stepform::host
