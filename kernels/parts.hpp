#pragma once

// The relative step for rows that have poses or angles, where `Relative` is that for plain deltas.
//
// Such a row is a list of parts, in the order of its columns: single columns, and poses. The host
// checks the list and uploads it once, so kernels trust it.

#include "kernels/matrix.hpp"
#include "kernels/relative.hpp"
#include "kernels/rotation/single.hpp"
#include "stepform/delta.hpp"

namespace stepform::kernels {

inline constexpr int kPositionWidth = 3;
/// The values of a pose once it is read: a position, and a quaternion.
inline constexpr int kPoseValues = 7;

template <class T>
struct DecodedPose {
  Vector<T> position;
  Quaternion<T> rotation;

  /// From `kPoseValues` values that lie `stride` apart.
  STEPFORM_SHARED static DecodedPose load(const T* at, int64_t stride) {
    return {{at[0], at[stride], at[2 * stride]},
            {{at[3 * stride], at[4 * stride], at[5 * stride]}, at[6 * stride]}};
  }

  STEPFORM_SHARED void store(T* at, int64_t stride) const {
    at[0] = position.x;
    at[stride] = position.y;
    at[2 * stride] = position.z;
    at[3 * stride] = rotation.v.x;
    at[4 * stride] = rotation.v.y;
    at[5 * stride] = rotation.v.z;
    at[6 * stride] = rotation.w;
  }
};

/// A pose as the model sees it, given the state's.
template <class T>
STEPFORM_SHARED DecodedPose<T> relative_pose(PoseFrame frame, const DecodedPose<T>& pose,
                                             const DecodedPose<T>& base) {
  if (frame == PoseFrame::kAbsolute) return pose;
  const Quaternion<T> back = base.rotation.inverse();
  const Vector<T> offset = pose.position - base.position;
  if (frame == PoseFrame::kWorld) return {offset, pose.rotation * back};
  return {frame == PoseFrame::kBody ? back.rotate(offset) : offset, back * pose.rotation};
}

/// The inverse.
template <class T>
STEPFORM_SHARED DecodedPose<T> absolute_pose(PoseFrame frame, const DecodedPose<T>& pose,
                                             const DecodedPose<T>& base) {
  if (frame == PoseFrame::kAbsolute) return pose;
  const Vector<T> offset =
      frame == PoseFrame::kBody ? base.rotation.rotate(pose.position) : pose.position;
  return {offset + base.position, frame == PoseFrame::kWorld ? pose.rotation * base.rotation
                                                             : base.rotation * pose.rotation};
}

/// Where a part lies in one kind of row, and how a pose's rotation is written there.
struct Placement {
  int column;
  Form form;
};

struct Part {
  enum class Kind : uint8_t { kPlain, kAngle, kPose, kSincos };

  Kind kind;
  PoseFrame frame;
  int slot;    ///< Its place among the values of all the parts, once they are read.
  int pose;    ///< The poses before it.
  int cosine;  ///< For `kSincos`, the model's columns from the sine to the cosine.
  Placement stored;
  Placement model;
  Placement state;  ///< Its column is negative if the part reads no state.
  Period<float> period32;
  Period<double> period64;

  STEPFORM_SHARED bool is_pose() const { return kind == Kind::kPose; }
  STEPFORM_SHARED bool reads_state() const { return state.column >= 0; }

  STEPFORM_SHARED int width(const Placement& in) const {
    return is_pose() ? kPositionWidth + in.form.width : 1;
  }

  STEPFORM_SHARED int read_width(const Placement& in) const {
    return is_pose() ? kPositionWidth + in.form.read_width() : 1;
  }

  template <class T>
  STEPFORM_SHARED const Period<T>& period() const {
    if constexpr (kIsFloat<T>) {
      return period32;
    } else {
      return period64;
    }
  }

  /// For a single column. An angle's inverse is the plain one, the equivalent nearest the state.
  template <class T>
  STEPFORM_SHARED T forward(T action, T base) const {
    return kind == Kind::kAngle ? period<T>().difference(action, base)
                                : Relative::forward(action, base);
  }

  /// The same for any single column, which calls `put(column, value)` for each of the model's.
  template <class T, class Put>
  STEPFORM_SHARED void write_forward(T value, T base, const Put& put) const {
    if (kind != Kind::kSincos) return put(model.column, forward(value, base));
    const SineCosine<T> both = sine_cosine(value);
    put(model.column, both.sine);
    put(model.column + cosine, both.cosine);
  }
};

/// None at all stands for rows that have only plain deltas.
struct Parts {
  const Part* data = nullptr;
  int count = 0;
  int poses = 0;
  int stored_width = 0;
  int model_width = 0;

  STEPFORM_SHARED bool empty() const { return count == 0; }
  STEPFORM_SHARED const Part* begin() const { return data; }
  STEPFORM_SHARED const Part* end() const { return data + count; }
  STEPFORM_SHARED int slots() const { return count + (kPoseValues - 1) * poses; }

  /// The one that gives the model's `dimension`, in a row without sines and cosines.
  STEPFORM_SHARED const Part& of_dimension(int64_t dimension) const {
    const Part* first = data;
    for (int left = count; left > 1; left -= left / 2)
      first += first[left / 2].model.column <= dimension ? left / 2 : 0;
    return *first;
  }
};

/// A pose's values as they are written.
template <class T>
struct PoseValues {
  Vector<T> position;
  FormValues<T> rotation;

  /// Given `value_at(column)`.
  template <int kCount = kMostRead, class ValueAt>
  STEPFORM_SHARED static PoseValues read(const Placement& in, const ValueAt& value_at) {
    const int first = in.column;
    return {{value_at(first), value_at(first + 1), value_at(first + 2)},
            read_values<T, kCount>(
                in.form, [&](int place) { return value_at(first + kPositionWidth + place); })};
  }

  /// From the row that starts at element `offset` of a matrix of any dtype.
  STEPFORM_SHARED static PoseValues read(const Placement& in, const Matrix& matrix,
                                         int64_t offset) {
    return with_elements(matrix.data, matrix.dtype, [&](const auto* elements) {
      return read(in, [&](int column) {
        return convert<T>(elements[offset + column * matrix.column_stride]);
      });
    });
  }

  STEPFORM_SHARED static PoseValues of(const Form& form, const DecodedPose<T>& pose) {
    return {pose.position, encode(form, pose.rotation)};
  }

  STEPFORM_SHARED DecodedPose<T> decoded(const Form& form) const {
    return {position, decode(form, rotation)};
  }

  /// Calls `put(column, value)` for each.
  template <class Put>
  STEPFORM_SHARED void write(const Placement& in, const Put& put) const {
    const int first = in.column;
    put(first, position.x);
    put(first + 1, position.y);
    put(first + 2, position.z);
    write_values(in.form, rotation,
                 [&](int place, T value) { put(first + kPositionWidth + place, value); });
  }
};

/// The pose that lies `in` the row at element `offset` of a matrix of any dtype.
template <class T>
STEPFORM_SHARED DecodedPose<T> read_pose(const Placement& in, const Matrix& matrix,
                                         int64_t offset) {
  return PoseValues<T>::read(in, matrix, offset).decoded(in.form);
}

}  // namespace stepform::kernels
