#include <algorithm>
#include <utility>

#include "kernels/cpu/sieve.hpp"

namespace stepform::kernels::cpu {

void Sieve::consider_gap(int64_t low, int64_t high, float share) {
  constexpr float kLeastShare = 0.04F;  // Less is not worth a pass over the keys.
  if (low > high || !(share > kLeastShare)) return;
  gaps_.insert(std::ranges::upper_bound(gaps_, share, std::greater(), &CountedGap::share),
               {{static_cast<Key>(low), static_cast<Key>(high)}, share, 0});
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
