#pragma once

#include <array>
#include <vector>

#include "kernels/matrix.hpp"

namespace stepform::kernels::cpu {

/// The orthonormal DCT-II down each column of a chunk, in float64. It has room for one thread.
///
/// It is a product with a matrix, which at these sizes beats an FFT. Even frequencies are symmetric
/// in time and odd ones antisymmetric, so each kind takes half of the rows, folded.
class Dct {
 public:
  /// A coefficient is clamped to this magnitude, and NaN becomes it.
  static constexpr std::int32_t kLargest = 1 << 30;

  Dct(int64_t horizon, int64_t width);

  /// `rint(dct(chunk) * scale)`, as `[horizon, width]`. The chunk starts `first` elements into `x`.
  void forward(const Matrix& x, int64_t first, double scale, std::int32_t* coefficients);

  /// `idct(coefficients / scale)`, into a dense chunk.
  template <class T>
  void inverse(const std::int32_t* coefficients, double scale, T* chunk);

 private:
  using ByParity = std::array<std::vector<double>, 2>;

  void load_row(const Matrix& x, int64_t first, double* row) const;
  double factor_of(int64_t frequency) const;

  int64_t horizon_;
  int64_t width_;
  int64_t half_;   ///< The folded rows.
  int64_t side_;   ///< Of a matrix: `half_`, in whole blocks.
  int64_t pitch_;  ///< Of a row: `width_`, in whole blocks.
  double norm_;
  ByParity cosines_;  ///< `[frequency / 2, step]`
  ByParity in_;
  ByParity out_;
};

}  // namespace stepform::kernels::cpu
