#pragma once

#include "kernels/gather_chunks.hpp"

namespace stepform::kernels::cpu {

/// Writes the actions of the chunks from `begin` to `end`, for rows that have poses or angles.
/// What it writes for a frame that is in no episode means nothing.
void gather_parts(const GatherChunksArgs& args, int64_t begin, int64_t end);

}  // namespace stepform::kernels::cpu
