#pragma once

// One rotation at a time, in whatever form, as a GPU's thread takes it. Every loop here unrolls,
// so the values stay in registers.

#include "kernels/rotation/form.hpp"

namespace stepform::kernels {

template <class T>
STEPFORM_SHARED T component(Vector<T> v, int axis) {
  return axis == 0 ? v.x : axis == 1 ? v.y : v.z;
}

template <class T>
STEPFORM_SHARED Vector<T> to_own_axes(const Form& form, const Vector<T>& v) {
  return {component(v, form.axis(0)), component(v, form.axis(1)), component(v, form.axis(2))};
}

template <class T>
STEPFORM_SHARED Vector<T> from_own_axes(const Form& form, const Vector<T>& own) {
  const auto along = [&, own](int axis) {
    return form.axis(0) == axis ? own.x : form.axis(1) == axis ? own.y : own.z;
  };
  return {along(0), along(1), along(2)};
}

/// The first `kCount` values, or as many as the form has, given `value_at(column)`.
template <class T, int kCount = kMostRead, class ValueAt>
STEPFORM_SHARED FormValues<T> read_values(const Form& form, const ValueAt& value_at) {
  FormValues<T> values{};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i < 3 || i < form.width) values.at[i] = value_at(form.place(i));
  }
  return values;
}

/// Calls `put(column, value)` for each of the form's.
template <class T, class Put>
STEPFORM_SHARED void write_values(const Form& form, const FormValues<T>& values, const Put& put) {
#pragma unroll
  for (int i = 0; i < kMostWritten; ++i) {
    if (i < 3 || i < form.width) put(form.place(i), values.at[i]);
  }
}

template <class T>
STEPFORM_SHARED Quaternion<T> decode(const Form& form, const FormValues<T>& values) {
  const Quaternion<T> own =
      with_codec<T>(form, [&](const auto& codec) { return codec.decode(values); });
  return form.family == Family::kEuler ? Quaternion<T>{from_own_axes(form, own.v), own.w} : own;
}

template <class T>
STEPFORM_SHARED FormValues<T> encode(const Form& form, Quaternion<T> q) {
  if (form.family == Family::kEuler) q.v = to_own_axes(form, q.v);
  return with_codec<T>(form, [&](const auto& codec) { return codec.encode(q); });
}

}  // namespace stepform::kernels
