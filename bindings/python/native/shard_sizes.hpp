#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "stepform/stats_passes.hpp"

namespace stepform::python {

/// Each shard's frames and source.
using SizePairs = std::vector<std::pair<std::int64_t, std::size_t>>;

inline std::vector<ShardSize> shard_sizes(const SizePairs& pairs) {
  std::vector<ShardSize> sizes;
  sizes.reserve(pairs.size());
  for (const auto& [frames, source] : pairs) sizes.push_back({frames, source});
  return sizes;
}

}  // namespace stepform::python
