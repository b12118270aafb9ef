#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "kernels/cpu/avx2.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/keys.hpp"

namespace stepform::kernels::cpu {
namespace {

/// The sums behind `Moments::of_shifted`, over the first `done` values.
struct Sums {
  int64_t done = 0;
  double sum = 0;
  double squares = 0;
  Key min = kMaxKey;
  Key max = -kMaxKey;
};

#ifdef __x86_64__
/// For each 8-bit mask, the lanes that are set, as a permutation that moves them to the front.
alignas(32) constexpr auto kCompaction = [] {
  std::array<std::array<std::int32_t, 8>, 256> table{};
  for (int mask = 0; mask < 256; ++mask) {
    for (int lane = 0, kept = 0; lane < 8; ++lane) {
      if ((mask >> lane & 1) != 0) table[mask][kept++] = lane;
    }
  }
  return table;
}();

[[STEPFORM_AVX2]] __m256i load_keys(const Key* keys) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(keys));
}

/// Filters `count` keys, a multiple of 8, without a branch.
template <bool kInside>
[[STEPFORM_AVX2]] int64_t filter_vectors(const Key* keys, int64_t count, Key low, Key high,
                                         Key* out) {
  const __m256i lows = _mm256_set1_epi32(low);
  const __m256i highs = _mm256_set1_epi32(high);
  int64_t kept = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += 8) {
    const __m256i vector = load_keys(keys + i);
    const __m256i outside =
        _mm256_or_si256(_mm256_cmpgt_epi32(lows, vector), _mm256_cmpgt_epi32(vector, highs));
    const unsigned mask = _mm256_movemask_ps(_mm256_castsi256_ps(outside)) ^ (kInside ? 255 : 0);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + kept),
                        _mm256_permutevar8x32_epi32(vector, load_keys(kCompaction[mask].data())));
    kept += std::popcount(mask);
  }
  return kept;
}

[[STEPFORM_AVX2]] Sums sum_vectors(std::span<const float> values, Key* keys) {
  constexpr int kChains = 4;  // Independent sums, to cover the latency of an addition.
  const __m256d shift = _mm256_set1_pd(values[0]);
  __m256d sums[kChains]{};
  __m256d squares[kChains]{};
  __m256i min = _mm256_set1_epi32(kMaxKey);
  __m256i max = _mm256_set1_epi32(-kMaxKey);
  Sums result{std::ssize(values) / 16 * 16};
  for (int64_t i = 0; i < result.done; i += 16) {
    for (int64_t chain = 0; chain < kChains; ++chain) {
      const __m256d deviation =
          _mm256_sub_pd(_mm256_cvtps_pd(_mm_loadu_ps(&values[i + 4 * chain])), shift);
      sums[chain] = _mm256_add_pd(sums[chain], deviation);
      squares[chain] = _mm256_fmadd_pd(deviation, deviation, squares[chain]);
    }
    for (const int64_t at : {i, i + 8}) {
      const __m256i bits = _mm256_castps_si256(_mm256_loadu_ps(&values[at]));
      const __m256i key =
          _mm256_sign_epi32(_mm256_and_si256(bits, _mm256_set1_epi32(kMaxKey)), bits);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(keys + at), key);
      min = _mm256_min_epi32(min, key);
      max = _mm256_max_epi32(max, key);
    }
  }
  const __m256d sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  const __m256d square = (squares[0] + squares[1]) + (squares[2] + squares[3]);
  result.sum = (sum[0] + sum[1]) + (sum[2] + sum[3]);
  result.squares = (square[0] + square[1]) + (square[2] + square[3]);
  // Rotating keeps both in registers. Reading their lanes would put them on the stack, in the loop
  // too.
  const __m256i next_lane = _mm256_setr_epi32(1, 2, 3, 4, 5, 6, 7, 0);
  for (int lane = 1; lane < 8; ++lane) {
    min = _mm256_min_epi32(min, _mm256_permutevar8x32_epi32(min, next_lane));
    max = _mm256_max_epi32(max, _mm256_permutevar8x32_epi32(max, next_lane));
  }
  result.min = _mm256_cvtsi256_si32(min);
  result.max = _mm256_cvtsi256_si32(max);
  return result;
}
#endif

template <bool kInside>
int64_t filter(std::span<const Key> keys, Key low, Key high, Key* out) {
  int64_t done = 0;
  int64_t kept = 0;
#ifdef __x86_64__
  if (active_isa() == Isa::kAvx2) {
    done = std::ssize(keys) / 8 * 8;
    kept = filter_vectors<kInside>(keys.data(), done, low, high, out);
  }
#endif
  for (const Key key : keys.subspan(done)) {
    out[kept] = key;
    kept += (distance(low, key) <= distance(low, high)) == kInside ? 1 : 0;
  }
  return kept;
}

std::pair<Key, Key> range_of(std::span<const Key> keys) {
  Key min = kMaxKey;
  Key max = -kMaxKey;
  vectorized([&, keys] {
    Key low = kMaxKey;
    Key high = -kMaxKey;
    for (const Key key : keys) {
      low = std::min(low, key);
      high = std::max(high, key);
    }
    min = low;
    max = high;
  });
  return {min, max};
}

}  // namespace

int64_t keep_inside(std::span<const Key> keys, Key low, Key high, Key* out) {
  return filter<true>(keys, low, high, out);
}

int64_t keep_outside(std::span<const Key> keys, Key low, Key high, Key* out) {
  return filter<false>(keys, low, high, out);
}

WindowCounts count_against(std::span<const Key> keys, Key low, Key high) {
  WindowCounts counts;
  vectorized([=, &counts] {
    int below = 0;
    int at_low = 0;
    int at_high = 0;
    int above = 0;
    for (const Key key : keys) {
      below += key < low ? 1 : 0;
      at_low += key == low ? 1 : 0;
      at_high += key == high ? 1 : 0;
      above += key > high ? 1 : 0;
    }
    if (low == high) at_high = 0;
    counts = {below, at_low, std::ssize(keys) - below - at_low - at_high - above, at_high};
  });
  return counts;
}

int64_t first_not_finite(std::span<const float> values) {
  bool all_finite = true;
  vectorized([values, &all_finite] {
    Key largest = 0;
    for (const float value : values) largest = std::max(largest, bit_cast<Key>(value) & kMaxKey);
    all_finite = is_finite(largest);
  });
  if (all_finite) return std::ssize(values);
  return std::ranges::find_if_not(values, is_finite, key_of) - values.begin();
}

void to_keys(std::span<const float> values, Key* keys) {
  vectorized(
      [=] { std::ranges::transform(values, keys, [](float value) { return key_of(value); }); });
}

Moments to_keys_with_moments(std::span<const float> values, Key* keys) {
  Sums start;
#ifdef __x86_64__
  if (active_isa() == Isa::kAvx2) start = sum_vectors(values, keys);
#endif
  const double shift = values[0];
  double sum = start.sum;
  double squares = start.squares;
  Key min = start.min;
  Key max = start.max;
  const int64_t count = std::ssize(values);
#pragma omp simd reduction(+ : sum, squares) reduction(min : min) reduction(max : max)
  for (int64_t i = start.done; i < count; ++i) {
    const double deviation = values[i] - shift;
    sum += deviation;
    squares += deviation * deviation;
    keys[i] = key_of(values[i]);
    min = lesser(min, keys[i]);
    max = greater(max, keys[i]);
  }
  return Moments::of_shifted(count, shift, sum, squares, min, max);
}

// A histogram over the keys' own range finds each rank's bin, and the few keys in that bin are
// selected from in turn. Unlike quickselect, no loop here branches on the data.
void select(std::span<Key> keys, std::span<const int64_t> ranks, Key* answers) {
  constexpr int kBits = 8;
  if (keys.size() <= 24) {
    std::ranges::sort(keys);
    std::ranges::transform(ranks, answers, [&](int64_t rank) { return keys[rank]; });
    return;
  }
  const auto [min, max] = range_of(keys);
  if (min == max) {
    std::fill_n(answers, ranks.size(), min);
    return;
  }
  const int shift = std::max(static_cast<int>(std::bit_width(distance(min, max))) - kBits, 0);
  // Two sets of bins halve the chains of dependent increments that ties would make.
  std::array<std::array<int64_t, 1 << kBits>, 2> bins{};
  for (std::size_t i = 0; i + 1 < keys.size(); i += 2) {
    ++bins[0][distance(min, keys[i]) >> shift];
    ++bins[1][distance(min, keys[i + 1]) >> shift];
  }
  if (keys.size() % 2 != 0) ++bins[0][distance(min, keys.back()) >> shift];

  std::vector<int64_t> inner_ranks;
  for (int64_t bin = 0, before = 0; !ranks.empty(); ++bin) {
    const int64_t count = bins[0][bin] + bins[1][bin];
    if (ranks[0] < before + count) {
      inner_ranks.clear();
      for (; !ranks.empty() && ranks[0] < before + count; ranks = ranks.subspan(1)) {
        inner_ranks.push_back(ranks[0] - before);
      }
      const int64_t low = min + (bin << shift);
      const int64_t high = std::min<int64_t>(low + (int64_t{1} << shift) - 1, max);
      const auto inner = std::make_unique_for_overwrite<Key[]>(count + kFilterSlack);
      keep_inside(keys, static_cast<Key>(low), static_cast<Key>(high), inner.get());
      select({inner.get(), static_cast<std::size_t>(count)}, inner_ranks, answers);
      answers += inner_ranks.size();
    }
    before += count;
  }
}

}  // namespace stepform::kernels::cpu
