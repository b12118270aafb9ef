#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace stepform::corpus {

/// Marks the `kept` of some `rows` that an adapter keeps, by asking it for the `count` that it
/// keeps of ever smaller parts of them. Nothing if it does not judge each row by itself.
inline std::optional<std::vector<bool>> kept_rows(
    std::int64_t rows, std::int64_t kept,
    const std::function<std::int64_t(std::int64_t first, std::int64_t end)>& count) {
  std::vector<bool> marks(rows);
  for (std::vector<std::array<std::int64_t, 3>> parts{{0, rows, kept}}; !parts.empty();) {
    const auto [first, end, own] = parts.back();
    parts.pop_back();
    if (own > end - first) return std::nullopt;
    if (own == 0 || own == end - first) {
      std::fill(marks.begin() + first, marks.begin() + end, own > 0);
      continue;
    }
    const std::int64_t middle = (first + end) / 2;
    const std::int64_t early = count(first, middle);
    if (early + count(middle, end) != own) return std::nullopt;
    parts.push_back({first, middle, early});
    parts.push_back({middle, end, own - early});
  }
  return marks;
}

}  // namespace stepform::corpus
