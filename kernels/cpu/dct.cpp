#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cpu/dct.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {
namespace {

/// The sums that stay in registers.
constexpr int kBlockRows = 4;
constexpr int kBlockColumns = 8;

struct Weights {
  const double* first;
  int64_t row_stride;
  int64_t term_stride;
};

/// `out[rows, pitch] = weights[rows, terms] @ in[terms, pitch]`, in whole blocks.
void multiply(const Weights& weights, int64_t rows, int64_t terms, int64_t pitch, const double* in,
              double* out) {
  vectorized([=] {
    for (int64_t row = 0; row < rows; row += kBlockRows) {
      for (int64_t column = 0; column < pitch; column += kBlockColumns) {
        double sums[kBlockRows][kBlockColumns]{};
        for (int64_t term = 0; term < terms; ++term) {
          const double* values = in + term * pitch + column;
#pragma GCC unroll 4
          for (int i = 0; i < kBlockRows; ++i) {
            const double weight =
                weights.first[(row + i) * weights.row_stride + term * weights.term_stride];
#pragma omp simd
            for (int lane = 0; lane < kBlockColumns; ++lane) {
              sums[i][lane] = std::fma(weight, values[lane], sums[i][lane]);
            }
          }
        }
        for (int i = 0; i < kBlockRows; ++i) {
          std::copy_n(sums[i], kBlockColumns, out + (row + i) * pitch + column);
        }
      }
    }
  });
}

}  // namespace

// Clipped and binary columns put coefficients exactly on a tie, at the two frequencies whose
// cosines are all of one magnitude: 0 and half the horizon. The last bit then decides the token. So
// those are plain sums, which are exact, times the same rounded factors in the same order as in
// SciPy.
Dct::Dct(int64_t horizon, int64_t width)
    : horizon_(horizon),
      width_(width),
      half_((horizon + 1) / 2),
      side_(ceil_div<int64_t>(half_, kBlockRows) * kBlockRows),
      pitch_(ceil_div<int64_t>(width, kBlockColumns) * kBlockColumns),
      norm_(static_cast<double>(1 / std::sqrt(static_cast<long double>(2 * horizon)))) {
  // Twice the cosine of each multiple of pi / (2 * horizon), with its symmetries exact.
  const int64_t turn = 4 * horizon;
  std::vector<double> wave(turn);
  for (int64_t i = 0; i < horizon; ++i) {
    const double angle =
        std::numbers::pi * static_cast<double>(i) / static_cast<double>(2 * horizon);
    wave[i] = wave[(turn - i) % turn] = 2 * std::cos(angle);
    wave[2 * horizon - i] = wave[2 * horizon + i] = -wave[i];
  }
  for (const int parity : {0, 1}) {
    cosines_[parity].resize(side_ * side_);
    in_[parity].resize(side_ * pitch_);
    out_[parity].resize(side_ * pitch_);
  }
  for (int64_t frequency = 0; frequency < horizon; ++frequency) {
    double* row = &cosines_[frequency % 2][frequency / 2 * side_];
    for (int64_t step = 0, phase = frequency; step < half_; ++step) {
      row[step] = 2 * frequency == horizon ? std::copysign(2.0, wave[phase]) : wave[phase];
      phase += 2 * frequency - (phase + 2 * frequency < turn ? 0 : turn);
    }
  }
}

double Dct::factor_of(int64_t frequency) const {
  constexpr double kRoot = std::numbers::sqrt2;
  return frequency == 0 ? kRoot / 2 : 2 * frequency == horizon_ ? 1 / kRoot : 1;
}

void Dct::load_row(const Matrix& x, int64_t first, double* row) const {
  for (int64_t d = 0; d < width_; ++d) {
    row[d] = load_as<double>(x.data, x.dtype, first + d * x.column_stride);
  }
}

void Dct::forward(const Matrix& x, int64_t first, double scale, std::int32_t* coefficients) {
  const bool is_direct = x.dtype == DType::kFloat32 && x.column_stride == 1;
  const int64_t width = width_;
  for (int64_t step = 0; !is_direct && step < half_; ++step) {
    load_row(x, first + step * x.row_stride, &in_[0][step * pitch_]);
    load_row(x, first + (horizon_ - 1 - step) * x.row_stride, &in_[1][step * pitch_]);
  }
  vectorized([&, width] {
    for (int64_t step = 0; step < half_; ++step) {
      double* sums = &in_[0][step * pitch_];
      double* differences = &in_[1][step * pitch_];
      const int64_t mirror = horizon_ - 1 - step;
      const double share = step == mirror ? 0.5 : 1;
      const auto fold = [=](const auto* early, const auto* late) {
#pragma omp simd
        for (int64_t d = 0; d < width; ++d) {
          const double a = early[d];
          const double b = late[d];
          sums[d] = (a + b) * share;
          differences[d] = a - b;
        }
      };
      if (is_direct) {
        const float* chunk = static_cast<const float*>(x.data) + first;
        fold(chunk + step * x.row_stride, chunk + mirror * x.row_stride);
      } else {
        fold(sums, differences);
      }
    }
  });
  for (const int parity : {0, 1}) {
    multiply({cosines_[parity].data(), side_, 1}, half_, half_, pitch_, in_[parity].data(),
             out_[parity].data());
  }
  vectorized([&, width, scale, norm = norm_] {
    for (int64_t frequency = 0; frequency < horizon_; ++frequency) {
      const double* sums = &out_[frequency % 2][frequency / 2 * pitch_];
      std::int32_t* row = coefficients + frequency * width;
      const double factor = factor_of(frequency);
#pragma omp simd
      for (int64_t d = 0; d < width; ++d) {
        const double rounded = std::nearbyint(sums[d] * norm * factor * scale);
        row[d] = static_cast<std::int32_t>(
            greater<double>(rounded < kLargest ? rounded : kLargest, -kLargest));
      }
    }
  });
}

template <class T>
void Dct::inverse(const std::int32_t* coefficients, double scale, T* chunk) {
  const int64_t width = width_;
  // Most of a smooth chunk's frequencies are all zeros, and the highest of those are left out.
  int64_t used = horizon_;
  vectorized([&, width] {
    for (; used > 0; --used) {
      std::int32_t bits = 0;
      for (int64_t d = 0; d < width; ++d) bits |= coefficients[(used - 1) * width + d];
      if (bits != 0) break;
    }
    for (int64_t frequency = 0; frequency < used; ++frequency) {
      const std::int32_t* row = coefficients + frequency * width;
      double* scaled = &in_[frequency % 2][frequency / 2 * pitch_];
      const double factor = norm_ * factor_of(frequency) / scale;
#pragma omp simd
      for (int64_t d = 0; d < width; ++d) scaled[d] = row[d] * factor;
    }
  });
  for (const int parity : {0, 1}) {
    multiply({cosines_[parity].data(), 1, side_}, half_, (used + 1 - parity) / 2, pitch_,
             in_[parity].data(), out_[parity].data());
  }
  vectorized([&, width] {
    for (int64_t step = 0; step < half_; ++step) {
      const double* even = &out_[0][step * pitch_];
      const double* odd = &out_[1][step * pitch_];
      T* early = chunk + step * width;
      T* late = chunk + (horizon_ - 1 - step) * width;
#pragma omp simd
      for (int64_t d = 0; d < width; ++d) {
        early[d] = static_cast<T>(even[d] + odd[d]);
        late[d] = static_cast<T>(even[d] - odd[d]);
      }
    }
  });
}

template void Dct::inverse(const std::int32_t*, double, float*);
template void Dct::inverse(const std::int32_t*, double, double*);

}  // namespace stepform::kernels::cpu
