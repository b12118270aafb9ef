#pragma once

// The steps of the statistics after the sample, in their order. Each only queues its work.

#include "kernels/cuda/launch.cuh"
#include "kernels/divider.hpp"
#include "kernels/stats/one_pass.hpp"

namespace stepform::kernels::cuda {

/// An interval that should surround a quantile of a group, and how the group's values fall about
/// it.
struct Bracket {
  Interval interval;
  IntervalCounts counts;
  int64_t total;
};

/// What the fused kernel adds to, all on the GPU.
struct ScanArrays {
  int horizon;
  int width;
  int group_count;
  const int64_t* starts;  ///< Group `g` has brackets `starts[g]` to `starts[g + 1]`.
  Bracket* brackets;
  Key* keys;
  int64_t* bins;
  Moments* partials;  ///< `[cells, Tiling::slices]`, or null if no moments are wanted.
  Fault* fault;

  ScanArrays(const Groups& groups, const int64_t* starts, Bracket* brackets, Key* keys,
             int64_t* bins, Moments* partials, Fault* fault)
      : horizon(static_cast<int>(groups.horizon)),
        width(static_cast<int>(groups.width)),
        group_count(static_cast<int>(groups.count())),
        starts(starts),
        brackets(brackets),
        keys(keys),
        bins(bins),
        partials(partials),
        fault(fault) {}

  STEPFORM_SHARED int cells() const { return horizon * width; }
};

/// In `one_pass` each group has a bracket for each quantile, and `keys` first holds the sample,
/// `[groups, sample_size]`.
struct OnePassArrays : ScanArrays {
  int quantile_count;
  int sample_size;
  const WantedQuantile* quantiles;  ///< `[quantile_count]`
  Located* ranks;                   ///< `[groups, quantile_count, 2]`
};

/// How the fused kernel divides a series. A block takes a patch of cells through a slice of the
/// frames, a tile at a time.
struct Tiling {
  Divider<int> steps;  ///< Of a patch.
  Divider<int> dimensions;
  Divider<int> patches_across;
  Divider<int> patches_down;
  Divider<int> layers;  ///< Blocks that share a patch and a slice, with some brackets each.
  int slices;
  int64_t slice_frames;

  int tile_frames;
  int further_rows;  ///< At least those from a patch's first step to its last.
  int slots;         ///< The most values in a staged row.
  int sides;         ///< 2 if some steps lie before their chunk's frame, and else 1.
  /// Whether no patch lies across its chunks' own frames, so that some rows would not be checked.
  bool skips_rows;

  /// For launches of up to `frames` frames, and groups with up to `brackets` brackets.
  Tiling(const Series& series, int64_t frames, int brackets);

  STEPFORM_SHARED int tile_rows() const { return tile_frames + further_rows; }
  int row_bytes() const { return (2 * slots + sides) * static_cast<int>(sizeof(float)); }
};

/// Sets `brackets` from the sample, with counts of 0.
void find_brackets(const OnePassArrays& arrays, const Context& context);

/// Reads some frames of the series: counts, collects and bins for `brackets`, and lowers `fault`.
/// It sets `partials` if the frames are the first, and else adds to them.
void scan_tiles(const Series& series, Episode frames, const Tiling& tiling,
                const ScanArrays& arrays, const Context& context);

/// Narrows those of the `count` brackets that might have no room for `frames` more frames.
void narrow_brackets(const ScanArrays& arrays, int64_t count, int64_t frames,
                     const Context& context);

/// Sets `ranks` from the counts and the collected keys.
void locate_ranks(const OnePassArrays& arrays, const Context& context);

}  // namespace stepform::kernels::cuda
