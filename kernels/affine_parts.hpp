#pragma once

// `affine` for rows that have poses or angles: their step and then the table, or the inverse.

#include "kernels/cell.hpp"
#include "kernels/layout.hpp"
#include "kernels/parts.hpp"
#include "kernels/rotation/gradient.hpp"
#include "kernels/slot_map.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels {

/// The given rows, and the state that each is relative to. Where a matrix's rows start is up to
/// the layout beside it.
struct RelativeRows {
  Parts parts;
  Matrix x;
  Layout rows;
  Matrix state;
  Layout state_rows;
  Divider<int64_t> rows_per_state;

  STEPFORM_SHARED int64_t state_offset(int64_t row) const {
    return state_rows.offset(rows_per_state.divide(row).quotient);
  }

  template <class T>
  STEPFORM_SHARED DecodedPose<T> base(const Part& pose, int64_t row) const {
    return pose.reads_state() ? read_pose<T>(pose.state, state, state_offset(row))
                              : DecodedPose<T>{};
  }

  /// The step for one row, whose values are `from`: to the model's, or with `decodes` back.
  template <class T>
  STEPFORM_SHARED void transform_row(bool decodes, int64_t row, const T* from, T* to) const {
    const auto put = [to](int column, T value) { to[column] = value; };
#pragma unroll 1
    for (const Part& part : parts) {
      const Placement& in = decodes ? part.model : part.stored;
      const Placement& out = decodes ? part.stored : part.model;
      if (part.is_pose()) {
        const DecodedPose<T> own =
            PoseValues<T>::read(in, [from](int column) { return from[column]; }).decoded(in.form);
        const DecodedPose<T> other = base<T>(part, row);
        const DecodedPose<T> pose =
            decodes ? absolute_pose(part.frame, own, other) : relative_pose(part.frame, own, other);
        PoseValues<T>::of(out.form, pose).write(out, put);
        continue;
      }
      T other = decodes ? -T{0} : T{0};
      if (part.reads_state()) {
        other = load_as<T>(state.data, state.dtype,
                           state_offset(row) + state.offset(0, part.state.column));
      }
      if (decodes) {
        put(out.column, Relative::inverse(from[in.column], other));
      } else {
        part.write_forward(from[in.column], other, put);
      }
    }
  }
};

struct AffinePartsArgs {
  RelativeRows in;
  Divider<int64_t> steps;
  Table table;
  void* y;
  DType y_dtype;
  int64_t y_width;  ///< Columns past the model's are zero.
  bool decodes;
  SlotMap slots;  ///< In the model's rows, which are `x` if it decodes and else `y`.
};

/// The gradient to the model's values, which the table has been applied to. All but the state is
/// dense, and float32 or float64 alike.
struct PartsGradientArgs {
  RelativeRows in;
  const void* from_stored;
  void* to_model;

  template <class T>
  STEPFORM_SHARED void write_row(int64_t row) const {
    const T* x = static_cast<const T*>(in.x.data) + row * in.parts.model_width;
    const T* given = static_cast<const T*>(from_stored) + row * in.parts.stored_width;
    T* out = static_cast<T*>(to_model) + row * in.parts.model_width;
#pragma unroll 1
    for (const Part& part : in.parts) {
      if (!part.is_pose()) {
        out[part.model.column] = given[part.stored.column];
        continue;
      }
      const auto values = PoseValues<T>::read(part.model, [x](int column) { return x[column]; });
      const auto gradient = PoseValues<T>::template read<kMostWritten>(
          part.stored, [given](int column) { return given[column]; });
      const DecodedPose<T> pose = values.decoded(part.model.form);
      const DecodedPose<T> base = in.base<T>(part, row);
      const Quaternion<T> back = base.rotation.inverse();
      const Vector<T> torque = encode_gradient(
          part.stored.form, absolute_pose(part.frame, pose, base).rotation, gradient.rotation);
      const bool is_body = part.frame == PoseFrame::kBody;
      const bool is_turned = is_body || part.frame == PoseFrame::kMixed;
      PoseValues<T>{is_body ? back.rotate(gradient.position) : gradient.position,
                    decode_gradient(part.model.form, values.rotation, pose.rotation,
                                    is_turned ? back.rotate(torque) : torque)}
          .write(part.model, [out](int column, T value) { out[column] = value; });
    }
  }
};

namespace cpu {
void affine(const AffinePartsArgs& args, const Context& context);
void parts_gradient(const PartsGradientArgs& args, const Context& context);
}  // namespace cpu
namespace cuda {
void affine(const AffinePartsArgs& args, const Context& context);
void parts_gradient(const PartsGradientArgs& args, const Context& context);
}  // namespace cuda

}  // namespace stepform::kernels
