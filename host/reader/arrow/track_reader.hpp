#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "host/reader/arrow/column_group.hpp"
#include "host/reader/precision.hpp"
#include "host/reader/row_store.hpp"
#include "host/reader/stored_rows.hpp"
#include "stepform/reader.hpp"

namespace stepform::host {

/// Converts and keeps the rows of the actions, or of the state.
class TrackReader {
 public:
  /// `options` must outlive it.
  TrackReader(const char* name, const ReadOptions& options);

  ColumnGroup& columns() { return columns_; }
  /// The values that it keeps of a row. 0 until one is appended.
  std::int64_t width() const { return columns_.width() * (options_.keep_rounding ? 2 : 1); }

  void append(const BatchRows& rows, const Run& run, std::int64_t expected_rows);

  /// The rows that were appended since the last call, if there are any.
  std::optional<Array> take();

  /// Refuses an episode that float32 is too coarse for. Call it after the last `append`.
  void check_precision(std::span<const Source> sources);

 private:
  struct Watched {
    std::int32_t source;
    RoundingLoss loss;
  };

  void convert(const BatchRows& rows, const Run& run, std::span<float> out);
  void convert_with_rounding(const BatchRows& rows, std::span<float> out);
  std::span<const double> exact(const BatchRows& rows);

  const char* name_;
  const ReadOptions& options_;
  bool checks_precision_;
  ColumnGroup columns_;
  std::unique_ptr<RowStore> store_;
  std::vector<double> exact_;
  /// By dataset and number, the episodes that have large values.
  std::map<std::pair<std::int64_t, std::int64_t>, Watched> watched_;
};

}  // namespace stepform::host
