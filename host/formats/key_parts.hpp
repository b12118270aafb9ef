#pragma once

// The parts that a file's keys give a role.

#include <string>
#include <vector>

#include "host/formats/keyed_stats.hpp"
#include "host/layout/groups.hpp"

namespace stepform::formats {

/// Throws `DataError` with the problem, and lists the keys.
[[noreturn]] void refuse_keys(const KeyedStats& stored, const std::string& problem);

/// The key that is for all of a role, whichever columns it reads. Null if there is none.
const Key* role_key(const KeyedStats& stored, Role role, const Layout& layout,
                    const RecipeOptions& options);

/// From that key, or else from the key of each column of the model's `layout`.
Parts role_parts(const KeyedStats& stored, Role role, const Layout& layout,
                 const RecipeOptions& options);

/// Relative groups take their own keys, and the other dimensions keep their `pooled` parts.
Parts with_group_keys(const KeyedStats& stored, const Parts& pooled,
                      const std::vector<host::RelativeGroup>& groups, std::int64_t width);

/// Another tool's statistics are of the stored state. Sines and cosines need none.
Part of_changed_state(const KeyedStats& stored, const Parts& parts, const Layout& layout,
                      const RecipeOptions& options);

}  // namespace stepform::formats
