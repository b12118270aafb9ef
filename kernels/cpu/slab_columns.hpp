#pragma once

#include <memory>
#include <vector>

#include "kernels/stats/series.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels::cpu {

/// A slab as columns, from which any cell's values come by contiguous reads.
class SlabColumns {
 public:
  /// For the `dimensions` given, of slabs of at most `frames` frames.
  SlabColumns(const Series& series, std::vector<int64_t> dimensions, int64_t frames);

  Fault load(const Slab& slab, const Context& context);

  /// Where `read` goes on from.
  struct Cursor {
    int64_t episode;
    int64_t frame;
  };
  Cursor start() const { return {first_episode_, frames_.begin}; }

  /// Writes the next counted values of a cell, at most `room`, and returns how many: 0 at the end.
  /// `slot` is the dimension's place in `dimensions`.
  int64_t read(int64_t slot, int64_t step, Cursor& cursor, float* out, int64_t room) const;

 private:
  Fault load_rows(int64_t begin, int64_t end);
  /// Indexed by the row less `rows_.begin`.
  float* column(int64_t slot) const { return memory_.get() + 2 * slot * stride_; }
  float* bases(int64_t slot) const { return column(slot) + stride_; }

  const Series& series_;
  std::vector<int64_t> dimensions_;
  int64_t stride_;
  std::unique_ptr<float[]> memory_;
  Episode frames_{};
  Episode rows_{};
  int64_t first_episode_ = 0;
};

}  // namespace stepform::kernels::cpu
