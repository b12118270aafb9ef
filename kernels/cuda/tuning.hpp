#pragma once

// Launch constants. They follow from an H100's published figures and have not been measured on one:
// at 3 TB/s over 132 multiprocessors, each needs 32 to 48 KiB in flight to cover the latency.

#include "kernels/portable.hpp"

namespace stepform::kernels::cuda {

/// Threads per block in the kernels that stream packs from registers.
inline constexpr int kStreamThreads = 256;
/// Packs that a thread requests before it uses any: 16 KiB per block, with 3 to 8 blocks resident.
inline constexpr int kPacksInFlight = 4;
/// Threads that fill a large GPU. A smaller input gives each thread fewer packs, not fewer threads.
inline constexpr int64_t kThreadsToFill = int64_t{1} << 17;
/// From this many packs on, a thread of `affine` makes two rounds, to halve its table loads.
inline constexpr int64_t kTwoRoundPacks = int64_t{1} << 24;

/// Threads per block in the kernels that build a tile in shared memory.
inline constexpr int kTileThreads = 128;
/// Elements per tile: a `[50, 32]` chunk is one block, and a dozen blocks share a multiprocessor.
inline constexpr int kTileSize = 2048;
/// Room for the float32 rows under one tile, with a part row at either end up to width 128.
inline constexpr int kStagedBytes = (kTileSize + 256) * 4;

/// Threads per block in the statistics kernels.
inline constexpr int kScanThreads = 256;
/// Frames per block: 128 a thread, against which clearing and adding its histograms is small.
inline constexpr int kSliceFrames = 32768;
/// Histograms per block, 8 KiB each: a cell's and a pooled one for each of two quantiles.
inline constexpr int kWindowsPerBlock = 4;
/// Frames per slab, and values: its columns take at most 128 MiB.
inline constexpr int64_t kSlabFrames = int64_t{1} << 19;
inline constexpr int64_t kSlabValues = int64_t{1} << 24;

}  // namespace stepform::kernels::cuda
