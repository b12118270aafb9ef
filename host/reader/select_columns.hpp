#pragma once

#include <string>
#include <vector>

namespace stepform::host {

/// `episode_index`, or else a column that may number or name the episodes, and then the flags that
/// end them.
std::vector<std::string> episode_columns(const std::vector<std::string>& available);

/// A column such as `time`, if there is no `timestamp` or `frame_index` to show gaps. Else empty.
std::string other_time_column(const std::vector<std::string>& available);

/// Those that may show episodes or gaps which the `marking` ones do not. A `frame_index` is surer.
std::vector<std::string> hint_columns(const std::vector<std::string>& available,
                                      const std::vector<std::string>& marking);

}  // namespace stepform::host
