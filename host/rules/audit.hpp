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

/// Takes float64 bounds `[2, K, H, D]`, the lows and then the highs. Gives `[K, D]`: the share of
/// each dimension's values that lie within them.
using ShareBetween = std::function<std::vector<double>(const Array& bounds)>;

struct Audited {
  NormStats stored;  ///< Without counts.
  /// With per-timestamp fields. The state's are its pooled ones, as one step.
  NormStats exact;
  Role role = Role::kActions;
  /// Its actions' track says how these dimensions are scaled, whatever their role.
  RecipeOptions view;
  /// The role's parts and model width, and which of its dimensions these are.
  Delta parts;
  std::int64_t width = 0;
  std::vector<std::int64_t> places;
  bool judges_all =
      false;             ///< Whether every field that is there must fit, and not only the mode's.
  double tolerance = 0;  ///< The share of the exact spread by which a field may be off.
  ShareBetween share_between;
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
  std::optional<Normalizer> normalizer;  ///< Of the stored statistics, if they can make one.
};

STEPFORM_API Audit audit(const Audited& given);

}  // namespace stepform::host
