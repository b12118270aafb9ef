#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "host/stats/brackets.hpp"
#include "host/stats/goal.hpp"
#include "host/stats/tally.hpp"
#include "kernels/stats/one_pass.hpp"
#include "stepform/norm_stats.hpp"

namespace stepform::host {

/// Closes in on the order statistics behind each quantile of each group, pass by pass.
///
/// All that it knows of one is an interval of keys, and exact counts of each source's keys below
/// and in it. Counts add up in any order, which is why the result cannot depend on how the data was
/// divided. Plain data is a single source.
class Selection {
 public:
  /// `shares` are those of a mixture's sources: none is 0, and they sum to 1. Plain data has none.
  Selection(const kernels::Groups& groups, std::vector<double> quantiles,
            std::vector<double> shares, bool for_gpu, std::int64_t workspace);

  /// What the next pass must find in each source. The plans have the same intervals, and differ in
  /// the room that those have. Copies of a selection share them.
  const std::vector<kernels::Plan>& plans() const { return *plans_; }
  bool same_pass(const Selection& other) const;
  bool done() const { return !plan().wants_moments && plan().intervals.empty(); }

  /// Replaces the first pass's plans with ones that look only inside guessed brackets.
  void guess(std::span<const GuessSource> sources, const kernels::Progress& progress,
             const Context& context);

  /// Takes in a whole pass over each source, and plans the next.
  void advance(std::span<Tally> tallies, const Context& context);
  /// Likewise, for a first pass over plain data that a kernel made by a plan of its own.
  void advance(const kernels::OnePassResult& found);

  void transfer(ByteStream& stream);

  /// The pooled fields, and with `per_timestamp` those too.
  NormStats result(bool per_timestamp) const;

 private:
  /// A wanted key lies from `low` to `high`.
  struct Target {
    std::int64_t rank = 0;  ///< In plain data: the keys before it.
    kernels::Key low = -kernels::kMaxKey;
    kernels::Key high = kernels::kMaxKey;
    std::int64_t interval = -1;  ///< The one that looks for it in this pass, if any does.
  };

  bool is_mixture() const { return !shares_.empty(); }
  std::int64_t sources() const { return is_mixture() ? std::ssize(shares_) : 1; }
  /// Plain data interpolates between two keys, and a mixture takes one.
  std::int64_t targets_per_quantile() const { return is_mixture() ? 1 : 2; }
  std::int64_t targets_per_group() const { return targets_per_quantile() * std::ssize(quantiles_); }
  double quantile_of(std::int64_t target) const {
    return quantiles_[target % targets_per_group() / targets_per_quantile()];
  }
  const kernels::Plan& plan() const { return plans_->front(); }
  std::span<Counted> counted(std::int64_t target) {
    return std::span(counted_).subspan(target * sources(), sources());
  }
  std::span<const kernels::Moments> moments(std::int64_t group) const {
    return std::span(moments_).subspan(group * sources(), sources());
  }

  void plan_first_pass(std::vector<Brackets> brackets, std::int64_t per_group);
  void take_moments(std::int64_t source, const std::vector<kernels::Moments>& cells);
  void weigh_keys();
  Goal goal_of(std::int64_t target) const;
  std::int64_t keys_below(std::int64_t target, std::span<Tally> tallies, std::int64_t source);
  std::vector<std::int64_t> all_below(std::int64_t target);
  template <class Inside>
  bool enter_interval(std::int64_t target, std::span<Tally> tallies, const Inside& inside);
  std::vector<kernels::BinAnswer> find_bins(std::span<const std::int64_t> targets,
                                            std::span<Tally> tallies, const Context& context);
  void read_histograms(std::span<Tally> tallies, const Context& context);
  std::vector<std::int64_t> targets_between(std::int64_t group, std::int64_t interval,
                                            std::span<Tally> tallies);
  void read_collection(std::int64_t group, std::int64_t interval, std::span<Tally> tallies);
  void read_shared(std::int64_t pooled, std::int64_t interval, std::span<Tally> tallies);
  void settle(std::int64_t target, std::optional<kernels::Key> key);
  void plan_next_pass();
  kernels::Moments all_moments(std::int64_t group) const;
  double value_of(std::int64_t group, std::int64_t quantile) const;

  kernels::Groups groups_;
  std::vector<double> quantiles_;
  std::vector<double> shares_;
  bool for_gpu_;
  std::int64_t workspace_;

  std::shared_ptr<const std::vector<kernels::Plan>> plans_;
  bool guessed_ = false;
  std::vector<kernels::Moments> moments_;  // Per group and source, from the first pass on.
  std::vector<double> masses_;             // Likewise: what one key weighs.
  std::vector<Target> targets_;            // Per group and quantile: one, or one to either side.
  std::vector<Counted> counted_;           // Per target and source: the keys of its range.
};

}  // namespace stepform::host
