#pragma once

// Rows that have been turned into columns, so that a vector holds one value of several rows.

#include <span>

#include "kernels/cpu/runs.hpp"
#include "kernels/matrix.hpp"

namespace stepform::kernels::cpu {

/// Loops over columns take `kLanes` rows at a time, so a column has room for a multiple of those.
template <class T>
struct Columns {
  T* data;
  int64_t stride;
  /// From one vector of rows to the next. With 0, the first stands for all.
  int64_t advance = kLanes;

  T* operator[](int64_t column) const { return data + column * stride; }
  Columns from(int64_t column) const { return {(*this)[column], stride, advance}; }
  Columns below(int64_t vectors) const { return {data + vectors * advance, stride, advance}; }
  operator Columns<const T>() const { return {data, stride, advance}; }
};

/// The rows that a kernel turns into columns at a time: a few dozen columns of them stay in the
/// first-level cache.
inline constexpr int64_t kTileRows = 128;
/// From one of a tile's columns to the next: an odd number of cache lines, so that they fall in
/// different sets.
inline constexpr int64_t kTileStride = kTileRows + 16;

/// Takes the rows of `matrix` that start at the elements `offsets`. `tile` must have room for a
/// multiple of `kLanes` columns.
template <class T>
void load_columns(const Matrix& matrix, std::span<const int64_t> offsets, T* tile);

/// Where `store_rows` writes. Lane `l` of vector `v` is the row at element `l * lane_stride +
/// v * vector_stride`, and takes step `first_step + v` of the table.
struct RowsOut {
  void* data;
  DType dtype;
  int64_t width;  ///< Columns past those given are zero.
  int64_t vectors;
  int64_t lanes;
  int64_t lane_stride;
  int64_t vector_stride;
  /// The elements from the last row's start that are this caller's to overwrite: `width` or more.
  int64_t room;
  Table table{};
  int64_t first_step = 0;
};

/// The tile's columns from `width` up to a multiple of `kLanes` must be zero.
template <class T>
void store_rows(const T* tile, int64_t width, const RowsOut& out);

/// The same, for `count` rows that follow each other from row `first` of a dense output.
template <class T>
void store_dense_rows(const T* tile, int64_t width, int64_t first, int64_t count, void* out,
                      DType dtype) {
  const auto store = [&](int64_t vector, int64_t vectors, int64_t lanes) {
    void* data = static_cast<char*>(out) + (first + vector * kLanes) * width * size_of(dtype);
    store_rows(tile + vector * kLanes, width,
               {data, dtype, width, vectors, lanes, width, kLanes * width, width});
  };
  if (count >= kLanes) store(0, count / kLanes, kLanes);
  if (count % kLanes != 0) store(count / kLanes, 1, count % kLanes);
}

}  // namespace stepform::kernels::cpu
