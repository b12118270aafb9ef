#pragma once

#include <array>
#include <cstddef>

#include "kernels/portable.hpp"

namespace stepform::kernels::cpu {

/// `find_episode` for each frame, a level at a time, so that the searches' loads overlap.
template <std::size_t kCount>
std::array<int64_t, kCount> find_episodes(const int64_t* offsets, int64_t count,
                                          const std::array<int64_t, kCount>& frames) {
  std::array<int64_t, kCount> found{};
  for (; count > 1; count -= count / 2) {
    for (std::size_t i = 0; i < kCount; ++i) {
      found[i] += count / 2 & -static_cast<int64_t>(offsets[found[i] + count / 2] <= frames[i]);
    }
  }
  return found;
}

}  // namespace stepform::kernels::cpu
