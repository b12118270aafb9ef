#include <algorithm>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/columns.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {
namespace {

template <class T>
void load_singly(const Matrix& matrix, std::span<const int64_t> offsets, T* tile) {
  with_elements(matrix.data, matrix.dtype, [&](const auto* elements) {
    for (int64_t i = 0; i < std::ssize(offsets); ++i) {
      for (int64_t column = 0; column < matrix.width; ++column) {
        tile[column * kTileStride + i] =
            convert<T>(elements[offsets[i] + column * matrix.column_stride]);
      }
    }
  });
}

template <class Simd>
void load_squares(const Matrix& matrix, std::span<const int64_t> offsets, float* tile) {
  constexpr int kSide = Simd::kLanes;
  static_assert(kLanes % kSide == 0);
  for (int64_t column = 0; column < matrix.width; column += kSide) {
    const float* first = static_cast<const float*>(matrix.data) + column;
    const auto mask = Simd::Mask::first(matrix.width - column);
    for (int64_t row = 0; row < std::ssize(offsets); row += kSide) {
      typename Simd::Floats square[kSide];
#pragma GCC unroll 8
      for (int i = 0; i < kSide; ++i)
        square[i] = Simd::Floats::load(first + offsets[row + i], mask);
      Simd::transpose(square);
#pragma GCC unroll 8
      for (int i = 0; i < kSide; ++i) square[i].store(tile + (column + i) * kTileStride + row);
    }
  }
}

/// For rows of half a vector or more. The last columns overlap those before them, so no load is
/// masked, and no value moves between a vector's halves: both are slow on some processors.
template <class Simd>
void load_half_squares(const Matrix& matrix, std::span<const int64_t> offsets, float* tile) {
  constexpr int kHalf = Simd::kLanes / 2;
  for (int64_t next = 0; next < matrix.width; next += kHalf) {
    const int64_t column = std::min(next, matrix.width - kHalf);
    const float* first = static_cast<const float*>(matrix.data) + column;
    for (int64_t row = 0; row < std::ssize(offsets); row += Simd::kLanes) {
      typename Simd::Floats halves[kHalf];
#pragma GCC unroll 4
      for (int i = 0; i < kHalf; ++i) {
        halves[i] =
            Simd::Floats::load_halves(first + offsets[row + i], first + offsets[row + kHalf + i]);
      }
      Simd::transpose(halves);
#pragma GCC unroll 4
      for (int i = 0; i < kHalf; ++i) halves[i].store(tile + (column + i) * kTileStride + row);
    }
  }
}

template <class T, class Out>
void store_singly(const T* tile, int64_t width, const RowsOut& out) {
  using Compute = std::conditional_t<std::is_same_v<Out, double>, double, T>;
  for (int64_t vector = 0; vector < out.vectors; ++vector) {
    for (int64_t lane = 0; lane < out.lanes; ++lane) {
      Out* row = static_cast<Out*>(out.data) + lane * out.lane_stride + vector * out.vector_stride;
      for (int64_t column = 0; column < width; ++column) {
        row[column] = convert<Out>(out.table.apply<Compute>(
            tile[column * kTileStride + vector * kLanes + lane], out.first_step + vector, column));
      }
      std::fill(row + width, row + out.width, Out{});
    }
  }
}

/// Stores `kColumns` columns of some vectors of rows: `Simd::kLanes`, or half as many with two
/// rows in a vector. `cells` are those of the first rows, and cover `given` columns.
template <class Simd, int kColumns, int kPlanes, class Out>
void store_block(const float* tile, const float* cells, int64_t given, const RowsOut out) {
  using Floats = typename Simd::Floats;
  constexpr int kSide = Simd::kLanes;
  constexpr bool kClamp = kPlanes == kClampedPlanes;
  const auto mask = Simd::Mask::first(given);
  const auto load_cells = [&](const float* at) STEPFORM_VECTOR_CODE {
    if (kColumns == kSide) return given >= kColumns ? Floats::load(at) : Floats::load(at, mask);
    return given >= kColumns ? Floats::load_halves(at, at) : Floats::load(at, mask).low_twice();
  };
  Out* rows = static_cast<Out*>(out.data);
  for (uint64_t row = 0; row < static_cast<uint64_t>(out.vectors * kLanes);
       row += kSide, tile += kSide) {
    const auto vector = static_cast<int64_t>(row / kLanes);
    const auto lane = static_cast<int64_t>(kSide == kLanes ? 0 : row % kLanes);
    Floats block[kColumns];
#pragma GCC unroll 8
    for (int i = 0; i < kColumns; ++i) block[i] = Floats::load(tile + i * kTileStride);
    Simd::transpose(block);
    [[maybe_unused]] Floats planes[kClampedPlanes];
    for (int plane = 0; plane < kPlanes; ++plane) {
      planes[plane] =
          load_cells(cells + vector * out.table.step_stride + plane * out.table.plane_size);
    }
    Out* first = rows + vector * out.vector_stride + lane * out.lane_stride;
#pragma GCC unroll 8
    for (int i = 0; i < kColumns; ++i) {
      if constexpr (kPlanes > 0)
        block[i] = load_cell<kClamp>(planes, 1).template apply<kClamp>(block[i]);
      if constexpr (kColumns == kSide) block[i].store(first + i * out.lane_stride);
    }
    if constexpr (kColumns < kSide) {
      Out pairs[kColumns][2][kColumns];
#pragma GCC unroll 4
      for (int i = 0; i < kColumns; ++i) block[i].store(&pairs[i][0][0]);
#pragma GCC unroll 8
      for (int i = 0; i < kSide; ++i) {
        std::memcpy(first + i * out.lane_stride, pairs[i % kColumns][i / kColumns],
                    sizeof pairs[0][0]);
      }
    }
  }
}

template <class Simd, int kColumns, class Out>
void store_columns(const float* tile, int64_t width, int64_t column, int64_t first_vector,
                   const RowsOut& out) {
  const Table& table = out.table;
  if (column >= width) {
    for (int64_t vector = 0; vector < out.vectors; ++vector) {
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        std::fill_n(
            static_cast<Out*>(out.data) + vector * out.vector_stride + lane * out.lane_stride,
            kColumns, Out{});
      }
    }
    return;
  }
  tile += column * kTileStride + first_vector * kLanes;
  if (table.data == nullptr)
    return Simd::run([&] { store_block<Simd, kColumns, 0, Out>(tile, nullptr, 0, out); });
  const float* cells = static_cast<const float*>(table.data) +
                       (out.first_step + first_vector) * table.step_stride + column;
  with_flag(table.clamps, [&](auto clamps) {
    constexpr int kPlanes = clamps ? kClampedPlanes : kPlainPlanes;
    Simd::run([&] { store_block<Simd, kColumns, kPlanes, Out>(tile, cells, width - column, out); });
  });
}

/// A row's last vector is stored whole. It overlaps the one before it, or in a short or padded row
/// goes on into the next row, which is why the last columns are written first. Where there is no
/// room for that, or there are fewer rows, they go by a buffer.
template <class Simd, class Out>
void store_squares(const float* tile, int64_t width, const RowsOut& out) {
  constexpr int64_t kSide = Simd::kLanes;
  for (int64_t next = (out.width - 1) / kSide * kSide; next >= 0; next -= kSide) {
    const int64_t columns = out.width - next > kSide / 2 ? kSide : kSide / 2;
    const int64_t column = next > 0 && out.width == width ? std::min(next, width - columns) : next;
    Out* const first = static_cast<Out*>(out.data) + column;
    const auto store =
        columns == kSide ? store_columns<Simd, kSide, Out> : store_columns<Simd, kSide / 2, Out>;
    RowsOut part = out;
    part.data = first;
    int64_t direct = out.lanes == kLanes ? out.vectors : 0;
    while (direct > 0 && column + columns > out.room + (out.vectors - direct) * out.vector_stride)
      --direct;
    part.vectors = direct;
    store(tile, width, column, 0, part);
    if (direct == out.vectors) continue;

    Out buffer[kTileRows][kLanes];
    part.data = buffer;
    part.vectors = out.vectors - direct;
    part.lane_stride = kLanes;
    part.vector_stride = kLanes * kLanes;
    store(tile, width, column, direct, part);
    for (int64_t vector = 0; vector < part.vectors; ++vector) {
      for (int64_t lane = 0; lane < out.lanes; ++lane) {
        std::copy_n(buffer[vector * kLanes + lane], std::min(kSide, out.width - column),
                    first + (direct + vector) * out.vector_stride + lane * out.lane_stride);
      }
    }
  }
}

}  // namespace

template <class T>
void load_columns(const Matrix& matrix, std::span<const int64_t> offsets, T* tile) {
  std::size_t done = 0;
  if constexpr (std::is_same_v<T, float>) {
    if (matrix.dtype == DType::kFloat32 && matrix.column_stride == 1) {
      with_simd(
          [&]<class Simd>(Simd) {
            done = offsets.size() / kLanes * kLanes;
            Simd::run([&] {
              const Matrix own = matrix;  // A local copy, which no store can alias.
              if (own.width < Simd::kLanes / 2)
                return load_squares<Simd>(own, offsets.first(done), tile);
              load_half_squares<Simd>(own, offsets.first(done), tile);
            });
          },
          [] {});
    }
  }
  if (done < offsets.size()) load_singly<T>(matrix, offsets.subspan(done), tile + done);
}

template <class T>
void store_rows(const T* tile, int64_t width, const RowsOut& out) {
  with_floating_type(out.dtype, [&]<class Out>(Out) {
    const auto singly = [&] { store_singly<T, Out>(tile, width, out); };
    if constexpr (std::is_same_v<T, float> && !std::is_same_v<Out, double>) {
      with_simd([&]<class Simd>(Simd) { store_squares<Simd, Out>(tile, width, out); }, singly);
    } else {
      vectorized(singly);
    }
  });
}

template void load_columns(const Matrix&, std::span<const int64_t>, float*);
template void load_columns(const Matrix&, std::span<const int64_t>, double*);
template void store_rows(const float*, int64_t, const RowsOut&);
template void store_rows(const double*, int64_t, const RowsOut&);

}  // namespace stepform::kernels::cpu
