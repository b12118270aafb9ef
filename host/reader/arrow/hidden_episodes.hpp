#pragma once

// Signs that rows hold several episodes, though no column marks them.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "host/reader/arrow/column.hpp"
#include "host/reader/arrow/column_group.hpp"
#include "host/reader/arrow/stream.hpp"

namespace stepform::host {

/// Watches the `kCounterColumns` of one source, or of one record of it.
class StepCounters {
 public:
  /// The stream must outlive the calls of `find_restart`.
  void bind(const BatchStream& stream, const std::vector<std::string>& keys,
            const std::string& source);

  /// Names a row where one that has been rising is back at 0, 1 or its first value.
  std::optional<std::string> find_restart(const BatchRows& rows);

  /// Whether one has gone up by 1 from row to row, as only a frame's number does.
  bool counts_rows() const;

 private:
  struct Counter {
    std::optional<Column> column;
    std::optional<double> first;
    double last = 0;
    std::int64_t rises = 0;  // Since it last fell.
  };

  static std::optional<std::string> restart_of(Counter& counter, const BatchRows& rows);

  std::vector<Counter> counters_;
};

/// The length of a first axis that all the columns share, as they would if each row were an
/// episode. 0 if there is none, if it is short, if no column is a matrix, or if the type of one
/// declares it a tensor.
std::int64_t steps_in_a_row(const ColumnGroup& actions, const ColumnGroup& state);

}  // namespace stepform::host
