#include <algorithm>
#include <iterator>

#include "host/message.hpp"
#include "stepform/delta.hpp"

namespace stepform {

bool Delta::reads_state() const {
  const auto is_relative = [](const Pose& pose) { return pose.frame != PoseFrame::kAbsolute; };
  return std::ranges::count(dimensions, true) > 0 || !angles.empty() ||
         std::ranges::any_of(poses, is_relative);
}

std::vector<std::int64_t> delta_columns(const Delta& delta, std::int64_t width,
                                        std::int64_t state_width) {
  const bool indexed = !delta.state_index.empty();
  if (indexed && delta.dimensions.empty()) {
    host::fail("state_index has no effect without delta: say which dimensions are deltas");
  }
  std::vector<std::int64_t> columns;
  for (std::int64_t d = 0; d < std::ssize(delta.dimensions); ++d) {
    if (!delta.dimensions[d]) continue;
    if (d >= width) host::fail("delta names dimension ", d, ", but the actions have width ", width);
    if (state_width == 0) host::fail("delta needs a state, and there is none");
    if (indexed && d >= std::ssize(delta.state_index)) {
      host::fail("state_index needs a column for each action dimension up to ", d, ", but has ",
                 delta.state_index.size());
    }
    const std::int64_t column = indexed ? delta.state_index[d] : d;
    if (column < 0 || column >= state_width) {
      host::fail("delta dimension ", d, " needs state column ", column,
                 ", but the state has width ", state_width);
    }
    columns.resize(width, -1);
    columns[d] = column;
  }
  return columns;
}

}  // namespace stepform
