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
  bool decodes = false;  ///< `x` is a model's output.
};

/// The state that plain deltas are relative to, if `relative` reads any.
struct DeltaState {
  Relative relative;
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  Layout rows;
  int64_t column_stride = 0;
  bool per_row = false;  ///< One state for each row of `x`, not for each chunk.

  /// What `Relative::forward` takes, or with `kDecodes` its inverse.
  template <class T, bool kDecodes>
  STEPFORM_SHARED T base(int64_t row, int64_t chunk, int64_t dimension) const {
    const auto state_at = [&](int64_t column) {
      return load_as<T>(data, dtype, rows.offset(per_row ? row : chunk) + column * column_stride);
    };
    const Relative::Source source = relative.source(dimension);
    return kDecodes ? source.inverse_base<T>(state_at) : source.base<T>(state_at);
  }
};

/// Every other case: any dtype and strides, a table wider than the data, a state, or padding.
struct StridedAffineArgs {
  const void* x;
  void* y;
  DType x_dtype;
  DType y_dtype;
  Layout rows;
  int64_t column_stride;
  int64_t steps;
  int64_t width;
  int64_t y_width;  ///< Columns past `width` are zero.
  Table table;
  DeltaState state;
  bool decodes;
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
