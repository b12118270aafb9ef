#pragma once

namespace stepform::kernels::cpu::simd {

/// A base that has a vector passed by address. Code with and without AVX would disagree on how to
/// pass a plain one, in a build that does not inline the kernels.
struct ByAddress {
  ByAddress() = default;
  ByAddress(const ByAddress& /*other*/) {}  // NOLINT(modernize-use-equals-default)
  ByAddress& operator=(const ByAddress&) = default;
};

}  // namespace stepform::kernels::cpu::simd
