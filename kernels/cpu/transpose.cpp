#include <algorithm>
#include <type_traits>

#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "kernels/cpu/transpose.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Rows taken at a time: a cache line of each column. The next ones are requested meanwhile.
constexpr int64_t kRows = 16;
constexpr int64_t kRowsAhead = 2 * kRows;
/// Columns taken at a time, so that rows of any width stay in the cache while they are read.
constexpr std::size_t kColumns = 64;

/// As many rows as a vector has lanes, of up to as many neighbouring columns.
template <class Simd>
STEPFORM_VECTOR_CODE void transpose_square(const Matrix& matrix, const int64_t* rows,
                                           std::span<const TakenColumn> columns, int64_t at) {
  const float* first = static_cast<const float*>(matrix.data) + columns[0].column;
  const auto mask = Simd::Mask::first(std::ssize(columns));
  typename Simd::Floats square[Simd::kLanes];
  for (int i = 0; i < Simd::kLanes; ++i)
    square[i] = Simd::Floats::load(first + rows[i] * matrix.row_stride, mask);
  Simd::transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < Simd::kLanes; ++i) {
    if (i == std::ssize(columns)) return;
    // There are more columns than the hardware follows.
    prefetch_line(columns[i].out + at, 4 * kRowsAhead);
    square[i].store(columns[i].out + at);
  }
}

/// `Simd` is `void` for plain loops.
template <class Simd>
STEPFORM_VECTOR_CODE void transpose_block(const Matrix& matrix, std::span<const int64_t> rows,
                                          std::span<const TakenColumn> columns, int64_t at) {
  if constexpr (!std::is_void_v<Simd>) {
    while (matrix.column_stride == 1 && rows.size() == kRows && !columns.empty()) {
      int64_t count = 1;
      while (count < std::min<int64_t>(Simd::kLanes, std::ssize(columns)) &&
             columns[count].column == columns[0].column + count)
        ++count;
#pragma GCC unroll 4
      for (int64_t row = 0; row < kRows; row += Simd::kLanes) {
        transpose_square<Simd>(matrix, &rows[row], columns.first(count), at + row);
      }
      columns = columns.subspan(count);
    }
  }
  for (const auto [column, out] : columns) {
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      out[at + i] = static_cast<const float*>(matrix.data)[matrix.offset(rows[i], column)];
    }
  }
}

template <class Simd>
STEPFORM_VECTOR_CODE void transpose_columns(const Matrix& matrix, std::span<const int64_t> rows,
                                            std::span<const TakenColumn> columns, int64_t at) {
  const int64_t count = std::ssize(rows);
  const auto [low, high] = std::ranges::minmax(columns, {}, &TakenColumn::column);
  const int64_t bytes = 4 * std::min<int64_t>(high.column - low.column + 1, kColumns);
  for (int64_t i = 0; i < count; i += kRows) {
    for (int64_t next = i + kRowsAhead; next < std::min(i + kRowsAhead + kRows, count); ++next) {
      prefetch(matrix.data, 4 * matrix.offset(rows[next], low.column), bytes);
    }
    transpose_block<Simd>(matrix, rows.subspan(i, std::min(kRows, count - i)), columns, at + i);
  }
}

}  // namespace

void transpose(const Matrix& matrix, std::span<const int64_t> rows,
               std::span<const TakenColumn> columns, int64_t at) {
  for (std::size_t first = 0; first < columns.size(); first += kColumns) {
    const auto part = columns.subspan(first, std::min(kColumns, columns.size() - first));
    with_simd([&]<class Simd>(
                  Simd) { Simd::run([&] { transpose_columns<Simd>(matrix, rows, part, at); }); },
              [&] { transpose_columns<void>(matrix, rows, part, at); });
  }
}

}  // namespace stepform::kernels::cpu
