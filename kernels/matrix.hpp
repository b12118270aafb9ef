#pragma once

#include "kernels/scalar.hpp"
#include "stepform/view.hpp"

namespace stepform::kernels {

/// Rows of any dtype and strides. One with no `data` has width 0.
struct Matrix {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  int64_t width = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  /// From `[rows, width]`, or from `[width]` as a row that repeats.
  static Matrix of(const ConstView& view) {
    return {view.data, view.dtype, view.shape[-1], view.rank() == 2 ? view.strides[0] : 0,
            view.shape[-1] == 1 ? 1 : view.strides[-1]};
  }

  STEPFORM_SHARED int64_t offset(int64_t row, int64_t column) const {
    return row * row_stride + column * column_stride;
  }

  template <class T>
  STEPFORM_SHARED T at(int64_t row, int64_t column) const {
    return load_as<T>(data, dtype, offset(row, column));
  }
};

}  // namespace stepform::kernels
