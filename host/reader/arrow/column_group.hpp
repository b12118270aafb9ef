#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "host/reader/arrow/column.hpp"
#include "host/reader/arrow/stream.hpp"
#include "host/reader/row_store.hpp"
#include "stepform/reader.hpp"

namespace stepform::host {

/// Columns that are laid side by side, across sources, as the actions or as the state.
class ColumnGroup {
 public:
  /// Starts reading `names` from `stream`. They must be as many, and as wide, as before.
  void bind(const BatchStream& stream, const std::vector<std::string>& names,
            const std::string& source);

  void append(const BatchRows& rows, std::int64_t expected_rows, const ReadOptions& options);

  /// 0 until a row is appended.
  std::int64_t width() const { return width_; }

  /// Nothing if no row of any column was appended since the last call.
  std::optional<Array> finish();

 private:
  void refuse_non_finite(std::span<const float> values, const BatchRows& rows) const;

  std::vector<Column> columns_;
  std::vector<std::int64_t> widths_;
  std::int64_t width_ = 0;
  std::string source_;
  std::unique_ptr<RowStore> store_;
};

}  // namespace stepform::host
