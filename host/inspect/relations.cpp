#include <algorithm>
#include <cmath>
#include <span>

#include "host/inspect/relations.hpp"
#include "host/rules/series.hpp"
#include "host/rules/turns.hpp"
#include "host/rules/words.hpp"

namespace stepform::host {
namespace {

using std::int64_t;
using Relation = Inspection::Relation;
using Dimension = Inspection::Dimension;

// Every column is tried on so many frames, and the chosen one's lags on that many.
constexpr int64_t kSearchFrames = 512;
constexpr int64_t kLagFrames = 1024;
constexpr int64_t kLeastRelatedFrames = 24;
constexpr int64_t kMostLag = 30;
constexpr int64_t kMostLead = 4;
// How much more evenly the best lag must fit than the worst.
constexpr double kClearLag = 0.8;
// So that the search stays linear in the width.
constexpr int64_t kFarthestColumn = 128;
// A joint's own column wins over one that is up to so many times nearer, as coupled fingers' are.
constexpr double kOwnColumn = 3;
// Real positions have a correlation of over 0.97 with their state, and real motions of over 0.85
// with its step.
constexpr double kSameButUnits = 0.95;
constexpr double kIsMotion = 0.8;
constexpr double kOwnMotion = 0.1;  // By which the own column wins: joints move together.
constexpr double kLeastOtherUnits = 1.5;
// Real quaternions are within 1e-6 of length 1. This allows for float16 and for three decimals.
constexpr double kUnitError = 2e-3;

/// Rows of the sample that have neighbours in their stretch from `-lead` to `lag`.
struct Anchors {
  int64_t lead = 0;
  int64_t lag = 0;
  std::vector<int64_t> rows;

  explicit Anchors(const Stretches& sample) {
    Series lengths;
    for (std::size_t i = 1; i < sample.offsets.size(); ++i)
      lengths.push_back(static_cast<double>(sample.offsets[i] - sample.offsets[i - 1]));
    const auto usual = static_cast<int64_t>(quantile(lengths, 0.5));
    lag = std::clamp<int64_t>(usual / 3, 1, kMostLag);
    lead = std::min(usual / 8, kMostLead);
    for (std::size_t i = 1; i < sample.offsets.size(); ++i) {
      for (int64_t row = sample.offsets[i - 1] + lead; row < sample.offsets[i] - lag; ++row) {
        // A recorder leaves a row of actions blank until its first command.
        const auto actions = std::span(sample.actions).subspan(row * sample.width, sample.width);
        if (std::ranges::any_of(actions, [](float x) { return x != 0; })) rows.push_back(row);
      }
    }
  }

  /// At most `count` values of a column, `shift` frames after evenly spread rows.
  Series of(const std::vector<float>& values, int64_t width, int64_t column, int64_t count,
            int64_t shift = 0) const {
    Series series(std::min(count, std::ssize(rows)));
    for (int64_t i = 0; i < std::ssize(series); ++i)
      series[i] =
          values[(rows[i * std::ssize(rows) / std::ssize(series)] + shift) * width + column];
    return series;
  }
};

Series apart_on(double period, const Series& x, const Series& y) {
  return period > 0 ? wrapped(difference(x, y), period) : difference(x, y);
}

/// Where groups of four overlap, as beside a column of zeros, the truest one counts.
void find_quaternions(const std::vector<Series>& columns, std::vector<Dimension>& dimensions) {
  std::vector<std::pair<double, int64_t>> found;
  for (int64_t first = 0; first + 4 <= std::ssize(columns); ++first) {
    const auto four = std::span(columns).subspan(first, 4);
    double error = 0;
    for (std::size_t row = 0; row < four[0].size() && error < kUnitError; ++row) {
      double square = 0;
      for (const Series& column : four) square += column[row] * column[row];
      error = std::max(error, std::abs(std::sqrt(square) - 1));
    }
    // A gripper at 1 beside three small joints is none: its 1 is constant.
    if (error < kUnitError && varies(*std::ranges::max_element(four, {}, largest)))
      found.emplace_back(error, first);
  }
  std::ranges::sort(found);
  for (const auto& [error, first] : found) {
    const auto near = dimensions.begin() + std::max<int64_t>(first - 3, 0);
    dimensions[first].begins_quaternion = std::none_of(
        near, dimensions.begin() + first + 4, [](const auto& d) { return d.begins_quaternion; });
  }
}

/// Whether nearly all its values are near its two ends, as a gripper's command is open or closed.
bool is_at_ends(const Series& x) {
  const auto ends = std::ranges::minmax(x);
  const auto is_near = [&](std::size_t row) {
    return std::min(x[row] - ends.min, ends.max - x[row]) <= (ends.max - ends.min) / 20;
  };
  return mean_over(x, is_near) > 0.8;
}

bool is_in_quaternion(const std::vector<Dimension>& dimensions, int64_t d) {
  return std::any_of(dimensions.begin() + std::max<int64_t>(d - 3, 0), dimensions.begin() + d + 1,
                     [](const Dimension& own) { return own.begins_quaternion; });
}

class Relater {
 public:
  Relater(const Stretches& sample, const Anchors& anchors, const InspectOptions& given,
          Inspection& found)
      : sample_(sample),
        anchors_(anchors),
        names_(given.names),
        namesakes_(given.namesakes),
        found_(found) {
    Series sizes;
    for (int64_t d = 0; d < sample.width; ++d) {
      const Series& action = actions_.emplace_back(action_at(d, kSearchFrames));
      if (is_switch(action)) found.actions[d].period = 0;
      if (!is_switch(action)) sizes.push_back(distance(action, 0));
    }
    sag_ = quantile(sizes, 0.75) / 10;
    for (int64_t c = 0; c < sample.state_width; ++c) {
      if (is_switch(state_.emplace_back(state_at(c, kSearchFrames, 0)))) found.state[c].period = 0;
      steps_.push_back(apart_on(found.state[c].period, state_at(c, kSearchFrames, 1), state_[c]));
    }
  }

  void run(std::span<const int64_t> deltas_already) {
    find_quaternions(actions_, found_.actions);
    find_quaternions(state_, found_.state);
    for (int64_t d = 0; d < sample_.width; ++d) {
      if (!varies(actions_[d]) || state_.empty()) continue;
      std::optional<Relation>& follows = found_.actions[d].follows;
      follows = position_of(d);
      if (!follows && !is_switch(actions_[d])) follows = likeness_of(d);
      if (follows && follows->kind != Relation::Kind::kMotion) follows->lag = lag_of(d, *follows);
    }
    // Whatever the rules would refuse is left absolute. They judge each pair beside the others.
    std::vector<bool> is_refused(sample_.width);
    for (const int64_t d : deltas_already) is_refused.at(d) = true;
    Delta& delta = found_.advice.delta;
    while (sample_.state_width > 0) {
      RecipeOptions options{.window = {.horizon = 2}, .delta = advice(is_refused)};
      const int64_t frames = sample_.offsets.back();
      const std::vector<int64_t> misfits =
          misfit_dimensions({{sample_.actions.data(), {frames, sample_.width}},
                             ConstView(sample_.state.data(), {frames, sample_.state_width}),
                             {sample_.offsets.data(), {std::ssize(sample_.offsets)}}},
                            options);
      delta = std::move(options.delta);
      if (misfits.empty()) break;
      for (const int64_t d : misfits) is_refused[d] = true;
    }
    bool is_implied = true;
    for (int64_t d = 0; d < std::ssize(delta.dimensions); ++d)
      is_implied &= !delta.dimensions[d] || delta.state_index[d] == default_column(d);
    if (is_implied) delta.state_index.clear();
  }

 private:
  Series action_at(int64_t d, int64_t count) const {
    return anchors_.of(sample_.actions, sample_.width, d, count);
  }
  Series state_at(int64_t column, int64_t count, int64_t shift) const {
    return anchors_.of(sample_.state, sample_.state_width, column, count, shift);
  }

  bool has_namesake(int64_t d) const { return d < std::ssize(namesakes_) && namesakes_[d] >= 0; }
  /// The one that a delta subtracts unless it is told.
  int64_t default_column(int64_t d) const { return has_namesake(d) ? namesakes_[d] : d; }

  std::vector<int64_t> candidates(int64_t d) const {
    const int64_t own = default_column(d);
    std::vector<int64_t> columns;
    if (own < sample_.state_width) columns.push_back(own);
    const int64_t end = std::min(d + kFarthestColumn + 1, sample_.state_width);
    for (int64_t c = std::max<int64_t>(d - kFarthestColumn, 0); c < end; ++c) {
      if (c != own) columns.push_back(c);
    }
    std::erase_if(columns, [&](int64_t c) { return !varies(state_[c]); });
    return columns;
  }

  /// Also where one of the two is at each end of a turn, and neither is seen to cross.
  double period_of(int64_t d, int64_t column) const {
    const Dimension& action = found_.actions[d];
    const Dimension& state = found_.state[column];
    if (action.period > 0 || state.period > 0) return std::max(action.period, state.period);
    const ValueRange both{std::min(action.min, state.min), std::max(action.max, state.max)};
    for (const double turn : {kRadianTurn, kDegreeTurn}) {
      if (both.ends_reached(turn) == 2 && !is_switch(actions_[d]) &&
          largest(difference(actions_[d], state_[column])) > 0.8 * turn) {
        return turn;
      }
    }
    return 0;
  }

  /// The nearest column, if it is nearer than the action's own mean. A joint that is held still
  /// sags by more than it moves, so its own column need only have its name, or move alike.
  std::optional<Relation> position_of(int64_t d) const {
    const Series& action = actions_[d];
    const double half_spread = spread(action) / 2;
    std::optional<Relation> best;
    double least = half_spread;
    for (const int64_t c : candidates(d)) {
      const double period = period_of(d, c);
      const double gap = period > 0 ? distance(apart_on(period, action, state_[c]), 0)
                                    : distance_below(action, state_[c], std::max(least, sag_));
      // On a circle, any two columns are a quarter of a turn apart on average.
      if (period > 0 && gap > period / 10) continue;
      const bool is_own = c == default_column(d);
      const bool sags = is_own && gap < sag_ &&
                        (has_namesake(d) || (correlation(action, state_[c]) > 0.5 &&
                                             spread(state_[c]) > half_spread / 2));
      if (gap >= least && !sags) continue;
      least = std::min(is_own ? gap / kOwnColumn : gap, half_spread);
      best = Relation{.column = c};
    }
    return best;
  }

  std::optional<Relation> likeness_of(int64_t d) const {
    const Series& action = actions_[d];
    std::optional<Relation> best;
    double most = 0;
    for (const int64_t c : candidates(d)) {
      const double place = correlation(action, state_[c]);
      const double motion = correlation(action, steps_[c]);
      const double factor = spread(state_[c]) / spread(action);
      // In other units the means too are that factor apart.
      const bool is_scaled = place > kSameButUnits &&
                             std::max(factor, 1 / factor) > kLeastOtherUnits &&
                             std::abs(mean(state_[c]) - factor * mean(action)) < spread(state_[c]);
      if (!is_scaled && motion < std::max(kIsMotion, 2 * place)) continue;
      const double alike = is_scaled ? place : motion;
      if (alike <= most + 1e-3) continue;
      most = alike + (c == default_column(d) && !is_scaled ? kOwnMotion : 0);
      best = is_scaled ? Relation{Relation::Kind::kOtherUnits, c, {}, factor}
                       : Relation{Relation::Kind::kMotion, c};
    }
    return best;
  }

  /// The one at which the two differ most evenly, so that a steady offset does not count.
  std::optional<int64_t> lag_of(int64_t d, const Relation& relation) const {
    Series action = action_at(d, kLagFrames);
    for (double& x : action) x *= relation.factor;
    const double period = relation.factor == 1 ? period_of(d, relation.column) : 0;
    int64_t best = 0;
    double least = HUGE_VAL;
    double most = 0;
    for (int64_t lag = -anchors_.lead; lag <= anchors_.lag; ++lag) {
      const Series apart = apart_on(period, action, state_at(relation.column, kLagFrames, lag));
      const double gap = spread(apart);
      most = std::max(most, gap);
      if (gap > least || (gap == least && std::abs(lag) > std::abs(best))) continue;
      least = gap;
      best = lag;
    }
    const bool is_clear = least < kClearLag * most && (best < anchors_.lag || least < most / 100);
    return is_clear ? std::optional(best) : std::nullopt;
  }

  /// The column that a delta can subtract, or -1. Trainers leave grippers absolute.
  int64_t subtracted(int64_t d) const {
    const std::optional<Relation>& follows = found_.actions[d].follows;
    if (!follows || follows->kind != Relation::Kind::kPosition) return -1;
    const bool is_gripper = is_switch(actions_[d]) ||
                            (is_at_ends(actions_[d]) && period_of(d, follows->column) == 0) ||
                            lower_case(label(names_.actions, d)).find("grip") != std::string::npos;
    return is_gripper ? -1 : follows->column;
  }

  /// A position and a quaternion from `at` on, if the names say which order that has.
  std::optional<Pose> pose_at(int64_t at) const {
    if (at + 7 > sample_.width || !found_.actions[at + 3].begins_quaternion) return {};
    const int64_t column = subtracted(at);
    if (column < 0 || column + 7 > sample_.state_width ||
        !found_.state[column + 3].begins_quaternion || subtracted(at + 1) != column + 1 ||
        subtracted(at + 2) != column + 2 || column != default_column(at)) {
      return {};
    }
    const std::optional<Rotation> form = named_quaternion(names_.actions, at + 3);
    const std::optional<Rotation> state_form = named_quaternion(names_.state, column + 3);
    if (!form || !state_form) return {};
    return Pose{.at = at, .rotation = *form, .state_at = column, .state_rotation = state_form};
  }

  Delta advice(const std::vector<bool>& is_refused) const {
    Delta delta;
    const bool may_rotate = sample_.width <= kMaxRelativeWidth;
    for (int64_t d = 0; d < sample_.width; ++d) {
      const int64_t column = subtracted(d);
      if (column < 0 || is_refused[d] || is_in_quaternion(found_.actions, d)) continue;
      const std::optional<Pose> pose = may_rotate ? pose_at(d) : std::nullopt;
      const double period = period_of(d, column);
      if (pose && !is_refused[d + 1] && !is_refused[d + 2]) {
        delta.poses.push_back(*pose);
        d += 6;
      } else if (period == 0) {
        while (std::ssize(delta.state_index) < d)
          delta.state_index.push_back(std::ssize(delta.state_index));
        delta.state_index.push_back(column);
        delta.dimensions.resize(d);
        delta.dimensions.push_back(true);
      } else if (may_rotate && (column != d || default_column(d) == d)) {
        delta.angles.push_back({d, period, column});
      }
    }
    return delta;
  }

  const Stretches& sample_;
  const Anchors& anchors_;
  const DataNames& names_;
  std::span<const int64_t> namesakes_;
  Inspection& found_;
  std::vector<Series> actions_;
  std::vector<Series> state_;
  std::vector<Series> steps_;  ///< From each of those states to the next.
  double sag_ = 0;
};

}  // namespace

void find_relations(const Stretches& sample, const InspectOptions& given, Inspection& found) {
  const Anchors anchors(sample);
  if (std::ssize(anchors.rows) >= kLeastRelatedFrames)
    Relater(sample, anchors, given, found).run(given.deltas_already);
}

}  // namespace stepform::host
