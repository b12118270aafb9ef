#pragma once

#include "kernels/cell.hpp"
#include "kernels/layout.hpp"
#include "kernels/relative.hpp"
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

/// The state that `affine` adds, if `relative` reads any.
struct AddedState {
  Relative relative;
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  Layout rows;
  int64_t column_stride = 0;
  bool per_row = false;  ///< One state for each row of `x`, not for each chunk.

  /// What `Relative::inverse` takes.
  template <class T>
  STEPFORM_SHARED T base(int64_t row, int64_t chunk, int64_t dimension) const {
    return relative.source(dimension).inverse_base<T>([&](int64_t column) {
      return load_as<T>(data, dtype, rows.offset(per_row ? row : chunk) + column * column_stride);
    });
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
