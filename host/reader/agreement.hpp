#pragma once

// Whether the files of a source, or the sources of a mixture, can be summarized together.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "stepform/export.hpp"
#include "stepform/layout.hpp"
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

struct SourceFacts {
  std::string name;
  std::optional<Layout> layout;  ///< Before `prepare`. Arrays have none.
  std::optional<std::pair<std::int64_t, std::int64_t>> widths;  ///< After it, if they are known.
  /// The names of the "prepare" and "starts" that it goes through. A name is "" if it is not known.
  std::map<std::string, std::optional<std::string>> functions;
};

/// What holds for all the sources of a dataset.
struct STEPFORM_API Agreement {
  /// Throws `DataError` unless they have the same widths.
  explicit Agreement(const std::vector<SourceFacts>& sources);

  /// With the columns that are read, and with a flag for each delta dimension. Columns that the
  /// sources call by different names stay unnamed.
  RecipeOptions options(const RecipeOptions& asked) const;

  /// The first source's columns, with the joint names and rates that any source declares.
  Layout schema;
  std::vector<ColumnSpec> columns;               ///< The sources' own, each once.
  std::map<std::string, std::string> functions;  ///< A name is "" if the sources differ in it.
  bool is_prepared = false;  ///< Whether `prepare` lies between the schema and the episodes.
};

/// For episodes that were read earlier, with this layout: the orders that put their joints in that
/// of `like`. They keep the layout only if it has the columns that the options name.
STEPFORM_API std::pair<std::optional<Layout>, Orders> conform_episodes(
    const Layout& layout, bool is_prepared, const std::string& name,
    const std::optional<Layout>& like, const std::string& like_name, const RecipeOptions& options);

/// Each source's rate, from a `source_fps` that is null, one for all, or a list of one for each.
STEPFORM_API std::vector<std::optional<double>> source_rates(const Value& source_fps,
                                                             std::size_t sources);

}  // namespace stepform::host
