#include <array>
#include <string>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/ops/rotation.hpp"
#include "kernels/convert_rotation.hpp"

namespace stepform {
namespace {

using kernels::Family;
using kernels::Form;

struct NamedForm {
  const char* name;
  Form form;
};

/// `places` reads from the right: its last digit is the column of the family's first value.
constexpr NamedForm named(const char* name, Family family, std::uint8_t width, std::uint32_t places,
                          bool is_transposed = false) {
  return {name, {places, family, width, 0, false, false, is_transposed, false}};
}

/// Angles about fixed axes are those about moving axes, in the opposite order.
constexpr NamedForm euler(const char* name) {
  const std::string_view axes = std::string_view(name).substr(6);
  const bool is_extrinsic = axes[0] >= 'x';
  const char x = is_extrinsic ? 'x' : 'X';
  const int first = axes[is_extrinsic ? 2 : 0] - x;
  return {name,
          {is_extrinsic ? 0x012U : 0x210U, Family::kEuler, 3, static_cast<std::uint8_t>(first),
           axes[1] - x != (first + 1) % 3, is_extrinsic, false, false}};
}

/// In the order of `Rotation`.
constexpr std::array kForms{
    named("quat_xyzw", Family::kQuaternion, 4, 0x3210),
    named("quat_wxyz", Family::kQuaternion, 4, 0x0321),
    named("rotvec", Family::kRotvec, 3, 0x210),
    named("rot6d_rows", Family::kMatrix, 6, 0x543210, true),
    named("rot6d_cols", Family::kMatrix, 6, 0x543210),
    named("rot6d_interleaved", Family::kMatrix, 6, 0x531420),
    named("matrix", Family::kMatrix, 9, 0x76543210, true),
    euler("euler_xyz"),
    euler("euler_xzy"),
    euler("euler_yxz"),
    euler("euler_yzx"),
    euler("euler_zxy"),
    euler("euler_zyx"),
    euler("euler_XYZ"),
    euler("euler_XZY"),
    euler("euler_YXZ"),
    euler("euler_YZX"),
    euler("euler_ZXY"),
    euler("euler_ZYX"),
};
static_assert(kForms.size() == static_cast<std::size_t>(Rotation::kIntrinsicZyx) + 1);

const NamedForm& entry_of(Rotation rotation) {
  const auto index = static_cast<std::size_t>(rotation);
  if (index >= kForms.size()) host::fail("no form of rotation has the number ", index);
  return kForms[index];
}

}  // namespace

Form host::form_of(Rotation rotation, bool degrees) {
  Form form = entry_of(rotation).form;
  form.degrees = degrees;
  return form;
}

Rotation parse_rotation(std::string_view name) {
  for (std::size_t index = 0; index < kForms.size(); ++index) {
    if (name == kForms[index].name) return static_cast<Rotation>(index);
  }
  std::string known;
  for (const NamedForm& form : kForms) known.append(known.empty() ? "" : ", ").append(form.name);
  host::fail("'", name, "' is not a form of rotation; the forms are ", known);
}

const char* to_string(Rotation form) { return entry_of(form).name; }

std::int64_t rotation_width(Rotation form) { return entry_of(form).form.width; }

void convert_rotation(const ConstView& x, Rotation source, Rotation target, bool degrees,
                      const View& y, const Context& context) {
  const std::int64_t size = host::check_input("x", x, context);
  if (x.rank() == 0 || x.shape[-1] != rotation_width(source)) {
    host::fail(to_string(source), " needs x of shape [..., ", rotation_width(source), "], not ",
               x.shape);
  }
  Dims shape = x.shape;
  shape[-1] = rotation_width(target);
  host::check_dense("out", y, result_dtype(x.dtype), shape, context);
  host::check_apart("out", y, "x", x);
  if (size == 0) return;
  const kernels::ConvertRotationArgs args{kernels::Matrix::of(x),
                                          kernels::Layout(x, 0, x.rank() - 1),
                                          host::form_of(source, degrees),
                                          host::form_of(target, degrees),
                                          y.mutable_data(),
                                          y.dtype};
  if (context.device.is_cuda()) return kernels::cuda::convert_rotation(args, context);
  kernels::cpu::convert_rotation(args, context);
}

}  // namespace stepform
