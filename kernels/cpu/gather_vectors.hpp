#pragma once

// The usual case of `gather_chunks`: dense float32 rows of up to 128 values.

#include <array>

#include "kernels/gather_chunks.hpp"

namespace stepform::kernels::cpu {

/// A chunk to cut, and the frame of the one that takes its place next.
struct Chunk {
  Episode episode;
  int64_t frame;
  int64_t next_frame;
  void* out;
};

/// Chunks that are cut side by side. They share each load of the table, which would otherwise be
/// pushed out of the first-level cache, and their waits for memory overlap. One may stand twice.
inline constexpr int kTogether = 4;
using ChunkGroup = std::array<Chunk, kTogether>;

using GatherVectors = void (*)(const GatherChunksArgs&, const ChunkGroup&);

/// What writes the actions of such chunks, or null if the case or the processor is another.
GatherVectors vector_kernel_for(const GatherChunksArgs& args);

}  // namespace stepform::kernels::cpu
