#include <algorithm>
#include <atomic>

#include "kernels/cpu/isa.hpp"

namespace stepform::kernels::cpu {
namespace {

Isa best_isa() noexcept {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every processor with these three also has the rest of what `Avx2` uses.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    return Isa::kAvx2;
  }
#endif
  return Isa::kBaseline;
}

std::atomic<Isa> active{best_isa()};

}  // namespace

Isa active_isa() { return active.load(std::memory_order_relaxed); }

void limit_isa(Isa isa) { active = std::min(isa, best_isa()); }

const char* to_string(Isa isa) { return isa == Isa::kAvx2 ? "avx2" : "baseline"; }

}  // namespace stepform::kernels::cpu
