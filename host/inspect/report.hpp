#pragma once

// An inspection as `stepform inspect` shows it.

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "stepform/inspect.hpp"
#include "stepform/layout.hpp"

namespace stepform::host {

/// What the reader knows of the data that was inspected.
struct InspectedData {
  Layout layout;
  bool is_prepared = false;   ///< Then the layout does not name the dimensions.
  bool pools = false;         ///< Whether it has several datasets.
  std::vector<double> rates;  ///< In rising order.
  /// The dataset, the number and the reason of each episode that could not be read.
  std::vector<std::tuple<std::int64_t, std::int64_t, std::string>> left_out;
};

/// What the metadata tells an `Inspector` of episodes with these widths.
STEPFORM_API InspectOptions inspect_options(const Layout& layout, std::int64_t width,
                                            std::int64_t state_width);

/// The findings, as `--json` has them.
STEPFORM_API Value report_fields(const Inspection& found, const InspectedData& data);

/// The data's description, and its episodes that are unlike the rest.
STEPFORM_API std::string report_text(const Inspection& found, const InspectedData& data);

/// What follows that text: the `problems` that other commands would refuse the data for, and the
/// `command` to start from, which may resample. There is none if no episode is usable.
STEPFORM_API std::string advice_text(const std::vector<std::string>& problems, bool resamples,
                                     const std::optional<std::string>& command);

/// The options of a run that leave out the episodes that would spoil statistics: "episodes",
/// "skip_bad" or neither. Null if all would.
STEPFORM_API Value leaving_out(const Inspection& found);

}  // namespace stepform::host
