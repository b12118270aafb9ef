#pragma once

// Which instruction set of the vector layer the processor has.

#include <cstdint>

#include "stepform/export.hpp"

namespace stepform::kernels::cpu {

/// A processor that has one of these has all those before it.
#ifdef __aarch64__
enum class Isa : std::uint8_t { kBaseline, kNeon };
inline constexpr const char* kIsaNames[]{"baseline", "neon"};
#else
enum class Isa : std::uint8_t { kBaseline, kAvx2, kAvx512 };
inline constexpr const char* kIsaNames[]{"baseline", "avx2", "avx512"};
#endif

inline const char* to_string(Isa isa) { return kIsaNames[static_cast<int>(isa)]; }

/// The best that the processor has, unless the variable `STEPFORM_CPU_ISA` names a lesser one.
STEPFORM_API Isa best_isa() noexcept;

/// That, unless `limit_isa` has lowered it.
Isa active_isa();

/// Lets tests run a lesser set's code on a newer processor.
STEPFORM_API void limit_isa(Isa isa);

}  // namespace stepform::kernels::cpu
