#pragma once

#include "kernels/portable.hpp"

namespace stepform::kernels {

/// Where the model's dimensions lie in a padded row. Without `data`, each is at its own number.
struct SlotMap {
  const int* data = nullptr;  ///< Each dimension's column, and then each column's dimension or -1.
  int dimensions = 0;
  int columns = 0;

  STEPFORM_SHARED bool empty() const { return data == nullptr; }

  STEPFORM_SHARED int column_of(int dimension) const {
    return empty() ? dimension : data[dimension];
  }

  /// Negative for padding, in a row of `width` dimensions.
  STEPFORM_SHARED int dimension_at(int column, int width) const {
    if (empty()) return column < width ? column : -1;
    return column < columns ? data[dimensions + column] : -1;
  }
};

}  // namespace stepform::kernels
