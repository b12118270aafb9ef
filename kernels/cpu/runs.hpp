#pragma once

// Vector loops over a run: a row, or a piece of one that fits a stack buffer.

#include "kernels/cell.hpp"
#include "kernels/scalar.hpp"

namespace stepform::kernels::cpu {

inline constexpr int64_t kRunLength = 256;
inline constexpr int64_t kLanes = 8;

template <int64_t kWidth, class Body>
void cover_with(int64_t count, const Body& body) {
  const auto vector_at = [&](int64_t first) {
#pragma omp simd
    for (int64_t lane = 0; lane < kWidth; ++lane) body(first + lane);
  };
#pragma GCC unroll 2
  for (int64_t first = 0; first < count - kWidth; first += kWidth) vector_at(first);
  vector_at(count - kWidth);
}

/// Calls `body(i)` for each `i` in `[0, count)`, a whole vector at a time. The last vector overlaps
/// the one before it, so that a row of 7 or 14 has no scalar tail: `body` must be safe to repeat.
template <class Body>
void cover(int64_t count, const Body& body) {
  if (count >= kLanes) {
    cover_with<kLanes>(count, body);
  } else if (count >= kLanes / 2) {
    cover_with<kLanes / 2>(count, body);
  } else {
    for (int64_t i = 0; i < count; ++i) body(i);
  }
}

/// Converts `count` elements of any dtype, which start at `first` and lie `stride` apart. It is
/// compiled apart, for float and double: inlined, its thirteen loops would fill every caller.
template <class T>
void convert_run(const void* data, DType dtype, int64_t first, int64_t stride, int64_t count,
                 T* out);

/// The same, without a call for dense float32 or `T`.
template <class T>
void load_run(const void* data, DType dtype, int64_t first, int64_t stride, int64_t count, T* out) {
  const auto copy = [=](const auto* run) { cover(count, [=](int64_t i) { out[i] = run[i]; }); };
  if (stride == 1 && dtype == DType::kFloat32) return copy(static_cast<const float*>(data) + first);
  if (stride == 1 && dtype == dtype_of<T>()) return copy(static_cast<const T*>(data) + first);
  convert_run(data, dtype, first, stride, count, out);
}

/// `out[i]` becomes cell `first + i` applied to `value_at(i)`, which must not read `out`.
template <class Out, class ValueAt>
void apply_run(Table table, int64_t first, int64_t count, ValueAt value_at, Out* out) {
  using T = decltype(value_at(0));
  if (table.data == nullptr) {
    cover(count, [=](int64_t i) { out[i] = convert<Out>(value_at(i)); });
  } else if (table.clamps) {
    cover(count, [=](int64_t i) {
      out[i] = convert<Out>(table.cell<T, true>(first + i).template apply<true>(value_at(i)));
    });
  } else {
    cover(count, [=](int64_t i) {
      out[i] = convert<Out>(table.cell<T, false>(first + i).template apply<false>(value_at(i)));
    });
  }
}

}  // namespace stepform::kernels::cpu
