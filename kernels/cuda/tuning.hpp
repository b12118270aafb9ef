#pragma once

// Launch constants. They follow from an H100's published figures and have not been measured on one:
// at 3 TB/s over 132 multiprocessors, each needs 32 to 48 KiB in flight to cover the latency.
//
// `scripts/gpu-tune` tries the values after each "Tries", with the kernel and the benchmark named.

#include "kernels/portable.hpp"

namespace stepform::kernels::cuda {

/// Threads per block in the dense `affine`. Tries 128 256 512 in affine.
inline constexpr int kAffineThreads = 256;
/// Packs that a thread requests before it uses any: 16 KiB per block, with 3 to 8 blocks resident.
/// Tries 2 4 8 in affine.
inline constexpr int kAffinePacks = 4;
/// Rounds that a thread makes in a large input, each of which saves loading its cells again.
/// Tries 1 2 4 in affine.
inline constexpr int kAffineRounds = 2;
inline constexpr int64_t kLargeAffinePacks = int64_t{1} << 24;
/// Threads that fill a large GPU. A smaller input gives each thread fewer packs, not fewer threads.
inline constexpr int64_t kThreadsToFill = int64_t{1} << 17;

/// Threads per block in the dense `hold_last`. Tries 128 256 512 in hold_last.
inline constexpr int kHoldThreads = 256;
/// Packs that each of them writes. Tries 2 4 8 in hold_last.
inline constexpr int kHoldPacks = 4;
/// The most units of one launch. Its indices then fit 32 bits, which halves its instructions.
#ifdef STEPFORM_HARNESS_SIZES  // So that the CPU harness can afford to pass it.
inline constexpr int64_t kMostHoldUnits = int64_t{1} << 16;
#else
inline constexpr int64_t kMostHoldUnits = int64_t{1} << 30;
#endif

/// Threads per block in the general kernels, which build a tile in shared memory.
inline constexpr int kTileThreads = 128;
/// A tile's elements for each thread.
inline constexpr int kTileElements = 16;

/// The most threads per block in the dense `gather_chunks`: 160 cover a `[50, 32]` chunk.
/// Tries 128 256 512 in gather_chunks.
inline constexpr int kDenseThreads = 256;
/// Steps whose cells a thread keeps in registers. Horizons such as 10, 50 and 100 leave none idle.
inline constexpr int kDenseSteps = 10;
/// Chunks whose values it requests before it uses any. Tries 2 3 in gather_chunks.
inline constexpr int kDenseChunks = 3;
/// The most rounds that it makes, each of which saves loading its cells again.
/// Tries 4 16 in gather_chunks.
inline constexpr int kDenseRounds = 16;
/// The most chunks of a block, the most room for a round's results, and a bound on both in bytes.
/// Two blocks then fit the 64 KiB of sm_75.
inline constexpr int kDenseMostChunks = 128;
inline constexpr int kDenseBufferBytes = 26624;
inline constexpr int kDenseSharedBytes = 30752;
/// Blocks that fill a large GPU, and blocks enough that the last few leave it idle only briefly.
/// A batch gets that many before a block takes a second chunk, and a second round.
#ifdef STEPFORM_HARNESS_SIZES  // So that the CPU harness can afford to reach them.
inline constexpr int64_t kBlocksToFill = 2;
inline constexpr int64_t kDenseBlocks = 3;
#else
inline constexpr int64_t kBlocksToFill = 256;
inline constexpr int64_t kDenseBlocks = 1024;
#endif

/// Threads per block in the kernels for poses and angles.
inline constexpr int kPartsThreads = 256;
/// The most rows of such a block in `gather_chunks`, over which it spreads finding its chunks.
inline constexpr int kPartsRows = 512;
/// Chunks whose values a thread there requests before it uses any, and which share its cell.
inline constexpr int kPartsChunks = 8;
/// The most shared memory for those rows, unless a single one needs more: up to 35 KiB.
inline constexpr int kPartsSharedBytes = 24576;

/// Threads per block in the statistics' fused kernel. Tries 128 256 in stats.
inline constexpr int kFusedThreads = 256;
/// The most cells of such a block, and the most dimensions among them: one sector of a row.
inline constexpr int kPatchCells = 64;
inline constexpr int kPatchDimensions = 8;
/// Values that a lane requests before it uses any, and that share one vote of its warp.
/// Tries 2 4 in stats.
inline constexpr int kSweptAtOnce = 4;
/// Shared memory for a tile. With its queues, a block then has under 48 KiB.
/// Tries 24576 27648 in stats.
inline constexpr int kTileBytes = 27648;
#ifndef STEPFORM_HARNESS_SIZES
/// The most frames in a tile, whose moments share a shift.
inline constexpr int kMostTileFrames = 4096;
/// The most blocks of the fused kernel, unless its patches need more: four rounds of an H100.
/// Tries 792 1584 in stats.
inline constexpr int kFusedBlocks = 1584;
/// Threads per block in selecting among a sample or the collected keys. Tries 256 512 in stats.
inline constexpr int kSelectThreads = 256;
#else  // So that in the CPU harness a block takes many tiles, and a barrier is cheap.
inline constexpr int kMostTileFrames = 1024;
inline constexpr int kFusedBlocks = 3;
inline constexpr int kSelectThreads = 32;
#endif

}  // namespace stepform::kernels::cuda
