#pragma once

// What a sample shows of how the actions go with the state, and the options that follow.

#include <cstdint>
#include <vector>

#include "stepform/inspect.hpp"

namespace stepform::host {

/// Stretches of episodes, end to end. All their values are finite.
struct Stretches {
  std::int64_t width = 0;
  std::int64_t state_width = 0;
  std::vector<float> actions{};
  std::vector<float> state{};
  std::vector<std::int64_t> offsets{0};
};

/// Fills in the quaternions, what each action follows, and the advice's `delta`. The dimensions
/// come with their ranges and periods, of which it drops a switch's.
void find_relations(const Stretches& sample, const InspectOptions& given, Inspection& found);

}  // namespace stepform::host
