#pragma once

// What few recipes ask of the model's rows: slots, and a state that has parts.

#include "kernels/gather_chunks.hpp"

namespace stepform::kernels::cpu {

/// Moves the dimensions of dense rows, which lie first in each, to their slots, and zeroes the
/// rest.
void move_to_slots(const SlotMap& slots, void* rows, DType dtype, int64_t count, int64_t width);

/// Writes the states of chunks `[begin, end)`, through `args.state_parts`.
void gather_state_parts(const GatherChunksArgs& args, int64_t begin, int64_t end);

}  // namespace stepform::kernels::cpu
