#pragma once

#include <cmath>

#include "kernels/portable.hpp"

namespace stepform::kernels {

inline constexpr int kPlainPlanes = 3;
inline constexpr int kClampedPlanes = 5;

/// `x`, down to the sign of a zero, or NaN for an infinity. A model's output goes through this
/// before its cell, whose bounds would turn an infinity into the largest command.
template <class T>
STEPFORM_SHARED T finite_or_nan(const T& x) {
  using std::fma;
  return fma(x, T{}, x);
}

/// One (step, dimension) of a table, or with a vector as `T` several.
template <class T>
struct Cell {
  T centre;
  T scale;
  T offset;
  T lower;
  T upper;

  /// An offset of -0 keeps the sign of a zero, where +0 would not.
  STEPFORM_SHARED static Cell identity() { return {0, 1, -T{0}, -HUGE_VALF, HUGE_VALF}; }

  /// Subtracting first keeps a value near the centre exact, however large both are. The explicit
  /// fused multiply-add makes every back end round alike.
  template <bool kClamp>
  STEPFORM_SHARED T apply(const T& x) const {
    using std::fma;
    T y = fma(x - centre, scale, offset);
    if constexpr (kClamp) return lesser(greater(y, lower), upper);
    return y;
  }
};

template <bool kClamp, class T>
STEPFORM_SHARED Cell<T> load_cell(const T* centre, int64_t plane_size) {
  return {centre[0], centre[plane_size], centre[2 * plane_size],
          kClamp ? centre[3 * plane_size] : T{}, kClamp ? centre[4 * plane_size] : T{}};
}

/// A prepared table, one plane after another. Without `data` it leaves values as they are.
struct Table {
  const void* data = nullptr;
  int64_t plane_size = 0;
  int64_t step_stride = 0;  ///< 0 in a pooled table, whose one row serves every step.
  bool clamps = false;

  template <class T, bool kClamp>
  STEPFORM_SHARED Cell<T> cell(int64_t index) const {
    return load_cell<kClamp>(static_cast<const T*>(data) + index, plane_size);
  }

  template <class T>
  STEPFORM_SHARED T apply(T x, int64_t step, int64_t column) const {
    if (data == nullptr) return x;
    const int64_t index = step * step_stride + column;
    return clamps ? cell<T, true>(index).template apply<true>(x)
                  : cell<T, false>(index).template apply<false>(x);
  }
};

}  // namespace stepform::kernels
