#pragma once

#include <cmath>

#include "kernels/layout.hpp"
#include "kernels/scalar.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels {

/// The 256 edges `-1 + 2 * k / spans`. A value's id is how many are at most it, plus `offset`.
struct BinEdges {
  static constexpr int kLast = 255;
  static constexpr std::int32_t kNoBin = INT32_MIN;

  int spans;
  int offset;
  int least_id;
  double step;  ///< `2.0 / spans`

  STEPFORM_SHARED int most_id() const { return kLast + 1 + offset; }

  /// As if `x` were compared with edges in float64. A float32 that is not an edge is much further
  /// from one than those are rounded, so for it the sign of an exact product decides.
  template <class T>
  STEPFORM_SHARED std::int32_t id_of(T x) const {
    const auto count = static_cast<T>(spans);
    const T place = x > -1 ? lesser<T>((x + 1) * (count * T{0.5}), kLast) : 0;
    const int nearest = static_cast<int>(place + T{0.5});
    bool is_reached = false;
    if constexpr (std::is_same_v<T, double>) {
      is_reached = nearest * step - 1 <= x;
    } else {
      is_reached = std::fma(x, count, static_cast<T>(spans - 2 * nearest)) >= 0;
    }
    return std::isnan(x) ? kNoBin : greater(nearest + (is_reached ? 1 : 0) + offset, least_id);
  }

  /// `id` is a float so that an integer of any width stays out of range.
  STEPFORM_SHARED float middle_of(float id) const {
    const auto count = static_cast<float>(spans);
    const float lower_edge = lesser(id - static_cast<float>(offset + 1), count - 1);
    const bool is_bin = id >= static_cast<float>(least_id) && id <= static_cast<float>(most_id());
    return is_bin ? (2 * lower_edge + 1 - count) / count : NAN;
  }
};

/// `out` is dense: int32 ids when encoding, and float32 when decoding.
struct BinsArgs {
  const void* in;
  DType in_dtype;
  Layout elements;
  BinEdges edges;
  void* out;
};

namespace cpu {
/// Each returns whether every element was good.
bool encode_bins(const BinsArgs& args, const Context& context);
bool decode_bins(const BinsArgs& args, const Context& context);
}  // namespace cpu
namespace cuda {
void encode_bins(const BinsArgs& args, const Context& context);
void decode_bins(const BinsArgs& args, const Context& context);
}  // namespace cuda

}  // namespace stepform::kernels
