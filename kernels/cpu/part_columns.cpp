#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cpu/part_columns.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Calls `body(vector, lane)`, a whole vector at a time.
template <class Body>
void for_each_row(int64_t rows, const Body& shared_body) {
  vectorized([rows, &shared_body] {
    const Body body = shared_body;  // A local copy, which no store can alias.
    for (int64_t vector = 0; vector * kLanes < rows; ++vector) {
#pragma omp simd
      for (int64_t lane = 0; lane < kLanes; ++lane) body(vector, lane);
    }
  });
}

/// Some columns in any order.
template <class T, int kCount>
struct Picked {
  std::array<T*, kCount> columns;
  int64_t advance;

  template <class ColumnOf>
  Picked(Columns<T> all, const ColumnOf& column_of) : advance(all.advance) {
    for (int i = 0; i < kCount; ++i) columns[i] = all[column_of(i)];
  }

  T& operator()(int index, int64_t vector, int64_t lane) const {
    return columns[index][vector * advance + lane];
  }
};

template <int kCount, class T>
Picked<T, kCount> values_of(const Form& form, Columns<T> columns) {
  return {columns, [&](int i) { return form.place(i); }};
}

template <class T>
Picked<T, 4> in_own_axes(const Form& form, Columns<T> quaternions) {
  return {quaternions, [&](int i) { return i < 3 ? form.axis(i) : i; }};
}

template <int kCount, class T, class Codec>
void encode_with(const Codec& codec, const Form& form, Columns<const T> quaternions, Columns<T> out,
                 int64_t rows) {
  for_each_row(rows, [codec, q = in_own_axes(form, quaternions), y = values_of<kCount>(form, out)](
                         int64_t v, int64_t l) {
    const FormValues<T> values = codec.encode({{q(0, v, l), q(1, v, l), q(2, v, l)}, q(3, v, l)});
#pragma GCC unroll 9
    for (int i = 0; i < kCount; ++i) y(i, v, l) = values.at[i];
  });
}

template <class T>
DecodedPose<T> pose_at(const PartColumns<T>& columns, int64_t vector, int64_t lane) {
  const Columns<const T> p = columns.first.below(vector);
  const Columns<const T> q = columns.quaternions.below(vector);
  return {{p[0][lane], p[1][lane], p[2][lane]}, {{q[0][lane], q[1][lane], q[2][lane]}, q[3][lane]}};
}

template <bool kInverse, PoseFrame kFrame, class T>
void relate(const PartColumns<T>& action, const PartColumns<T>& base, Columns<T> positions,
            T (&quaternions)[4][kTileStride], int64_t rows) {
  for_each_row(rows, [action, base, positions, q = +quaternions](int64_t vector, int64_t lane) {
    const DecodedPose<T> own = pose_at(action, vector, lane);
    const DecodedPose<T> other = kFrame == PoseFrame::kAbsolute ? own : pose_at(base, vector, lane);
    const DecodedPose<T> result =
        kInverse ? absolute_pose(kFrame, own, other) : relative_pose(kFrame, own, other);
    const int64_t row = vector * kLanes + lane;
    positions[0][row] = result.position.x;
    positions[1][row] = result.position.y;
    positions[2][row] = result.position.z;
    q[0][row] = result.rotation.v.x;
    q[1][row] = result.rotation.v.y;
    q[2][row] = result.rotation.v.z;
    q[3][row] = result.rotation.w;
  });
}

template <bool kInverse, class T>
void write_pose(const Part& part, const PartColumns<T>& action, const PartColumns<T>& base,
                Columns<T> out, int64_t rows) {
  constexpr std::array kByFrame{
      relate<kInverse, PoseFrame::kBody, T>, relate<kInverse, PoseFrame::kWorld, T>,
      relate<kInverse, PoseFrame::kMixed, T>, relate<false, PoseFrame::kAbsolute, T>};
  alignas(64) T quaternions[4][kTileStride];
  for (int64_t vector = 0; vector * kLanes < rows; vector += kTileRows / kLanes) {
    const int64_t count = std::min(kTileRows, rows - vector * kLanes);
    kByFrame[static_cast<int>(part.frame)](action.below(vector), base.below(vector),
                                           out.below(vector), quaternions, count);
    encode_columns<T>((kInverse ? part.stored : part.model).form, {quaternions[0], kTileStride},
                      out.below(vector).from(kPositionWidth), count);
  }
}

template <class T, class Step>
void write_column(Columns<const T> action, Columns<const T> base, Columns<T> out, int64_t rows,
                  const Step& step) {
  for_each_row(rows, [=](int64_t vector, int64_t lane) {
    out.below(vector).data[lane] =
        step(action.below(vector).data[lane], base.below(vector).data[lane]);
  });
}

}  // namespace

template <class T>
void decode_columns(const Form& form, Columns<const T> in, Columns<T> quaternions, int64_t rows) {
  with_codec<T>(form, [&]<class Codec>(const Codec& codec) {
    for_each_row(rows, [codec, x = values_of<Codec::kRead>(form, in),
                        q = in_own_axes(form, quaternions)](int64_t v, int64_t l) {
      FormValues<T> values{};
#pragma GCC unroll 9
      for (int i = 0; i < Codec::kRead; ++i) values.at[i] = x(i, v, l);
      const Quaternion<T> own = codec.decode(values);
      q(0, v, l) = own.v.x;
      q(1, v, l) = own.v.y;
      q(2, v, l) = own.v.z;
      q(3, v, l) = own.w;
    });
  });
}

template <class T>
void encode_columns(const Form& form, Columns<const T> quaternions, Columns<T> out, int64_t rows) {
  with_codec<T>(form, [&]<class Codec>(const Codec& codec) {
    if (form.width == Codec::kRead)
      return encode_with<Codec::kRead>(codec, form, quaternions, out, rows);
    encode_with<Codec::kWritten>(codec, form, quaternions, out, rows);
  });
}

template <class T>
void make_relative(const Part& part, const PartColumns<T>& action, const PartColumns<T>& base,
                   Columns<T> out, int64_t rows) {
  if (part.is_pose()) return write_pose<false>(part, action, base, out, rows);
  if (part.kind == Part::Kind::kAngle) {
    return write_column(action.first, base.first, out, rows,
                        [period = part.period<T>()](T a, T b) { return period.difference(a, b); });
  }
  write_column(action.first, base.first, out, rows,
               [](T a, T b) { return Relative::forward(a, b); });
}

template <class T>
void make_absolute(const Part& part, const PartColumns<T>& action, const PartColumns<T>& base,
                   Columns<T> out, int64_t rows) {
  if (part.is_pose()) return write_pose<true>(part, action, base, out, rows);
  write_column(action.first, base.first, out, rows,
               [](T a, T b) { return Relative::inverse(a, b); });
}

template void decode_columns(const Form&, Columns<const float>, Columns<float>, int64_t);
template void encode_columns(const Form&, Columns<const float>, Columns<float>, int64_t);
template void make_relative(const Part&, const PartColumns<float>&, const PartColumns<float>&,
                            Columns<float>, int64_t);
template void make_absolute(const Part&, const PartColumns<float>&, const PartColumns<float>&,
                            Columns<float>, int64_t);
template void decode_columns(const Form&, Columns<const double>, Columns<double>, int64_t);
template void encode_columns(const Form&, Columns<const double>, Columns<double>, int64_t);
template void make_relative(const Part&, const PartColumns<double>&, const PartColumns<double>&,
                            Columns<double>, int64_t);
template void make_absolute(const Part&, const PartColumns<double>&, const PartColumns<double>&,
                            Columns<double>, int64_t);

}  // namespace stepform::kernels::cpu
