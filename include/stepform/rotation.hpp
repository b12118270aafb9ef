#pragma once

#include <cstdint>
#include <string_view>

#include "stepform/context.hpp"
#include "stepform/export.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// How a rotation is written down. docs/poses.md defines each form. Saved modules and statistics
/// hold these numbers, so a new form goes at the end.
enum class Rotation : std::uint8_t {
  kQuatXyzw,
  kQuatWxyz,
  kRotvec,
  kRot6dRows,
  kRot6dCols,
  kRot6dInterleaved,
  kMatrix,
  // Euler angles about fixed axes, which are named "euler_xyz" and so on.
  kExtrinsicXyz,
  kExtrinsicXzy,
  kExtrinsicYxz,
  kExtrinsicYzx,
  kExtrinsicZxy,
  kExtrinsicZyx,
  // Euler angles about the moving axes: "euler_XYZ".
  kIntrinsicXyz,
  kIntrinsicXzy,
  kIntrinsicYxz,
  kIntrinsicYzx,
  kIntrinsicZxy,
  kIntrinsicZyx,
};

/// From a name such as "quat_wxyz" or "euler_ZYX". Throws `ArgumentError`, listing the known ones.
STEPFORM_API Rotation parse_rotation(std::string_view name);
STEPFORM_API const char* to_string(Rotation form);

/// The columns that a form takes: 3, 4, 6 or 9.
STEPFORM_API std::int64_t rotation_width(Rotation form);

/// Writes each rotation of `x`, `[..., width of source]` with any dtype and strides, in another
/// form. `y` is dense, `[..., width of target]`, of `result_dtype(x.dtype)`, and apart from `x`.
/// `degrees` applies to Euler angles and rotation vectors. What cannot be read gives NaN.
STEPFORM_API void convert_rotation(const ConstView& x, Rotation source, Rotation target,
                                   bool degrees, const View& y, const Context& context = {});

}  // namespace stepform
