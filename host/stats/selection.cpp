#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "host/message.hpp"
#include "host/stats/selection.hpp"
#include "kernels/cpu/keys.hpp"
#include "runtime/threads.hpp"

namespace stepform::host {
namespace {

using kernels::Interval;
using kernels::Key;
using kernels::Moments;
using kernels::position_of;
using std::int64_t;

[[noreturn]] void fail_changed() {
  fail<DataError>(
      "the data changed between two passes over it; if there is a prepare function, "
      "it must give the same values every time");
}

}  // namespace

/// Takes in that `searched` has `before` keys below it and `count` in it, and keeps the part of the
/// target's own range that holds the rank. Returns whether that is `searched`.
bool Selection::Target::narrow(const Interval& searched, int64_t before, int64_t count) {
  if (rank < before) {
    if (searched.low <= low) fail_changed();  // There are no keys there.
    high = searched.low - 1;
    inside = before - below;
  } else if (rank >= before + count) {
    if (searched.high >= high) fail_changed();
    low = searched.high + 1;
    inside += below - before - count;
    below = before + count;
  } else {
    *this = {rank, searched.low, searched.high, before, count, interval};
    return true;
  }
  return false;
}

Selection::Selection(const kernels::Groups& groups, std::vector<double> quantiles, bool may_collect,
                     int64_t workspace)
    : groups_(groups),
      quantiles_(std::move(quantiles)),
      may_collect_(may_collect),
      workspace_(workspace),
      targets_(groups.count() * targets_per_group()) {
  const int64_t per_group = quantiles_.empty() ? 0 : 1;
  const Bracket everything{-kernels::kMaxKey, kernels::kMaxKey, INT64_MAX, 0.5};
  plan_first_pass(std::vector(groups.count() * per_group, everything), per_group);
}

void Selection::guess(const kernels::Series& series, const GuessScope& scope,
                      const kernels::Progress& progress, const Context& context) {
  if (quantiles_.empty()) return;
  plan_first_pass(guess_brackets(series, scope, quantiles_, progress, context),
                  std::ssize(quantiles_));
  guessed_ = true;
}

void Selection::plan_first_pass(const std::vector<Bracket>& brackets, int64_t per_group) {
  std::vector<int64_t> starts(groups_.count() + 1);
  for (int64_t group = 0; group < std::ssize(starts); ++group) starts[group] = group * per_group;
  for (int64_t i = 0; i < std::ssize(targets_); ++i) {
    targets_[i].interval = i * per_group / targets_per_group();
  }
  kernels::Plan plan = plan_pass(groups_, brackets, std::move(starts), may_collect_, workspace_);
  plan.wants_moments = true;
  plan_ = std::make_shared<const kernels::Plan>(std::move(plan));
}

void Selection::advance(Tally& tally, const Context& context) {
  if (plan_->wants_moments) take_moments(tally.moments());
  read_histograms(tally, context);
  std::vector<SharedRanks> shared(tally.shared().size());
  runtime::run_tasks(std::ssize(shared), runtime::thread_limit(context),
                     [&](int64_t i, int /*worker*/) {
                       shared[i] = SharedRanks(std::move(tally.shared()[i]), groups_.horizon);
                     });
  // The pooled groups have the most keys, so they start first.
  runtime::run_tasks(groups_.count(), runtime::thread_limit(context),
                     [&](int64_t task, int /*worker*/) {
                       const int64_t group = groups_.count() - 1 - task;
                       for (int64_t interval = plan_->starts[group];
                            interval < plan_->starts[group + 1]; ++interval) {
                         if (plan_->intervals[interval].collects())
                           read_collection(group, interval, tally, shared);
                       }
                     });
  guessed_ = false;
  plan_next_pass();
}

void Selection::take_moments(const std::vector<Moments>& cells) {
  moments_ = cells;
  moments_.resize(groups_.count(), kernels::kNoMoments);
  for (int64_t cell = 0; cell < groups_.cells() && groups_.horizon > 1; ++cell) {
    Moments& pooled = moments_[groups_.pooled(cell % groups_.width)];
    pooled = pooled.merged(cells[cell]);
  }
  for (int64_t i = 0; i < std::ssize(targets_); ++i) {
    const int64_t count = moments_[i / targets_per_group()].count;
    const double position = position_of(quantiles_[i % targets_per_group() / 2], count);
    targets_[i].rank =
        static_cast<int64_t>(i % 2 == 0 ? std::floor(position) : std::ceil(position));
    targets_[i].inside = count;
  }
}

int64_t Selection::keys_below(const Target& target, const Tally& tally) const {
  return guessed_ ? tally.counts(target.interval).below : target.below;
}

/// Narrows a target to its interval, which holds `count` keys, or away from a guess that missed.
bool Selection::enter_interval(Target& target, const Tally& tally, int64_t count) const {
  if (!guessed_ && count != target.inside) fail_changed();
  return target.narrow(tally.plan().intervals[target.interval], keys_below(target, tally), count);
}

void Selection::read_histograms(Tally& tally, const Context& context) {
  std::vector<Target*> asking;
  std::vector<kernels::BinQuery> queries;
  for (Target& target : targets_) {
    if (target.interval < 0 || plan_->intervals[target.interval].collects()) continue;
    const Interval& interval = plan_->intervals[target.interval];
    asking.push_back(&target);
    queries.push_back({interval.first, interval.size, target.rank - keys_below(target, tally)});
  }
  const std::vector<kernels::BinAnswer> answers = tally.find_bins(queries, context);
  for (std::size_t i = 0; i < answers.size(); ++i) {
    Target& target = *asking[i];
    if (!enter_interval(target, tally, answers[i].total)) continue;
    const int shift = plan_->intervals[target.interval].shift;
    const int64_t low = target.low + (answers[i].bin << shift);
    target.high = static_cast<Key>(std::min<int64_t>(low + (int64_t{1} << shift) - 1, target.high));
    target.low = static_cast<Key>(low);
    target.below += answers[i].before;
    target.inside = answers[i].count;
  }
}

void Selection::read_collection(int64_t group, int64_t interval, const Tally& tally,
                                const std::vector<SharedRanks>& shared) {
  const kernels::IntervalCounts& counts = tally.counts(interval);
  std::vector<Target*> between;
  for (Target& target :
       std::span(targets_).subspan(group * targets_per_group(), targets_per_group())) {
    if (target.interval != interval || !enter_interval(target, tally, counts.inside())) continue;
    const int64_t rank = target.rank - target.below;
    if (rank < counts.at_low) {
      target.high = target.low;
    } else if (rank >= counts.at_low + counts.between) {
      target.low = target.high;
    } else {
      target = {target.rank,    target.low + 1, target.high - 1, target.below + counts.at_low,
                counts.between, interval};
      between.push_back(&target);
    }
  }
  if (const int64_t dimension = group % groups_.width; plan_->shares(dimension)) {
    const int64_t pooled =
        plan_->starts[groups_.pooled(dimension)] + interval - plan_->starts[group];
    for (Target* target : between) {
      const std::optional<Key> key = shared[plan_->shared_place(pooled)].find(
          target->rank - target->below, group / groups_.width);
      if (key) target->low = target->high = *key;
    }
    return;
  }
  const std::optional<std::span<Key>> keys = tally.collected(interval);
  if (between.empty() || !keys) return;

  std::ranges::sort(between, {}, &Target::rank);
  std::vector<int64_t> ranks(between.size());
  std::ranges::transform(between, ranks.begin(),
                         [](const Target* t) { return t->rank - t->below; });
  std::vector<Key> found(ranks.size());
  kernels::cpu::select(*keys, ranks, found.data());
  for (std::size_t i = 0; i < found.size(); ++i) between[i]->low = between[i]->high = found[i];
}

void Selection::plan_next_pass() {
  std::vector<Bracket> brackets;
  std::vector<int64_t> starts{0};
  for (int64_t group = 0; group < groups_.count(); ++group) {
    const Moments& moments = moments_[group];
    for (int64_t i = 0; i < targets_per_group(); ++i) {
      Target& target = targets_[group * targets_per_group() + i];
      // No key lies outside the range, so the counts stand. This settles constant columns at once.
      target.low =
          target.rank == moments.count - 1 ? moments.max : std::max(target.low, moments.min);
      target.high = target.rank == 0 ? moments.min : std::min(target.high, moments.max);
      if (target.low > target.high || target.inside < 0) fail_changed();
      target.interval = -1;
      if (target.low == target.high) continue;
      const auto same = std::find_if(
          brackets.begin() + starts.back(), brackets.end(),
          [&](const Bracket& b) { return b.low == target.low && b.high == target.high; });
      target.interval = same - brackets.begin();
      if (same == brackets.end()) {
        brackets.push_back({target.low, target.high, target.inside, quantiles_[i / 2]});
      }
    }
    starts.push_back(std::ssize(brackets));
  }
  plan_ = std::make_shared<const kernels::Plan>(
      plan_pass(groups_, brackets, std::move(starts), may_collect_, workspace_));
}

/// NumPy's interpolation, operation for operation, so that the bits are the same.
double Selection::quantile_of(int64_t group, int64_t index) const {
  const Target* pair = &targets_[group * targets_per_group() + 2 * index];
  const double lower = kernels::value_of(pair[0].low);
  const double upper = kernels::value_of(pair[1].low);
  const double position = position_of(quantiles_[index], moments_[group].count);
  const double weight = position - std::floor(position);
  return weight < 0.5 ? lower + (upper - lower) * weight : upper - (upper - lower) * (1 - weight);
}

NormStats Selection::result(bool per_timestamp) const {
  NormStats stats;
  const auto fill = [](const Dims& shape, int64_t first, int64_t stride,
                       const auto& value_of_group) {
    Array field(DType::kFloat64, shape);
    for (int64_t i = 0, size = field.view().size(); i < size; ++i) {
      field.data<double>()[i] = value_of_group(first + i * stride);
    }
    return field;
  };
  const auto add = [&](const std::string& name, const auto& value_of_group) {
    const bool is_count = name == "count";  // It is the same in every dimension.
    const auto [horizon, width] = groups_;
    stats[name] = fill({is_count ? 1 : width}, groups_.pooled(0), 1, value_of_group);
    if (!per_timestamp) return;
    stats[kPerTimestampPrefix + name] = fill(is_count ? Dims{horizon} : Dims{horizon, width}, 0,
                                             is_count ? width : 1, value_of_group);
  };
  const auto count_of = [&](int64_t group) { return static_cast<double>(moments_[group].count); };
  add("count", count_of);
  add("mean", [&](int64_t group) { return moments_[group].mean + 0.0; });
  add("std", [&](int64_t group) { return std::sqrt(moments_[group].squares / count_of(group)); });
  add("min", [&](int64_t group) { return kernels::value_of(moments_[group].min); });
  add("max", [&](int64_t group) { return kernels::value_of(moments_[group].max); });
  for (int64_t index = 0; index < std::ssize(quantiles_); ++index) {
    add(quantile_field(quantiles_[index]),
        [&](int64_t group) { return quantile_of(group, index); });
  }
  return stats;
}

}  // namespace stepform::host
