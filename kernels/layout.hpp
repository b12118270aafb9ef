#pragma once

#include "kernels/divider.hpp"
#include "kernels/portable.hpp"
#include "stepform/view.hpp"

namespace stepform::kernels {

/// Maps a row-major index over some axes of a strided array to an offset.
class Layout {
 public:
  Layout() = default;

  /// Covers axes `[first, last)` of a view with no empty axis. Offsets count `scale` per element.
  /// Axes that follow each other in memory fold into one, so the usual layout never divides.
  Layout(const ConstView& view, int first, int last, int64_t scale = 1) {
    for (int axis = last - 1; axis >= first; --axis) {
      add_outer_axis(view.shape[axis], view.strides[axis] * scale);
    }
  }

  void add_outer_axis(int64_t extent, int64_t stride) {
    if (extent == 1) return;
    size_ *= extent;
    if (outer_extent_ > 1 && stride == outer_extent_ * outer_stride_) {
      outer_extent_ *= extent;
      return;
    }
    if (outer_extent_ > 1) inner_[inner_rank_++] = {Divider<int64_t>(outer_extent_), outer_stride_};
    outer_extent_ = extent;
    outer_stride_ = stride;
  }

  STEPFORM_SHARED int64_t size() const { return size_; }

  /// Whether `offset(i)` is `i * stride`.
  bool has_stride(int64_t stride) const {
    return size_ == 1 || (inner_rank_ == 0 && outer_stride_ == stride);
  }

  STEPFORM_SHARED int64_t offset(int64_t index) const {
    int64_t result = 0;
    for (int axis = 0; axis < inner_rank_; ++axis) {
      const auto [outer, position] = inner_[axis].extent.divide(index);
      result += position * inner_[axis].stride;
      index = outer;
    }
    return result + index * outer_stride_;
  }

 private:
  struct Axis {
    Divider<int64_t> extent;
    int64_t stride = 0;
  };

  Axis inner_[kMaxRank];  // Innermost first.
  int inner_rank_ = 0;
  int64_t outer_extent_ = 1;
  int64_t outer_stride_ = 0;
  int64_t size_ = 1;
};

}  // namespace stepform::kernels
