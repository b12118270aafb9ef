#pragma once

// The vector layer, and the run-time choice among its instruction sets.
//
// Each set is one struct in one file, with members that avx2.hpp explains, and no other file holds
// an intrinsic. A kernel is a plain loop, or a template over such a struct. Either is inlined into
// a function that is compiled for the set, so no file needs `-mavx2`, and no inline function that
// the linker may share with other code ever holds such instructions.

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/simd/avx2.hpp"
#include "kernels/cpu/simd/avx512.hpp"
#include "kernels/cpu/simd/neon.hpp"

/// Marks a function between `Simd::run` and the vectors that it uses. GCC's `flatten` inlines these
/// all the way down, but Clang's only one level, which would make each vector operation a call.
#ifdef __clang__
#define STEPFORM_VECTOR_CODE __attribute__((always_inline))
#else
#define STEPFORM_VECTOR_CODE
#endif

namespace stepform::kernels::cpu {

/// Returns `vector(Simd{})` for the active instruction set, or `plain()` if there is none.
/// `vector` should do its work inside `Simd::run`. Vectors have at most eight lanes.
template <class Vector, class Plain>
auto with_simd([[maybe_unused]] const Vector& vector, const Plain& plain) {
#if defined(__x86_64__)
  if (active_isa() >= Isa::kAvx2) return vector(simd::Avx2{});
#elif defined(__aarch64__)
  if (active_isa() == Isa::kNeon) return vector(simd::Neon{});
#endif
  return plain();
}

/// The same with up to sixteen lanes, for long loops that are bound by their arithmetic. Rows are
/// too short for those, and kernels that wait for memory would only take longer to compile.
template <class Vector, class Plain>
auto with_widest_simd(const Vector& vector, const Plain& plain) {
#ifdef STEPFORM_HAS_AVX512
  if (active_isa() == Isa::kAvx512) return vector(simd::Avx512{});
#endif
  return with_simd(vector, plain);
}

/// Runs plain loops, compiled for the active instruction set.
template <class Body>
void vectorized(const Body& body) {
  with_simd([&]<class Simd>(Simd) { Simd::run(body); }, body);
}

}  // namespace stepform::kernels::cpu
