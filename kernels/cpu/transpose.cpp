#include <algorithm>

#include "kernels/cpu/avx2.hpp"
#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/transpose.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Rows taken at a time: a cache line of each column. The next ones are requested meanwhile.
constexpr int64_t kRows = 16;
constexpr int64_t kRowsAhead = 2 * kRows;
/// Columns taken at a time, so that rows of any width stay in the cache while they are read.
constexpr std::size_t kColumns = 64;

#ifdef __x86_64__
/// Eight rows of up to eight neighbouring columns.
[[STEPFORM_AVX2]] void transpose_square(const Matrix& matrix, const int64_t* rows,
                                        std::span<const TakenColumn> columns, int64_t at) {
  const float* first = static_cast<const float*>(matrix.data) + columns[0].column;
  const __m256i mask = avx2::first_lanes(std::ssize(columns));
  __m256 square[8];
  __m256 pairs[8];
  for (int i = 0; i < 8; ++i)
    square[i] = _mm256_maskload_ps(first + rows[i] * matrix.row_stride, mask);
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(square[i], square[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(square[i], square[i + 1]);
  }
  for (const int i : {0, 1, 4, 5}) {
    square[i + i % 4] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0x44);
    square[i + i % 4 + 1] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0xEE);
  }
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    if (i == std::ssize(columns)) return;
    avx2::store(columns[i].out + at,
                i < 4 ? _mm256_permute2f128_ps(square[i % 4], square[i % 4 + 4], 0x20)
                      : _mm256_permute2f128_ps(square[i % 4], square[i % 4 + 4], 0x31));
  }
}
#endif

void transpose_block(const Matrix& matrix, std::span<const int64_t> rows,
                     std::span<const TakenColumn> columns, int64_t at) {
#ifdef __x86_64__
  while (active_isa() == Isa::kAvx2 && matrix.column_stride == 1 && rows.size() == kRows &&
         !columns.empty()) {
    int64_t count = 1;
    while (count < std::min<int64_t>(8, std::ssize(columns)) &&
           columns[count].column == columns[0].column + count)
      ++count;
    transpose_square(matrix, &rows[0], columns.first(count), at);
    transpose_square(matrix, &rows[8], columns.first(count), at + 8);
    columns = columns.subspan(count);
  }
#endif
  for (const auto [column, out] : columns) {
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      out[at + i] = static_cast<const float*>(matrix.data)[matrix.offset(rows[i], column)];
    }
  }
}

}  // namespace

void transpose(const Matrix& matrix, std::span<const int64_t> rows,
               std::span<const TakenColumn> columns, int64_t at) {
  const int64_t count = std::ssize(rows);
  for (std::size_t first = 0; first < columns.size(); first += kColumns) {
    const auto part = columns.subspan(first, std::min(kColumns, columns.size() - first));
    const auto [low, high] = std::ranges::minmax(part, {}, &TakenColumn::column);
    const int64_t bytes = 4 * std::min<int64_t>(high.column - low.column + 1, kColumns);
    vectorized([&] {
      for (int64_t i = 0; i < count; i += kRows) {
        for (int64_t next = i + kRowsAhead; next < std::min(i + kRowsAhead + kRows, count);
             ++next) {
          prefetch(matrix.data, 4 * matrix.offset(rows[next], low.column), bytes);
        }
        transpose_block(matrix, rows.subspan(i, std::min(kRows, count - i)), part, at + i);
      }
    });
  }
}

}  // namespace stepform::kernels::cpu
