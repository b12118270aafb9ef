#pragma once

// Which instruction set of the vector layer the processor has.

#include <cstdint>

#include "stepform/export.hpp"

namespace stepform::kernels::cpu {

enum class Isa : std::uint8_t { kBaseline, kAvx2 };

/// The best that the processor has, unless `limit_isa` has lowered it.
Isa active_isa();
const char* to_string(Isa isa);

/// Lets tests run the baseline code on a newer processor.
STEPFORM_API void limit_isa(Isa isa);

}  // namespace stepform::kernels::cpu
