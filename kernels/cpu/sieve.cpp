#include <algorithm>
#include <utility>

#include "kernels/cpu/sieve.hpp"

namespace stepform::kernels::cpu {

void Sieve::aim(std::span<const Interval*> intervals) {
  constexpr float kLeastShare = 0.04F;  // Less is not worth a pass over the keys.
  std::ranges::sort(intervals, {}, &Interval::low);
  gaps_.clear();
  int64_t low = -kMaxKey;
  float below = 0;
  const auto consider = [&](int64_t high, float quantile) {
    if (low <= high && quantile - below > kLeastShare) {
      gaps_.push_back({{static_cast<Key>(low), static_cast<Key>(high)}, quantile - below, 0});
    }
  };
  for (const Interval* interval : intervals) {
    consider(int64_t{interval->low} - 1, interval->quantile);
    low = std::max(low, int64_t{interval->high} + 1);
    below = std::max(below, interval->quantile);
  }
  consider(kMaxKey, 1);
  std::ranges::sort(gaps_, std::greater(), &CountedGap::share);
}

void Sieve::add(std::span<const FrameRun> runs) {
  sift(runs, sweep(runs, fullest(), &waiting_[waiting_count_]));
}

Moments Sieve::add(std::span<const FrameRun> runs, const Moments& seen) {
  Moments added = kNoMoments;
  sift(runs, sweep(runs, fullest(), &waiting_[waiting_count_], seen, added));
  return added;
}

void Sieve::sift(std::span<const FrameRun> runs, int64_t kept) {
  Key* const keys = &waiting_[waiting_count_];
  int64_t before = 0;
  for (const FrameRun& run : runs) before += run.values();
  for (CountedGap& gap : gaps_) {
    if (&gap != gaps_.data())
      kept = keep_outside({keys, keys + kept}, gap.keys.low, gap.keys.high, keys);
    gap.count += std::exchange(before, kept) - kept;
  }
  waiting_count_ += kept;
}

}  // namespace stepform::kernels::cpu
