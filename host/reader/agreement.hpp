#pragma once

// Whether the files of a source, or the sources of a mixture, can be summarized together.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "stepform/export.hpp"
#include "stepform/value.hpp"

namespace stepform::host {

template <class T>
using ByName = std::vector<std::pair<std::string, T>>;

using RowShape = std::vector<std::int64_t>;
/// Of a numeric column: nothing if no row of it is read, or a row's shape, or its fault.
using ColumnVerdict = std::variant<std::monostate, RowShape, std::string>;

struct SideColumns {
  ByName<RowShape> kept;
  ByName<std::string> left_out;  ///< Each with its first fault.
};

/// From the verdicts on the columns of each file, or source: those that all have alike, and that
/// fit a row together.
STEPFORM_API SideColumns side_columns(const ByName<ByName<ColumnVerdict>>& places);

/// Throws `DataError` unless all the sources have the same widths of actions and state.
STEPFORM_API void check_same_widths(const ByName<std::pair<std::int64_t, std::int64_t>>& sources);

/// Each source's rate, from a `source_fps` that is null, one for all, or a list of one for each.
STEPFORM_API std::vector<std::optional<double>> source_rates(const Value& source_fps,
                                                             std::size_t sources);

}  // namespace stepform::host
