#include <algorithm>

#include "kernels/cpu/sieve.hpp"

namespace stepform::kernels::cpu {

void Sieve::consider_gap(int64_t low, int64_t high, float share) {
  constexpr float kLeastShare = 0.04F;  // Less is not worth a pass over the keys.
  if (low > high || !(share > kLeastShare)) return;
  gaps_.insert(std::ranges::upper_bound(gaps_, share, std::greater(), &CountedGap::share),
               {{static_cast<Key>(low), static_cast<Key>(high)}, share, 0});
}

void Sieve::add(std::span<const FrameRun> runs) {
  sift(runs, sweep(runs, swept_gap(), &waiting_[waiting_count_]));
}

Moments Sieve::add(std::span<const FrameRun> runs, const Moments& seen) {
  Moments added = kNoMoments;
  sift(runs, sweep(runs, swept_gap(), &waiting_[waiting_count_], seen, added));
  return added;
}

void Sieve::sift(std::span<const FrameRun> runs, int64_t kept) {
  if (sweep_drops()) {
    for (const FrameRun& run : runs) gaps_[0].count += run.values();
    gaps_[0].count -= kept;
  }
  waiting_count_ += drop_gaps(std::span(waiting_).subspan(waiting_count_, kept),
                              std::span(gaps_).subspan(sweep_drops() ? 1 : 0));
}

}  // namespace stepform::kernels::cpu
