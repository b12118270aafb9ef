#pragma once

// Without delta, the steps of a dimension take their values from the same rows. Most rows count
// once at every step, and only those near an episode's ends differ. So a key is kept once, with the
// steps that it counts at, and not once for each of them.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/stats/key.hpp"

namespace stepform::kernels {

/// How often a row counts at each step.
struct StepWeights {
  enum class Shape : std::uint8_t {
    kOnce,     ///< Once, at the steps `[begin, end)`.
    kRising,   ///< The last row as padding: 0 at `begin`, and one more each step up to `end`.
    kFalling,  ///< The first row as padding: one less each step from `begin`, and 0 at `end`.
  };

  std::int32_t begin;
  std::int32_t end;
  Shape shape;

  int64_t at(int64_t step) const {
    if (shape == Shape::kOnce) return begin <= step && step < end ? 1 : 0;
    const int64_t within = std::clamp<int64_t>(step, begin, end);
    return shape == Shape::kRising ? within - begin : end - within;
  }

  /// Over all the steps.
  int64_t total(int64_t horizon) const {
    if (shape == Shape::kOnce) return end - begin;
    int64_t sum = 0;
    for (int64_t step = 0; step < horizon; ++step) sum += at(step);
    return sum;
  }
};

struct EdgeKey {
  Key key;
  StepWeights weights;
};

/// The keys between the ends of an interval that all the steps of a dimension share.
struct SharedKeys {
  std::vector<Key> inner;  ///< These count once at every step.
  std::vector<EdgeKey> edges;
  bool overflowed = false;

  /// Whether that many more fit the room of `room` keys. If they do not, all are given up.
  bool admit(std::size_t more_inner, std::size_t more_edges, int64_t room) {
    const std::size_t size =
        inner.size() + more_inner + (edges.size() + more_edges) * (sizeof(EdgeKey) / sizeof(Key));
    if (size > static_cast<std::size_t>(room)) *this = {{}, {}, true};
    return !overflowed;
  }
};

}  // namespace stepform::kernels
