#pragma once

#include <cstdint>
#include <span>

#include "kernels/matrix.hpp"

namespace stepform::kernels::cpu {

/// One column of a matrix, and where its values go.
struct TakenColumn {
  int64_t column;
  float* out;
};

/// `out[at + i]` of each column becomes its value in row `rows[i]` of a float32 matrix.
void transpose(const Matrix& matrix, std::span<const int64_t> rows,
               std::span<const TakenColumn> columns, int64_t at = 0);

}  // namespace stepform::kernels::cpu
