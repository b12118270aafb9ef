#pragma once

// The rule that tells whether two dimensions are the same joint.

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "stepform/layout.hpp"

namespace stepform::host {

using NamedSpans = std::vector<std::pair<std::string, Span>>;

/// All that names the dimensions of one role. Pickles of statistics hold these.
struct Joints {
  std::vector<std::string> names;  ///< "" for a dimension that has none.
  NamedSpans groups;
  NamedSpans columns;
};

/// As Python's `casefold`. A byte that is no UTF-8 becomes '_'.
std::u32string case_folded(const std::string& text);

STEPFORM_API Joints joints_in(const Layout& layout, Role role);

/// Refuses episodes of this layout, for statistics of other joints or of another order.
STEPFORM_API void check_order(const Layout& layout, Role role, const Joints& wanted,
                              const std::vector<std::string>& accept);

}  // namespace stepform::host
