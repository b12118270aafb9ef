#include <algorithm>
#include <type_traits>

#include "kernels/cpu/columns.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {
namespace {

template <class T>
void load_singly(const Matrix& matrix, std::span<const int64_t> offsets, Columns<T> out) {
  with_elements(matrix.data, matrix.dtype, [&](const auto* elements) {
    for (int64_t i = 0; i < std::ssize(offsets); ++i) {
      for (int64_t column = 0; column < matrix.width; ++column) {
        out[column][i] = convert<T>(elements[offsets[i] + column * matrix.column_stride]);
      }
    }
  });
}

template <class Simd>
void load_squares(const Matrix& matrix, std::span<const int64_t> offsets, Columns<float> out) {
  static_assert(Simd::kLanes == kLanes);
  for (int64_t column = 0; column < matrix.width; column += kLanes) {
    const float* first = static_cast<const float*>(matrix.data) + column;
    const auto mask = Simd::Mask::first(matrix.width - column);
    for (int64_t row = 0; row < std::ssize(offsets); row += kLanes) {
      typename Simd::Floats square[kLanes];
#pragma GCC unroll 8
      for (int i = 0; i < kLanes; ++i)
        square[i] = Simd::Floats::load(first + offsets[row + i], mask);
      Simd::transpose(square);
#pragma GCC unroll 8
      for (int i = 0; i < kLanes; ++i) square[i].store(out[column + i] + row);
    }
  }
}

template <class T, class Out>
void store_singly(Columns<const T> columns, int64_t width, const RowsOut& out) {
  using Compute = std::conditional_t<std::is_same_v<Out, double>, double, T>;
  for (int64_t vector = 0; vector < out.vectors; ++vector) {
    for (int64_t lane = 0; lane < out.lanes; ++lane) {
      Out* row = static_cast<Out*>(out.data) + lane * out.lane_stride + vector * out.vector_stride;
      for (int64_t column = 0; column < width; ++column) {
        row[column] = convert<Out>(out.table.apply<Compute>(columns.below(vector)[column][lane],
                                                            out.first_step + vector, column));
      }
      std::fill(row + width, row + out.width, Out{});
    }
  }
}

/// A row's last vector is stored whole, on into whatever follows. That is why a row is written from
/// its end, and before the next one.
template <class Simd, class Out>
void store_squares(Columns<const float> columns, int64_t width, const RowsOut out) {
  using Floats = typename Simd::Floats;
  const Table& table = out.table;
  const int64_t last = (out.width - 1) / kLanes * kLanes;
  for (int64_t vector = 0; vector < out.vectors; ++vector) {
    Out* rows = static_cast<Out*>(out.data) + vector * out.vector_stride;
    const int64_t room = out.room + (out.vectors - 1 - vector) * out.vector_stride;
    for (int64_t column = last; column >= 0; column -= kLanes) {
      Floats square[kLanes];
      const auto each = [&](const auto& body) {
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i) body(square[i], i);
      };
      if (column < width) {
        each([&](Floats& values, int i) {
          values = Floats::load(columns.below(vector)[column + i]);
        });
        Simd::transpose(square);
      } else {
        each([](Floats& values, int) { values = Floats::all(0); });
      }
      if (column < width && table.data != nullptr) {
        const float* cells = static_cast<const float*>(table.data) +
                             (out.first_step + vector) * table.step_stride + column;
        const auto mask = Simd::Mask::first(width - column);
        const auto plane = [&](int index) {
          return Floats::load(cells + index * table.plane_size, mask);
        };
        Cell<Floats> cell{plane(0), plane(1), plane(2), Floats::all(0), Floats::all(0)};
        if (table.clamps) {
          cell.lower = plane(3);
          cell.upper = plane(4);
          each([&](Floats& values, int) { values = cell.template apply<true>(values); });
        } else {
          each([&](Floats& values, int) { values = cell.template apply<false>(values); });
        }
      }
      if (column + kLanes <= room && out.lanes == kLanes) {
        each([&](const Floats& values, int i) {
          values.store(rows + i * out.lane_stride + column);
        });
        continue;
      }
      Out buffer[kLanes][kLanes];
      each([&](const Floats& values, int i) { values.store(buffer[i]); });
      for (int64_t lane = 0; lane < out.lanes; ++lane) {
        Out* row = rows + lane * out.lane_stride + column;
        cover(std::min(kLanes, out.width - column), [&](int64_t i) { row[i] = buffer[lane][i]; });
      }
    }
  }
}

}  // namespace

template <class T>
void load_columns(const Matrix& matrix, std::span<const int64_t> offsets, Columns<T> out) {
  std::size_t done = 0;
  if constexpr (std::is_same_v<T, float>) {
    if (matrix.dtype == DType::kFloat32 && matrix.column_stride == 1) {
      with_simd(
          [&]<class Simd>(Simd) {
            done = offsets.size() / kLanes * kLanes;
            Simd::run([&] { load_squares<Simd>(Matrix(matrix), offsets.first(done), out); });
          },
          [] {});
    }
  }
  if (done < offsets.size())
    load_singly<T>(matrix, offsets.subspan(done), {out.data + done, out.stride});
}

template <class T>
void store_rows(Columns<const T> columns, int64_t width, const RowsOut& out) {
  with_floating_type(out.dtype, [&]<class Out>(Out) {
    const auto singly = [&] { store_singly<T, Out>(columns, width, out); };
    if constexpr (std::is_same_v<T, float> && !std::is_same_v<Out, double>) {
      with_simd([&]<class Simd>(
                    Simd) { Simd::run([&] { store_squares<Simd, Out>(columns, width, out); }); },
                singly);
    } else {
      vectorized(singly);
    }
  });
}

template void load_columns(const Matrix&, std::span<const int64_t>, Columns<float>);
template void load_columns(const Matrix&, std::span<const int64_t>, Columns<double>);
template void store_rows(Columns<const float>, int64_t, const RowsOut&);
template void store_rows(Columns<const double>, int64_t, const RowsOut&);

}  // namespace stepform::kernels::cpu
