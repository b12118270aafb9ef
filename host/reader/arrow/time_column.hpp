#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "host/reader/arrow/column.hpp"
#include "host/reader/arrow/stream.hpp"
#include "host/reader/clock.hpp"

namespace stepform::host {

/// Reads a stream's `timestamp`: numbers, Arrow's times, or text that is a number or in ISO 8601.
class TimeColumn {
 public:
  /// The stream must have the column, and outlive this.
  TimeColumn(const BatchStream& stream, const std::string& source);

  /// Writes a time for each row of one episode, or NaN for a null, and tells `clock` their unit.
  /// Throws `DataError` if the column holds something else.
  void read(const BatchRows& rows, std::int64_t episode, double* out, Clock& clock);

 private:
  void read_known(const BatchRows& rows, std::int64_t episode, double* out, Clock& clock);
  void read_text(const BatchRows& rows, std::int64_t episode, double* out, Clock& clock);

  const ArrowSchema* schema_;
  std::int64_t position_;
  std::string source_;
  std::optional<Column> numbers_;
  std::map<std::int64_t, std::string> labels_;  // By episode, its text that is no time.
};

}  // namespace stepform::host
