#pragma once

// What every statistics kernel does to a series' rows: checking them, and reading their parts.

#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/stats/series.hpp"

namespace stepform::kernels::cuda {

__device__ __forceinline__ Episode episode_of(const Series& series, int64_t row) {
  return series.episode(find_episode(series.offsets, series.episode_count, row));
}

__device__ __forceinline__ float checked(float value, Fault where, Fault* fault) {
  if (!(std::fabs(value) < INFINITY))
    atomicMin(reinterpret_cast<long long*>(fault), static_cast<long long>(where));
  return value;
}

/// Reads a part of the actions or the state into its slots, which lie `stride` apart.
__device__ __forceinline__ void load_part(const Series& series, const Part& part, bool in_state,
                                          int64_t row, float* slots, int64_t stride, Fault* fault) {
  if (in_state && !part.reads_state()) {
#pragma unroll 1
    for (int i = 0; i < (part.is_pose() ? kPoseValues : 1); ++i) slots[i * stride] = 0;
    return;
  }
  const Matrix& matrix = in_state ? series.state : series.values;
  const Placement& in = in_state ? part.state : part.stored;
  const auto value_at = [&](int column) {
    return checked(static_cast<const float*>(matrix.data)[matrix.offset(row, column)],
                   fault_at(row, in_state, column), fault);
  };
  if (!part.is_pose()) {
    *slots = value_at(in.column);
    return;
  }
  const DecodedPose<float> pose = PoseValues<float>::read(in, value_at).decoded(in.form);
  checked(pose.rotation.w, fault_at(row, in_state, in.column + kPositionWidth, true), fault);
  pose.store(slots, stride);
}

/// One of the model's dimensions, in a series that has parts.
class PartDimension {
 public:
  __device__ __forceinline__ PartDimension(const Part& part, int dimension)
      : part_(part), column_(dimension - part.model.column) {
    const Form form = part.model.form;
#pragma unroll
    for (int i = 1; i < kMostWritten; ++i) {
      if (i < form.width && form.place(i) == column_ - kPositionWidth) written_ = i;
    }
  }

  __device__ __forceinline__ bool is_rotation() const { return column_ >= kPositionWidth; }

  /// Its value, if the part is a pose. Inlined, it drops the loads of the half that it leaves.
  __device__ __forceinline__ float of_pose(const DecodedPose<float>& own,
                                           const DecodedPose<float>& base) const {
    return is_rotation() ? of_rotation(own, base) : of_position(own, base);
  }

  __device__ __forceinline__ float of_position(const DecodedPose<float>& own,
                                               const DecodedPose<float>& base) const {
    return component(relative_pose(part_.frame, own, base).position, column_);
  }

  __device__ __forceinline__ float of_rotation(const DecodedPose<float>& own,
                                               const DecodedPose<float>& base) const {
    const FormValues<float> values =
        encode(part_.model.form, relative_pose(part_.frame, own, base).rotation);
    float value = values.at[0];
#pragma unroll
    for (int i = 1; i < kMostWritten; ++i) value = i == written_ ? values.at[i] : value;
    return value;
  }

 private:
  const Part& part_;
  int column_;
  int written_ = 0;  // Its place among the values that `encode` gives.
};

}  // namespace stepform::kernels::cuda
