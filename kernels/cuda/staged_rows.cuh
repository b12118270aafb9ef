#pragma once

// Rows in shared memory, between the two ways in which a block's threads take them: a row each,
// for rotations, and neighbouring values, so that global accesses coalesce.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tuning.hpp"
#include "kernels/divider.hpp"
#include "kernels/scalar.hpp"

namespace stepform::kernels::cuda {

/// The values from one row to the next. Being odd, it puts a warp's rows in different banks.
STEPFORM_SHARED int pitch_of(int width) { return width | 1; }

/// Calls `body` with `data` cast to a pointer to its floating element type. Results computed in
/// double are stored as that, unless `kAny`.
template <class T, bool kAny = false, class Body>
__device__ __forceinline__ void with_output(void* data, DType dtype, const Body& body) {
  if constexpr (kAny || std::is_same_v<T, double>) {
    if (dtype == DType::kFloat64) return body(static_cast<double*>(data));
  }
  if constexpr (kAny || std::is_same_v<T, float>) {
    if (dtype == DType::kFloat32) return body(static_cast<float*>(data));
    if (dtype == DType::kFloat16) return body(static_cast<Float16*>(data));
    return body(static_cast<BFloat16*>(data));
  }
}

/// Writes `rows` staged rows to a dense output, from its row `first` on.
template <class T>
__device__ __forceinline__ void store_rows(const T* staged, const Divider<int>& width,
                                           int64_t first, int rows, void* data, DType dtype) {
  with_output<T>(data, dtype, [&](auto* all) {
    auto* out = all + first * width.divisor();
#pragma unroll 1
    for (int i = thread_in_block(); i < rows * width.divisor(); i += kPartsThreads) {
      const auto place = width.divide(i);
      out[i] = convert<std::remove_pointer_t<decltype(all)>>(
          staged[place.quotient * pitch_of(width.divisor()) + place.remainder]);
    }
  });
}

}  // namespace stepform::kernels::cuda
