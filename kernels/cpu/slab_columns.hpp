#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/cpu/part_columns.hpp"
#include "kernels/cpu/sweep.hpp"
#include "kernels/cpu/transpose.hpp"
#include "kernels/stats/series.hpp"
#include "stepform/context.hpp"

namespace stepform::kernels::cpu {

/// A slab as columns, from which any cell's values come by contiguous reads.
class SlabColumns {
 public:
  /// For the `parts` given, of slabs of at most `frames` frames.
  SlabColumns(const Series& series, std::vector<Part> parts, int64_t frames);

  /// Takes other parts, in the same memory if they fit. `load` must follow.
  void set_parts(std::vector<Part> parts);
  /// Each one's `slot` is its place here.
  const std::vector<Part>& parts() const { return parts_; }

  Fault load(const Slab& slab, const Context& context);

  /// Where `read` goes on from.
  struct Cursor {
    std::size_t stretch;
    int64_t frame;
  };
  Cursor start() const { return {0, frames_.begin}; }

  /// Describes a cell's next counted values, at most `room` frames, in as many of `runs` as it
  /// takes. Returns those: none at the end.
  std::span<const FrameRun> read(int64_t slot, int64_t step, Cursor& cursor, int64_t room,
                                 std::span<FrameRun> runs) const;

  /// Computes the model's values of a part at the frames of a run of its slot.
  void make_values(const Part& part, const FrameRun& run, Columns<float> out) const;

  const float* actions_at(int64_t slot, int64_t row) const {
    return column(slot) + (row - rows_.begin);
  }

  /// A plain part's value, for the chunk of `frame` at the step that reads `row`.
  float value_at(int64_t slot, int64_t row, int64_t frame) const {
    return Relative::forward(*actions_at(slot, row), bases(slot)[frame - rows_.begin]);
  }

  /// Values that are complete, as a run. There may be as many as the slab has frames.
  FrameRun run_of(const float* values, int64_t count) const {
    return {values, memory_.get(), static_cast<int>(count), false};
  }

 private:
  /// Frames of one episode that are swept together. They hold all the slab's starts.
  struct Stretch {
    Episode episode;
    Episode frames;
  };

  void find_stretches();
  /// A run of the frames from `frame`, with its starts. It is empty if it has none.
  FrameRun from_first_start(FrameRun run, int64_t frame) const;
  Fault load_rows(int64_t begin, int64_t end);
  Fault load_rotation(const Part& pose, bool in_state, std::span<const int64_t> rows,
                      int64_t at) const;
  /// Indexed by the row less `rows_.begin`.
  float* column(int64_t slot) const { return memory_.get() + (2 * slot + 1) * stride_; }
  /// The dimensions without delta share a column of zeros.
  float* bases(int64_t slot) const {
    return has_bases_[slot] ? column(slot) + stride_ : memory_.get();
  }

  const Series& series_;
  std::vector<Part> parts_;
  std::vector<std::uint8_t> has_bases_;
  int64_t stride_;  // An odd number of cache lines, so that the columns fall in different sets.
  std::shared_ptr<float> memory_;
  int64_t columns_held_ = 0;
  std::vector<TakenColumn> actions_;
  std::vector<TakenColumn> bases_;
  Episode frames_{};
  Episode rows_{};
  std::vector<Stretch> stretches_;
  // If the series has starts, these are indexed by the frame less `frames_.begin`.
  std::vector<std::int32_t> starts_;  // As a `FrameRun` has them.
  std::vector<int> starts_before_;
};

}  // namespace stepform::kernels::cpu
