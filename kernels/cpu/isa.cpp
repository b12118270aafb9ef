#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "kernels/cpu/isa.hpp"

namespace stepform::kernels::cpu {
namespace {

Isa processors_isa() noexcept {
#if defined(__aarch64__)
  return Isa::kNeon;
#elif defined(__x86_64__)
  // These also check that the system saves the set's registers.
  __builtin_cpu_init();
  // Every processor with these three also has the rest of what `Avx2` uses.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return Isa::kBaseline;
  }
#if defined(STEPFORM_EMULATED_AVX512)
  return Isa::kAvx512;
#elif defined(STEPFORM_NO_AVX512)
  return Isa::kAvx2;
#else
  // No kernel uses VBMI2. It marks Ice Lake, Zen 4 and later: older processors lower their clock
  // for 512-bit arithmetic, which slows the rest of the program too.
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512vbmi2");
  return has_avx512 ? Isa::kAvx512 : Isa::kAvx2;
#endif
#else
  return Isa::kBaseline;
#endif
}

std::atomic<Isa> active{best_isa()};

}  // namespace

Isa best_isa() noexcept {
  const Isa best = processors_isa();
  const char* wanted = std::getenv("STEPFORM_CPU_ISA");
  for (int lesser = 0; lesser < static_cast<int>(best) && wanted != nullptr; ++lesser) {
    if (std::strcmp(wanted, kIsaNames[lesser]) == 0) return static_cast<Isa>(lesser);
  }
  return best;
}

Isa active_isa() { return active.load(std::memory_order_relaxed); }

void limit_isa(Isa isa) { active = std::min(isa, best_isa()); }

}  // namespace stepform::kernels::cpu
