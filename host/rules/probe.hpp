#pragma once

// What a trainer's `prepare` or `starts` does, as a few numbers that a recipe can record. A name
// says little: two lambdas share one, and a function may be renamed. So the function is run on
// made-up episodes, which are the same for any dataset, and hold no user's data.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/layout/record.hpp"
#include "stepform/array.hpp"
#include "stepform/export.hpp"

namespace stepform::host {

/// One of the arrays that a function gives.
struct GivenArray {
  std::int64_t rows = 0;
  std::vector<double> values;
};

/// Takes an episode's float32 actions and state, and may change them. Gives nothing if it fails.
using EpisodeFunction =
    std::function<std::vector<GivenArray>(const Array&, const std::optional<Array>&)>;

struct Probed {
  /// The two widths, and then a sum for each array. Empty if the function tells nothing.
  std::vector<double> outputs;
  bool changes_values = true;  ///< False only if it is seen to keep some rows, and to make no new.
  bool changes_rate = true;    ///< Whatever the values, it gives a length far from the one it got.
};

/// `settings` are the numbers that tell apart functions which fail on all of the episodes.
STEPFORM_API Probed probe(const EpisodeFunction& function, std::int64_t width,
                          std::int64_t state_width, const std::vector<double>& settings);

/// The first of some functions' outputs, if all are the same function's. Else it is empty.
STEPFORM_API std::vector<double> common_outputs(const std::vector<std::vector<double>>& each);

/// In words, how the functions of these names differ from a record's: by their outputs, or else by
/// name. Both are by option.
STEPFORM_API std::vector<std::string> other_functions(
    const Record& record, const std::map<std::string, std::string>& names,
    const std::map<std::string, std::vector<double>>& outputs);

}  // namespace stepform::host
