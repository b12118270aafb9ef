#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "host/message.hpp"
#include "host/stats/mixed_search.hpp"
#include "host/stats/selection.hpp"
#include "host/stats/shared_ranks.hpp"
#include "kernels/cpu/keys.hpp"
#include "runtime/threads.hpp"

namespace stepform::host {
namespace {

using kernels::Interval;
using kernels::Key;
using kernels::Moments;
using std::int64_t;

/// A mixture's quantile is met this early, so that rounding cannot pass over an exact tie.
constexpr double kWeightSlack = 1e-14;
constexpr double kLeastMass = std::numeric_limits<double>::min();

[[noreturn]] void fail_changed() {
  fail<DataError>(
      "the data changed between two passes over it; if there is a prepare function, "
      "it must give the same values every time");
}

}  // namespace

Selection::Selection(const kernels::Groups& groups, std::vector<double> quantiles,
                     std::vector<double> shares, bool for_gpu, int64_t workspace)
    : groups_(groups),
      quantiles_(std::move(quantiles)),
      shares_(std::move(shares)),
      for_gpu_(for_gpu),
      workspace_(workspace),
      targets_(groups.count() * targets_per_group()),
      counted_(targets_.size() * sources()) {
  const int64_t per_group = quantiles_.empty() ? 0 : 1;
  const Bracket everything{-kernels::kMaxKey, kernels::kMaxKey, INT64_MAX, 0.5};
  plan_first_pass(std::vector(sources(), Brackets(groups.count() * per_group, everything)),
                  per_group);
}

bool Selection::same_pass(const Selection& other) const {
  return shares_ == other.shares_ &&
         std::ranges::equal(plans(), other.plans(), &kernels::Plan::asks_the_same);
}

void Selection::guess(std::span<const GuessSource> sources, const kernels::Progress& progress,
                      const Context& context) {
  if (quantiles_.empty()) return;
  plan_first_pass(guess_brackets(sources, shares_, quantiles_, for_gpu_, progress, context),
                  std::ssize(quantiles_));
  guessed_ = true;
}

void Selection::plan_first_pass(std::vector<Brackets> brackets, int64_t per_group) {
  std::vector<int64_t> starts(groups_.count() + 1);
  for (int64_t group = 0; group < std::ssize(starts); ++group) starts[group] = group * per_group;
  for (int64_t i = 0; i < std::ssize(targets_); ++i) {
    targets_[i].interval = i * per_group / targets_per_group();
  }
  auto plans = plan_pass(groups_, std::move(brackets), starts, workspace_);
  for (kernels::Plan& plan : plans) plan.wants_moments = true;
  plans_ = std::make_shared<const std::vector<kernels::Plan>>(std::move(plans));
}

void Selection::advance(std::span<Tally> tallies, const Context& context) {
  if (plan().wants_moments) {
    for (int64_t source = 0; source < sources(); ++source)
      take_moments(source, tallies[source].moments());
  }
  weigh_keys();
  read_histograms(tallies, context);
  for (Tally& tally : tallies) tally.move_keys_to_host();
  // The pooled groups have the most keys, so they start first.
  const int64_t intervals = std::ssize(plan().intervals);
  runtime::run_tasks(intervals, runtime::thread_limit(context), [&](int64_t task, int /*worker*/) {
    const int64_t interval = intervals - 1 - task;
    const std::vector<int64_t>& starts = plan().starts;
    const int64_t group = std::ranges::upper_bound(starts, interval) - starts.begin() - 1;
    if (!plan().intervals[interval].collects()) return;
    if (!plan().shares(group % groups_.width)) {
      read_collection(group, interval, tallies);
    } else if (group >= groups_.cells()) {
      read_shared(group, interval, tallies);
    }
  });
  guessed_ = false;
  plan_next_pass();
}

void Selection::take_moments(int64_t source, const std::vector<Moments>& cells) {
  moments_.resize(groups_.count() * sources(), kernels::kNoMoments);
  const auto own = [&](int64_t group) -> Moments& { return moments_[group * sources() + source]; };
  for (int64_t cell = 0; cell < groups_.cells(); ++cell) {
    own(cell) = cells[cell];
    Moments& pooled = own(groups_.pooled(cell % groups_.width));
    if (groups_.horizon > 1) pooled = pooled.merged(cells[cell]);
  }
  for (int64_t i = 0; i < std::ssize(targets_); ++i) {
    const int64_t count = own(i / targets_per_group()).count;
    counted(i)[source].inside = count;
    if (is_mixture()) continue;
    const double position = kernels::position_of(quantile_of(i), count);
    targets_[i].rank =
        static_cast<int64_t>(i % 2 == 0 ? std::floor(position) : std::ceil(position));
  }
}

void Selection::weigh_keys() {
  masses_.assign(moments_.size(), 1);
  for (std::size_t i = 0; i < masses_.size() && is_mixture(); ++i) {
    const auto count = static_cast<double>(std::max<int64_t>(moments_[i].count, 1));
    masses_[i] = std::max(shares_[i % shares_.size()] / count, kLeastMass);
  }
}

Goal Selection::goal_of(int64_t target) const {
  const int64_t group = target / targets_per_group();
  Goal goal{std::span(masses_).subspan(group * sources(), sources()),
            static_cast<double>(targets_[target].rank + 1)};
  if (is_mixture()) {
    // Quantile 0 needs one key, and no quantile needs more than all, however their sum rounds.
    const double all = goal.weight_of([&](auto source) { return moments(group)[source].count; });
    goal.least = std::min(std::max(quantile_of(target) - kWeightSlack, kLeastMass), all);
  }
  return goal;
}

/// Below the interval that looks for a target.
int64_t Selection::keys_below(int64_t target, std::span<Tally> tallies, int64_t source) {
  return guessed_ ? tallies[source].counts(targets_[target].interval).below
                  : counted(target)[source].below;
}

/// Below a target's own range, for each source.
std::vector<int64_t> Selection::all_below(int64_t target) {
  std::vector<int64_t> below(sources());
  std::ranges::transform(counted(target), below.begin(), &Counted::below);
  return below;
}

/// Narrows a target to its interval, which holds `inside(source)` keys, and returns true. If that
/// was a guess that missed, it keeps the part of its own range that the guess has missed it by.
template <class Inside>
bool Selection::enter_interval(int64_t index, std::span<Tally> tallies, const Inside& inside) {
  Target& target = targets_[index];
  const Interval& searched = tallies.front().plan().intervals[target.interval];
  const auto before = [&](int64_t source) { return keys_below(index, tallies, source); };
  const auto through = [&](int64_t source) { return before(source) + inside(source); };
  const Goal goal = goal_of(index);
  const bool is_below = goal.is_met_by(before);
  const bool is_above = !goal.is_met_by(through);
  // There are no keys there.
  if ((is_below && searched.low <= target.low) || (is_above && searched.high >= target.high))
    fail_changed();

  for (int64_t source = 0; source < sources(); ++source) {
    Counted& own = counted(index)[source];
    if (!guessed_ && inside(source) != own.inside) fail_changed();
    const int64_t begin = is_below ? own.below : is_above ? through(source) : before(source);
    const int64_t end = is_below   ? before(source)
                        : is_above ? own.below + own.inside
                                   : through(source);
    own = {begin, end - begin};
  }
  if (!is_below) target.low = is_above ? searched.high + 1 : searched.low;
  if (!is_above) target.high = is_below ? searched.low - 1 : searched.high;
  return !is_below && !is_above;
}

/// For each of the targets, and within it each source.
std::vector<kernels::BinAnswer> Selection::find_bins(std::span<const int64_t> targets,
                                                     std::span<Tally> tallies,
                                                     const Context& context) {
  std::vector<kernels::BinQuery> queries;
  std::vector<kernels::BinAnswer> answers;
  std::vector<int64_t> below(sources());
  std::vector<const int64_t*> bins(sources());
  for (const int64_t target : targets) {
    const Interval& interval = plan().intervals[targets_[target].interval];
    for (int64_t source = 0; source < sources(); ++source) {
      below[source] = keys_below(target, tallies, source);
      if (is_mixture()) bins[source] = tallies[source].bins() + interval.first;
    }
    if (is_mixture()) {
      const auto found = find_mixed_bin(goal_of(target), below, bins, interval.size);
      answers.insert(answers.end(), found.begin(), found.end());
    } else {
      queries.push_back({interval.first, interval.size, targets_[target].rank - below.front()});
    }
  }
  return is_mixture() ? answers : tallies.front().find_bins(queries, context);
}

void Selection::read_histograms(std::span<Tally> tallies, const Context& context) {
  std::vector<int64_t> asking;
  for (int64_t i = 0; i < std::ssize(targets_); ++i) {
    const int64_t interval = targets_[i].interval;
    if (interval >= 0 && !plan().intervals[interval].collects()) asking.push_back(i);
  }
  const std::vector<kernels::BinAnswer> answers = find_bins(asking, tallies, context);
  for (std::size_t i = 0; i < asking.size(); ++i) {
    const kernels::BinAnswer* found = &answers[i * sources()];
    if (!enter_interval(asking[i], tallies, [&](int64_t source) { return found[source].total; }))
      continue;
    Target& target = targets_[asking[i]];
    const int shift = plan().intervals[target.interval].shift;
    const int64_t low = target.low + (found->bin << shift);
    target.high = static_cast<Key>(std::min<int64_t>(low + (int64_t{1} << shift) - 1, target.high));
    target.low = static_cast<Key>(low);
    for (Counted& own : counted(asking[i])) {
      own = {own.below + found->before, found->count};
      ++found;
    }
  }
}

/// Takes in the counts of an interval that collects, and gives the targets between its ends.
std::vector<int64_t> Selection::targets_between(int64_t group, int64_t interval,
                                                std::span<Tally> tallies) {
  const auto counts = [&](int64_t source) { return tallies[source].counts(interval); };
  std::vector<int64_t> between;
  for (int64_t i = group * targets_per_group(); i < (group + 1) * targets_per_group(); ++i) {
    Target& target = targets_[i];
    if (target.interval != interval ||
        !enter_interval(i, tallies, [&](int64_t source) { return counts(source).inside(); })) {
      continue;
    }
    const auto to_low = [&](int64_t source) {
      return counted(i)[source].below + counts(source).at_low;
    };
    const Goal goal = goal_of(i);
    if (goal.is_met_by(to_low)) {
      target.high = target.low;
    } else if (!goal.is_met_by([&](int64_t s) { return to_low(s) + counts(s).between; })) {
      target.low = target.high;
    } else {
      for (int64_t source = 0; source < sources(); ++source)
        counted(i)[source] = {to_low(source), counts(source).between};
      ++target.low;
      --target.high;
      between.push_back(i);
    }
  }
  return between;
}

void Selection::settle(int64_t target, std::optional<Key> key) {
  if (key) targets_[target].low = targets_[target].high = *key;
}

void Selection::read_collection(int64_t group, int64_t interval, std::span<Tally> tallies) {
  std::vector<int64_t> between = targets_between(group, interval, tallies);
  if (between.empty()) return;
  std::vector<std::span<const Key>> keys;
  for (const Tally& tally : tallies) {
    const std::optional<std::span<Key>> own = tally.collected(interval);
    if (!own) return;
    keys.emplace_back(*own);
  }
  if (is_mixture()) {
    for (const int64_t i : between)
      settle(i, find_mixed_key(goal_of(i), all_below(i), keys, targets_[i].low, targets_[i].high));
    return;
  }
  const auto rank_of = [&](int64_t i) { return targets_[i].rank - counted(i).front().below; };
  std::ranges::sort(between, {}, rank_of);
  std::vector<int64_t> ranks(between.size());
  std::ranges::transform(between, ranks.begin(), rank_of);
  std::vector<Key> found(ranks.size());
  kernels::cpu::select(keys.front(), ranks, found.data());
  for (std::size_t i = 0; i < found.size(); ++i) settle(between[i], found[i]);
}

/// Reads a pooled interval, and the same one of each step, from the keys that they share.
void Selection::read_shared(int64_t pooled, int64_t interval, std::span<Tally> tallies) {
  std::vector<kernels::SharedKeys> keys;
  for (Tally& tally : tallies)
    keys.push_back(std::move(tally.shared()[plan().shared_place(interval)]));
  const auto read = [&](const auto& find) {
    for (int64_t group = pooled % groups_.width; group <= pooled; group += groups_.width) {
      const int64_t own = plan().starts[group] + interval - plan().starts[pooled];
      for (const int64_t i : targets_between(group, own, tallies))
        settle(i, find(i, group / groups_.width));
    }
  };
  if (is_mixture()) {
    const MixedRanks ranks(keys, groups_.horizon);
    read([&](int64_t i, int64_t step) { return ranks.find(goal_of(i), all_below(i), step); });
  } else {
    const SharedRanks ranks(std::move(keys.front()), groups_.horizon);
    read([&](int64_t i, int64_t step) {
      return ranks.find(targets_[i].rank - counted(i).front().below, step);
    });
  }
}

void Selection::plan_next_pass() {
  std::vector<Brackets> brackets(sources());
  const Brackets& known = brackets.front();
  std::vector<int64_t> starts{0};
  for (int64_t group = 0; group < groups_.count(); ++group) {
    const Moments all = all_moments(group);
    for (int64_t i = group * targets_per_group(); i < (group + 1) * targets_per_group(); ++i) {
      Target& target = targets_[i];
      // No key lies outside the range, so the counts stand. This settles constant columns at once.
      const bool is_last = !is_mixture() && target.rank == all.count - 1;
      const bool is_first = is_mixture() ? quantile_of(i) == 0 : target.rank == 0;
      target.low = is_last ? all.max : std::max(target.low, all.min);
      target.high = is_first ? all.min : std::min(target.high, all.max);
      if (target.low > target.high || std::ranges::min(counted(i), {}, &Counted::inside).inside < 0)
        fail_changed();
      target.interval = -1;
      if (target.low == target.high) continue;
      const auto same = std::find_if(
          known.begin() + starts.back(), known.end(),
          [&](const Bracket& b) { return b.low == target.low && b.high == target.high; });
      target.interval = same - known.begin();
      if (same != known.end()) continue;
      for (int64_t source = 0; source < sources(); ++source) {
        const Counted& own = counted(i)[source];
        const double quantile =
            is_mixture() ? own_quantile(quantile_of(i), own, moments(group)[source].count)
                         : quantile_of(i);
        brackets[source].push_back({target.low, target.high, own.inside, quantile});
      }
    }
    starts.push_back(std::ssize(known));
  }
  plans_ = std::make_shared<const std::vector<kernels::Plan>>(
      plan_pass(groups_, std::move(brackets), starts, workspace_));
}

}  // namespace stepform::host
