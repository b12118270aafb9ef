#pragma once

#include <cmath>

#include "kernels/cell.hpp"
#include "kernels/layout.hpp"
#include "kernels/scalar.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels {

/// The usual case: dense `x` and `y` of one floating dtype, over which the table's first `period`
/// cells repeat. Rows do not matter here, so every width vectorizes alike.
struct FlatAffineArgs {
  const void* x;
  void* y;
  DType dtype;
  int64_t size;
  int64_t period;
  Table table;
};

/// The state that `affine` adds. Without `columns` it adds nothing.
struct AddedState {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  Layout rows;
  int64_t width = 0;
  int64_t column_stride = 0;
  const int64_t* columns = nullptr;
  bool per_row = false;  ///< One state for each row of `x`, not for each chunk.

  /// Columns on a GPU cannot be checked before the launch: one past the state gives NaN.
  template <class T>
  STEPFORM_SHARED T add_to(T value, int64_t row, int64_t chunk, int64_t dimension) const {
    const int64_t column = columns == nullptr ? -1 : columns[dimension];
    if (column < 0) return value;
    if (column >= width) return static_cast<T>(NAN);
    return value +
           load_as<T>(data, dtype, rows.offset(per_row ? row : chunk) + column * column_stride);
  }
};

/// Every other case: any dtype and strides, a table wider than the data, or a state to add.
struct StridedAffineArgs {
  const void* x;
  void* y;
  DType x_dtype;
  DType y_dtype;
  Layout rows;
  int64_t column_stride;
  int64_t steps;
  int64_t width;
  Table table;
  AddedState state;
};

namespace cpu {
void affine(const FlatAffineArgs& args, const Context& context);
void affine(const StridedAffineArgs& args, const Context& context);
}  // namespace cpu
namespace cuda {
void affine(const FlatAffineArgs& args, const Context& context);
void affine(const StridedAffineArgs& args, const Context& context);
}  // namespace cuda

}  // namespace stepform::kernels
