#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "host/stats/brackets.hpp"
#include "host/stats/shared_ranks.hpp"
#include "host/stats/tally.hpp"
#include "kernels/stats/one_pass.hpp"
#include "stepform/norm_stats.hpp"

namespace stepform::host {

/// Closes in on the order statistics behind each quantile of each group, pass by pass.
///
/// All that it knows of a rank is an interval of keys and exact counts of the keys below and in it.
/// Counts add up in any order, which is why the result cannot depend on how the data was divided.
class Selection {
 public:
  Selection(const kernels::Groups& groups, std::vector<double> quantiles, bool may_collect,
            std::int64_t workspace);

  /// What the next pass must find. Copies of a selection share it.
  const kernels::Plan& plan() const { return *plan_; }
  bool same_pass(const Selection& other) const { return plan_->asks_the_same(*other.plan_); }
  bool done() const { return !plan_->wants_moments && plan_->intervals.empty(); }

  /// Replaces the first pass's plan with one that looks only inside guessed brackets.
  void guess(const kernels::Series& series, const GuessScope& scope,
             const kernels::Progress& progress, const Context& context);

  /// Takes in a whole pass, and plans the next.
  void advance(Tally& tally, const Context& context);
  /// Likewise, for a first pass that a GPU made by a plan of its own.
  void advance(const kernels::OnePassResult& found);

  void transfer(ByteStream& stream);

  /// The pooled fields, and with `per_timestamp` those too.
  NormStats result(bool per_timestamp) const;

 private:
  /// The key with `rank` keys before it lies from `low` to `high`.
  struct Target {
    std::int64_t rank = 0;
    kernels::Key low = -kernels::kMaxKey;
    kernels::Key high = kernels::kMaxKey;
    std::int64_t below = 0;
    std::int64_t inside = 0;
    std::int64_t interval = -1;  ///< The one that looks for it in this pass, if any does.

    bool narrow(const kernels::Interval& searched, std::int64_t before, std::int64_t count);
  };

  std::int64_t targets_per_group() const { return 2 * std::ssize(quantiles_); }
  void plan_first_pass(const std::vector<Bracket>& brackets, std::int64_t per_group);
  void take_moments(const std::vector<kernels::Moments>& cells);
  std::int64_t keys_below(const Target& target, const Tally& tally) const;
  bool enter_interval(Target& target, const Tally& tally, std::int64_t count) const;
  void read_histograms(Tally& tally, const Context& context);
  void read_collection(std::int64_t group, std::int64_t interval, const Tally& tally,
                       const std::vector<SharedRanks>& shared);
  void plan_next_pass();
  double quantile_of(std::int64_t group, std::int64_t index) const;

  kernels::Groups groups_;
  std::vector<double> quantiles_;
  bool may_collect_;
  std::int64_t workspace_;

  std::shared_ptr<const kernels::Plan> plan_;
  bool guessed_ = false;
  std::vector<kernels::Moments> moments_;  // Per group, from the first pass on.
  std::vector<Target> targets_;            // Per group and quantile: the ranks to either side.
};

}  // namespace stepform::host
