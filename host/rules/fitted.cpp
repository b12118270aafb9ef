#include <algorithm>
#include <cmath>

#include "host/message.hpp"
#include "host/recipe/derived.hpp"
#include "host/rules/fitted.hpp"
#include "host/rules/rare_ranges.hpp"
#include "host/rules/words.hpp"
#include "host/spelling.hpp"
#include "stepform/rules.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

// Beyond a bound of 1 by about one bin.
constexpr double kBoundsReach = 1.01;
// How far from 0 or 1 the ends of a binary action may lie. Real switches lie exactly there, or at
// -1 and 1, and noise of 3% reaches 0.15.
constexpr double kMostOffBinary = 1.0 / 3;

bool is_flagged(const std::optional<std::vector<bool>>& flags, int64_t d) {
  return flags && d < std::ssize(*flags) && (*flags)[d];
}

std::string mode_quantile() { return setting("mode", {std::string("quantile")}); }

/// One role's fitted extremes, against its options.
class FittedRanges {
 public:
  FittedRanges(const NormStats& stats, int64_t width, const RecipeOptions& options, Role role,
               const std::string& name)
      : options_(options), track_(options.track(role)), role_(role), place_(before(name)) {
    for (const char* end : {"min", "max"}) {
      if (!stats.contains(end) || stats.at(end).view().size() < width) return;
    }
    width_ = width;
    low_ = stats.at("min").data<double>();
    high_ = stats.at("max").data<double>();
    is_fixed_ = options.unscaled(role, width_);
  }

  void check_binary() const {
    const auto is_off = [](double end) {
      return std::abs(end - (end > 0.5 ? 1 : 0)) > kMostOffBinary;
    };
    for (int64_t d = 0; role_ == Role::kActions && d < width_; ++d) {
      if (!is_fixed_[d]) continue;
      const auto remedy = [] {
        return "leave it out, or bring it to 0 and 1 in " + option("prepare");
      };
      if (high_[d] - low_[d] > kLeastStroke && (low_[d] > 0.5 || high_[d] <= 0.5)) {
        fail<DataError>(escaped(found(d)), " and never crosses 0.5, so ", option("binary"),
                        " would always give the same command: ", remedy());
      }
      if (!is_off(low_[d]) && !is_off(high_[d])) continue;
      refuse("binary",
             message(found(d), ", but ", option("binary"), " commands 0 or 1: ", remedy()),
             options_.accept);
    }
  }

  void check_output_bound() const {
    for (int64_t d = 0; track_.clip_output && d < width_; ++d) {
      if (!is_unscaled_beyond(d, *track_.clip_output)) continue;
      const bool is_state = role_ == Role::kState;
      fail<DataError>(
          escaped(found(d)), " and is not scaled, so ",
          setting(is_state ? "state_clip_output" : "clip_output", {*track_.clip_output}),
          " would cut its ", is_state ? "values" : "commands", " off: scale it, or leave that out");
    }
  }

  void check_bins() const {
    const bool has_bins = track_.tokens && std::holds_alternative<BinTokenizer>(*track_.tokens);
    for (int64_t d = 0; has_bins && role_ == Role::kActions && d < width_; ++d) {
      if (is_unscaled_beyond(d, 1)) {
        refuse("token_range", found(d) + " and is not scaled, but bins end at -1 and 1: scale it",
               options_.accept);
      } else if (!is_fixed_[d] && !is_passed(d) &&
                 (track_.mode == Scaling::kMeanStd || is_flagged(track_.mean_std_on, d))) {
        refuse("token_range",
               message(found(d), ", but under mean_std bins end one std from its mean: use ",
                       mode_quantile()),
               options_.accept);
      }
    }
  }

 private:
  bool is_passed(int64_t d) const {
    return track_.mode == Scaling::kIdentity || (track_.mask && !is_flagged(track_.mask, d));
  }

  bool is_unscaled_beyond(int64_t d, double bound) const {
    return !is_fixed_[d] && is_passed(d) && std::max(-low_[d], high_[d]) > kBoundsReach * bound;
  }

  std::string found(int64_t d) const {
    return message(place_, "dimension ", d, " of the ", name_of(role_), " goes from ",
                   digits(low_[d], 4), " to ", digits(high_[d], 4));
  }

  const RecipeOptions& options_;
  TrackOptions track_;
  Role role_;
  std::string place_;
  int64_t width_ = 0;
  const double* low_ = nullptr;
  const double* high_ = nullptr;
  std::vector<bool> is_fixed_;  ///< Binary, or a sine or cosine.
};

/// Exact quantiles cannot be widened here, since a policy may have been trained on them already.
void check_quantiles(const Recipe& recipe, Role role, const std::string& name) {
  const FittedTrack& own = recipe.fitted(role);
  if (own.stored_with && own.stored_with->mode == Scaling::kQuantile) return;
  const std::vector<int64_t> missed = missed_dimensions(own.stats, recipe.options, role);
  if (missed.empty()) return;
  fail<DataError>(escaped(before(name)), "dimension ", missed[0], " of the ", name_of(role),
                  " moves so rarely that its quantiles miss it, and these statistics were made for "
                  "another mode: fit again with ",
                  mode_quantile(), ", or give ", option("clip"));
}

void check_recipe(const Recipe& recipe, const std::string& name, bool trusts_stored) {
  for (const Role role : kRoles) {
    const FittedTrack& own = recipe.fitted(role);
    if (recipe.frames == 0 || own.width == 0) continue;
    const TrackOptions now = recipe.options.track(role);
    const auto is_new = [&](auto... fields) {
      return !trusts_stored || !own.stored_with ||
             (... || (now.*fields != *own.stored_with.*fields));
    };
    const FittedRanges ranges(own.stats, own.width, recipe.options, role, name);
    if (is_new(&TrackOptions::binary)) ranges.check_binary();
    if (is_new(&TrackOptions::clip_output, &TrackOptions::mode, &TrackOptions::mask))
      ranges.check_output_bound();
    ranges.check_bins();
    check_quantiles(recipe, role, name);
  }
}

}  // namespace

void check_fit(const NormStats& stats, const RecipeOptions& options, Role role) {
  const FittedRanges ranges(stats, stats.at("mean").view().size(), options, role, "");
  ranges.check_binary();
  ranges.check_output_bound();
}

void check_for_training(const Recipe& recipe, const std::string& name) {
  check_recipe(recipe, name, false);
}

void check_for_serving(const Recipe& recipe, const std::string& name) {
  check_recipe(recipe, name, true);
}

}  // namespace stepform::host
