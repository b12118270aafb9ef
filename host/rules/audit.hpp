#pragma once

// Stored statistics against the exact ones of their data: the rules of `stepform check`.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stepform/export.hpp"
#include "stepform/recipe.hpp"

namespace stepform::host {

/// Takes float32 lows and highs `[K, H, W]`, for all of the exact statistics' dimensions. Gives
/// `[K, W]`: the share of each one's values that lie within them. None lie within NaN.
using ShareBetween = std::function<std::vector<double>(const Array& low, const Array& high)>;

struct Audited {
  NormStats stored;  ///< Of the dimensions at `places`.
  NormStats exact;   ///< Without per-timestamp fields, the pooled ones count as one step.
  Role role = Role::kActions;
  /// Its actions' track says how these dimensions are scaled, whatever their role.
  RecipeOptions view;
  Delta parts;  ///< What made the values of the exact statistics.
  std::vector<std::int64_t> places;
  /// Whether every field that is there must fit, and not only the mode's.
  bool judges_all = false;
  double tolerance = 0;  ///< The share of the exact spread by which a field may be off.
  ShareBetween share_between;
  bool draws = false;
};

struct Audit {
  struct Dimension {
    std::map<std::string, double> stored;
    std::map<std::string, double> exact;
    std::optional<double> outside;  ///< The share of the values outside the stored quantiles.
    std::optional<std::int64_t> no_spread_cells;
    std::optional<double> largest_normalized;
    std::vector<std::string> problems;
  };

  Scaling mode = Scaling::kMeanStd;  ///< The one that is shown.
  bool per_timestamp = false;
  std::vector<std::string> problems;  ///< Those of no one dimension.
  std::vector<Dimension> dimensions;

  // The rest is only for one that `draws`.
  std::string spread_name;  ///< Such as "std" or "q99 - q01".
  Array spreads;            ///< `[H, D]`: the data's own, and NaN where it has none.
  /// `[bins, D]`: the share of the normalized values in even bins from `-limit` to `limit`. The end
  /// bins take all that lies beyond. Unset if the stored statistics cannot normalize.
  std::optional<Array> histogram;
  double limit = 0;
};

Audit audit(const Audited& given);

}  // namespace stepform::host
