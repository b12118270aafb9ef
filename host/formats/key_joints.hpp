#pragma once

// Which joints a file's keys are of.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "host/formats/keyed_stats.hpp"

namespace stepform::formats {

/// The joints whose order the data must take: those of the record, or else of the file's dataset.
/// A role whose dimensions are picked from the keys has no columns, since it keeps its own order.
STEPFORM_API std::optional<Layout> joints_of(const Origin& origin, const RecipeOptions& options);

/// Some of a column's dimensions.
struct Pick {
  Column column;
  std::vector<std::int64_t> dimensions;
};

/// Where the keys have a dimension or a joint group that is `asked` for as a column, such as
/// "action/elbow". Unset if they have none, or if it is not known to be stored as it is there.
std::optional<Pick> find_pick(const Origin& origin, Role role, const Column& asked);

}  // namespace stepform::formats
