#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/reader/arrow/column.hpp"
#include "host/reader/arrow/stream.hpp"

namespace stepform::host {

/// Columns that are laid side by side, across sources, as the actions or as the state.
class ColumnGroup {
 public:
  /// Starts reading `names` from `stream`. They must be as many, and as wide, as before. `order`
  /// has the stored dimension that belongs in each place, or is empty.
  void bind(const BatchStream& stream, const std::vector<std::string>& names,
            const std::string& source, std::vector<std::int64_t> order = {});

  bool empty() const { return columns_.empty(); }
  const std::vector<Column>& columns() const { return columns_; }
  bool is_finer_than_float() const;

  /// The values that it gives of a row, which the first rows decide.
  std::int64_t measure(const BatchRows& rows);
  /// 0, and none, until rows are measured.
  std::int64_t width() const { return given_width_; }
  const std::vector<std::int64_t>& widths() const { return widths_; }

  /// Writes rows, once some have been measured, as `float` or as `double`.
  template <class T>
  void read(const BatchRows& rows, std::span<T> out);

  /// Names the first NaN or infinity among what `read` gave for the rows.
  std::optional<std::string> find_not_finite(std::span<const float> values,
                                             const BatchRows& rows) const;

 private:
  template <class T>
  void read_as_stored(const BatchRows& rows, T* out);

  std::vector<Column> columns_;
  std::vector<std::int64_t> order_;
  std::vector<std::int64_t> widths_;
  std::int64_t width_ = 0;  // As stored.
  std::int64_t given_width_ = 0;
  std::string source_;
};

/// Each column in turn passes over the same rows, so they are few enough to stay in the cache.
inline std::int64_t rows_per_pass(std::int64_t width) {
  return std::max<std::int64_t>((std::int64_t{1} << 16) / width, 1);
}

}  // namespace stepform::host
