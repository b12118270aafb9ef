#pragma once

// The steps of `one_pass` after the sample, in their order. Each only queues its work.

#include "kernels/cuda/launch.cuh"
#include "kernels/divider.hpp"
#include "kernels/stats/one_pass.hpp"

namespace stepform::kernels::cuda {

/// Keys that should surround a quantile of a group, and how the group's values fall about them.
/// Those strictly between the ends are collected, for as long as there is room.
struct Bracket {
  using Count = unsigned long long;

  Key low;
  Key high;
  KeyRoom room;
  Count total;
  Count below;
  Count at_low;
  Count between;
  Count at_high;  ///< 0 if the ends are the same key.
};

/// One plan's part of the workspace.
struct PassArrays {
  Groups groups;
  int group_count;
  int quantile_count;
  int sample_size;
  const Pick* picks;                ///< `[sample_size]`
  const WantedQuantile* quantiles;  ///< `[quantile_count]`
  Key* keys;          ///< First the sample, `[groups, sample_size]`; then the collected keys.
  Bracket* brackets;  ///< `[groups, quantile_count]`
  Moments* partials;  ///< `[cells, Tiling::partials_per_cell()]`
  Fault* fault;
  Located* ranks;  ///< `[groups, quantile_count, 2]`
};

/// How the fused kernel divides a series. A block takes a patch of cells through a slice of the
/// frames, a tile at a time. Each of its threads keeps one cell, and every `ways`th frame.
struct Tiling {
  Divider<int> steps;  ///< Of a patch.
  Divider<int> dimensions;
  Divider<int> ways;
  int staged_at_once;  ///< The rows that a block's threads cover, with a dimension each.

  Divider<int> patches_across;
  Divider<int> patches_down;
  Divider<int> layers;  ///< Blocks that share a patch and a slice, with some brackets each.
  int slices;
  int64_t slice_frames;

  int tile_frames;
  int further_rows;  ///< From a patch's first step to its last.
  int pitch;         ///< The values from one staged row to the next.
  /// Whether no patch lies across its chunks' own frames, so that some rows would not be checked.
  bool skips_rows;

  Tiling(const Series& series, int quantile_count);

  STEPFORM_SHARED int tile_rows() const { return tile_frames + further_rows; }
  STEPFORM_SHARED int partials_per_cell() const { return slices * ways.divisor(); }
};

/// Sets `brackets` from the sample, with counts of 0.
void find_brackets(const PassArrays& arrays, const Context& context);

/// Reads the series once: fills `partials`, counts and collects for `brackets`, and lowers `fault`.
void scan_tiles(const Series& series, const Tiling& tiling, const PassArrays& arrays,
                const Context& context);

/// Sets `ranks` from the counts and the collected keys.
void locate_ranks(const PassArrays& arrays, const Context& context);

}  // namespace stepform::kernels::cuda
