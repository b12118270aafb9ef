#include <algorithm>

#include "host/reader/lost_presses.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

/// The first row of the first press that vanishes. Nothing if the dimension is no button.
std::optional<int64_t> vanishing_row(const StoredActions& actions, int64_t dimension,
                                     std::span<const int64_t> kept) {
  std::optional<int64_t> found;
  std::optional<int64_t> began;  // Of a press that no kept row has been part of.
  auto next = kept.begin();
  float before = 1;  // An episode's first row is always kept.
  for (int64_t row = actions.first; row < actions.end; ++row) {
    const float value = actions.rows[row * actions.stride + dimension];
    if (value != 0 && value != 1) return std::nullopt;
    if (value == 0 && !found) found = began;
    if (value > before) began = row;
    for (; next != kept.end() && *next == row; ++next) began.reset();
    before = value;
  }
  return found;
}

}  // namespace

std::optional<VanishingPress> find_vanishing_press(const StoredActions& actions,
                                                   std::span<const int64_t> kept,
                                                   std::span<const int64_t> summed) {
  for (int64_t dimension = 0; dimension < actions.width; ++dimension) {
    if (std::ranges::count(summed, dimension) > 0) continue;
    if (const auto row = vanishing_row(actions, dimension, kept)) {
      return VanishingPress{dimension, *row - actions.first};
    }
  }
  return std::nullopt;
}

}  // namespace stepform::host
