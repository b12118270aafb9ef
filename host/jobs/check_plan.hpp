#pragma once

// What `stepform check` audits together, and how it would make the statistics again.

#include <string>
#include <vector>

#include "host/formats/matching.hpp"

namespace stepform::host {

/// Parts whose statistics are of the same kind of values are joined, so that they take one pass.
STEPFORM_API formats::Parts audited_parts(const formats::Parts& parts);

/// The options of `stepform stats` that make such statistics, where they are not its defaults.
/// `given` names those that were stated, and `width` is the data's.
STEPFORM_API Value options_to_remake(const formats::Match& matched, const formats::Origin& origin,
                                     const std::vector<std::string>& given, std::int64_t width);

}  // namespace stepform::host
