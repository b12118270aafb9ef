#pragma once

// Run-time choice of vector instructions.
//
// Kernels are plain loops. `vectorized` inlines one into a function that is compiled for a wider
// instruction set, so no file needs `-mavx2`, and no inline function that the linker may share
// with other code ever holds such instructions.

#include <cstdint>

#include "stepform/export.hpp"

namespace stepform::kernels::cpu {

enum class Isa : std::uint8_t { kBaseline, kAvx2 };

/// The best that the processor has, unless `limit_isa` has lowered it.
Isa active_isa();
const char* to_string(Isa isa);

/// Lets tests run the baseline code on a newer processor.
STEPFORM_API void limit_isa(Isa isa);

#ifdef __x86_64__
#define STEPFORM_AVX2 gnu::target("avx2,fma,f16c,bmi,bmi2,popcnt")

template <class Body>
[[STEPFORM_AVX2, gnu::flatten]] void run_avx2(const Body& body) {
  body();
}
#endif

template <class Body>
void vectorized(const Body& body) {
#ifdef __x86_64__
  if (active_isa() == Isa::kAvx2) return run_avx2(body);
#endif
  body();
}

}  // namespace stepform::kernels::cpu
