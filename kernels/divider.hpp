#pragma once

#include <type_traits>

#include "kernels/portable.hpp"

namespace stepform::kernels {

/// Divides non-negative integers by a fixed positive one, with a multiplication and a shift.
///
/// With `b` value bits in `Int` and `s = ceil(log2 d)`, the multiplier `floor(2^(b + s) / d) + 1`
/// fits the unsigned type and is exact for every dividend (Granlund and Montgomery's method).
template <class Int>
class Divider {
  using Word = std::make_unsigned_t<Int>;
  static constexpr int kBits = 8 * sizeof(Int);

 public:
  struct Result {
    Int quotient;
    Int remainder;
  };

  Divider() = default;
  explicit Divider(Int divisor) : divisor_(divisor) {
    const auto wide = static_cast<uint64_t>(divisor);
    shift_ = wide == 1 ? 0 : 64 - __builtin_clzll(wide - 1);
    multiplier_ = static_cast<Word>((__uint128_t{1} << (kBits - 1 + shift_)) / wide + 1);
  }

  STEPFORM_SHARED Int divisor() const { return divisor_; }

  STEPFORM_SHARED Result divide(Int dividend) const {
    const auto quotient =
        static_cast<Int>(high_product(static_cast<Word>(dividend) << 1) >> shift_);
    return {quotient, dividend - quotient * divisor_};
  }

 private:
  STEPFORM_SHARED Word high_product(Word factor) const {
    if constexpr (kBits == 32) {
      return static_cast<Word>((uint64_t{factor} * multiplier_) >> 32);
    } else {
#ifdef __CUDA_ARCH__
      return __umul64hi(factor, multiplier_);
#else
      return static_cast<Word>((__uint128_t{factor} * multiplier_) >> 64);
#endif
    }
  }

  Word multiplier_ = (Word{1} << (kBits - 1)) + 1;
  Int divisor_ = 1;
  int shift_ = 0;
};

}  // namespace stepform::kernels
