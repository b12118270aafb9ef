#pragma once

#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/stats/moments.hpp"

namespace stepform::kernels::cuda {

/// One thread's moments of values that are few enough to sum about the first.
struct Sums {
  int count = 0;
  double shift = 0;
  double sum = 0;
  double squares = 0;
  float min = INFINITY;
  float max = -INFINITY;

  /// Comes before adding `more` values, the first of which is `first`.
  __device__ __forceinline__ void expect(int more, float first) {
    if (count == 0) shift = first;
    count += more;
  }

  __device__ __forceinline__ void add(float value) {
    const double deviation = value - shift;
    sum += deviation;
    squares = std::fma(deviation, deviation, squares);
    min = std::fmin(min, value);
    max = std::fmax(max, value);
  }

  __device__ __forceinline__ Moments moments() const {
    if (count == 0) return {0, 0, 0, kMaxKey, -kMaxKey};
    return Moments::of_shifted(count, shift, sum, squares, key_of(min), key_of(max));
  }
};

}  // namespace stepform::kernels::cuda
