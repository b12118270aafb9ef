#pragma once

// The vector layer, and the run-time choice among its instruction sets.
//
// Each set is one struct in one file, with the members that `Avx2` has, and no other file holds an
// intrinsic. A kernel is a plain loop, or a template over such a struct. Either is inlined into a
// function that is compiled for the set, so no file needs `-mavx2`, and no inline function that the
// linker may share with other code ever holds such instructions.

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/simd/avx2.hpp"

/// Marks a function between `Simd::run` and the vectors that it uses. GCC's `flatten` inlines these
/// all the way down, but Clang's only one level, which would make each vector operation a call.
#ifdef __clang__
#define STEPFORM_VECTOR_CODE __attribute__((always_inline))
#else
#define STEPFORM_VECTOR_CODE
#endif

namespace stepform::kernels::cpu {

/// Returns `vector(Simd{})` for the active instruction set, or `plain()` if there is none.
/// `vector` should do its work inside `Simd::run`.
template <class Vector, class Plain>
auto with_simd([[maybe_unused]] const Vector& vector, const Plain& plain) {
#ifdef __x86_64__
  if (active_isa() == Isa::kAvx2) return vector(simd::Avx2{});
#endif
  return plain();
}

/// Runs plain loops, compiled for the active instruction set.
template <class Body>
void vectorized(const Body& body) {
  with_simd([&]<class Simd>(Simd) { Simd::run(body); }, body);
}

}  // namespace stepform::kernels::cpu
