#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "host/loader/weights.hpp"
#include "host/message.hpp"
#include "host/recipe/fields.hpp"

namespace stepform::host {
namespace {

/// A number that is not negative, in fixed point so wide that sums of doubles are exact.
class Exact {
 public:
  Exact() = default;

  explicit Exact(double value) {
    int exponent = 0;
    double rest = std::frexp(value, &exponent);
    while (rest > 0) {
      rest *= 2;
      const int place = --exponent + kFractionBits;
      if (rest >= 1) words_[place / 32] |= 1U << place % 32;
      rest -= std::floor(rest);
    }
  }

  Exact& operator+=(const Exact& other) { return add(other, 1); }
  /// `other` must be no larger.
  Exact& operator-=(const Exact& other) { return add(other, -1); }

  bool operator<(const Exact& other) const {
    return std::lexicographical_compare(words_.rbegin(), words_.rend(), other.words_.rbegin(),
                                        other.words_.rend());
  }

  /// The nearest double, to the 63 leading bits and whether any other is set.
  double rounded() const {
    std::uint64_t leading = 0;
    int place = kWords * 32;
    while (place > 0 && leading >> 62 == 0) leading = leading << 1 | bit(--place);
    for (int lower = 0; lower < place; ++lower) leading |= bit(lower);
    return std::ldexp(static_cast<double>(leading), place - kFractionBits);
  }

 private:
  static constexpr int kFractionBits = 1074;
  static constexpr int kWords = (kFractionBits + 1024 + 64) / 32;

  std::uint64_t bit(int place) const { return words_[place / 32] >> place % 32 & 1U; }

  Exact& add(const Exact& other, std::int64_t sign) {
    std::int64_t carry = 0;
    for (int i = 0; i < kWords; ++i) {
      carry += words_[i] + sign * other.words_[i];
      words_[i] = static_cast<std::uint32_t>(carry);
      carry >>= 32;
    }
    return *this;
  }

  std::array<std::uint32_t, kWords> words_{};
};

Exact exact_sum(const std::vector<double>& values) {
  Exact sum;
  for (const double value : values) sum += Exact(value);
  return sum;
}

/// `total * part / whole`, rounded down, by long division. `whole` is positive.
std::int64_t fraction_of(std::int64_t total, const Exact& part, const Exact& whole) {
  std::int64_t quotient = 0;
  Exact remainder;
  for (auto bit = std::bit_floor(static_cast<std::uint64_t>(total)); bit != 0; bit >>= 1) {
    quotient *= 2;
    remainder += remainder;
    if ((total & bit) != 0) remainder += part;
    for (; !(remainder < whole); ++quotient) remainder -= whole;
  }
  return quotient;
}

}  // namespace

void check_weights(const std::vector<double>& weights, const std::vector<std::string>& names) {
  if (names.empty()) fail("there are no sources to weigh");
  const std::string all = joined(names);
  if (weights.size() != names.size()) {
    fail("each source needs one weight, but there are ", weights.size(), " for these ",
         names.size(), ": ", all);
  }
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (std::isfinite(weights[i]) && weights[i] >= 0) continue;
    fail("the weight of ", names[i], " must be finite and not negative, not ", weights[i]);
  }
  if (std::ranges::max(weights) == 0) fail("every weight is 0, so nothing counts of ", all);
}

std::vector<double> shares(std::vector<double> weights, const std::vector<std::string>& names) {
  check_weights(weights, names);
  // Scaling by a power of two is exact, and keeps the sum finite.
  const int exponent = std::ilogb(std::ranges::max(weights)) + 1;
  for (double& weight : weights) weight = std::ldexp(weight, -exponent);
  const double sum = exact_sum(weights).rounded();
  for (double& weight : weights) weight /= sum;
  return weights;
}

std::vector<std::int64_t> quotas(std::int64_t total, const std::vector<double>& weights) {
  std::vector<std::int64_t> counts;
  counts.reserve(weights.size());
  Exact left = exact_sum(weights);
  for (const double weight : weights) {
    const Exact part(weight);
    total -= counts.emplace_back(weight > 0 ? fraction_of(total, part, left) : 0);
    left -= part;
  }
  return counts;
}

}  // namespace stepform::host
