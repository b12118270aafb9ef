#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>

#include "kernels/divider.hpp"
#include "kernels/scalar.hpp"

namespace stepform::kernels {
namespace {

template <class Int>
void check_divider() {
  constexpr Int kMax = std::numeric_limits<Int>::max();
  std::mt19937_64 engine(kMax);
  const auto any = [&] {
    return static_cast<Int>((engine() & kMax) >> engine() % (8 * sizeof(Int)));
  };
  for (int trial = 0; trial < 20000; ++trial) {
    const Int divisor = trial == 0 ? kMax : trial < 2000 ? trial : std::max<Int>(any(), 1);
    const Divider<Int> divider(divisor);
    const Int last_multiple = kMax / divisor * divisor;
    for (const Int n :
         {Int{0}, divisor - 1, divisor, last_multiple - 1, last_multiple, kMax, any()}) {
      const auto [quotient, remainder] = divider.divide(n);
      ASSERT_TRUE(quotient == n / divisor && remainder == n % divisor) << n << " / " << divisor;
    }
  }
}

TEST(Divider, IsExactOverTheWholeRange) {
  check_divider<int>();
  check_divider<int64_t>();
}

/// Every finite value survives a round trip, and every value between two goes to the nearer, or on
/// a tie to the even one. Past the largest comes infinity.
template <class Half>
void check_rounding(int mantissa_bits, int bias, uint16_t infinity) {
  const auto exact = [&](int bits) {
    const int exponent = bits >> mantissa_bits;
    const int mantissa =
        (bits & ((1 << mantissa_bits) - 1)) + (exponent > 0 ? 1 << mantissa_bits : 0);
    return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
  };
  for (uint16_t bits = 0; bits < infinity; ++bits) {
    const float value = widen(Half{bits});
    const auto middle = static_cast<float>((exact(bits) + exact(bits + 1)) / 2);
    ASSERT_TRUE(value == exact(bits) && bits_of(convert<Half>(value)) == bits &&
                widen(Half{static_cast<uint16_t>(bits | 0x8000)}) == -value &&
                bits_of(convert<Half>(-value)) == (bits | 0x8000U) &&
                bits_of(convert<Half>(middle)) == bits + bits % 2U &&
                bits_of(convert<Half>(std::nextafter(middle, 0.0F))) == bits &&
                bits_of(convert<Half>(std::nextafter(middle, INFINITY))) == bits + 1U)
        << "bits " << bits;
  }
  EXPECT_EQ(widen(Half{infinity}), INFINITY);
  EXPECT_EQ(bits_of(convert<Half>(std::numeric_limits<float>::max())), infinity);
  EXPECT_TRUE(std::isnan(widen(convert<Half>(bit_cast<float>(0x7F800001U)))));
}

TEST(HalfTypes, RoundToNearestEven) {
  check_rounding<Float16>(10, 15, 0x7C00);
  check_rounding<BFloat16>(7, 127, 0x7F80);
}

}  // namespace
}  // namespace stepform::kernels
