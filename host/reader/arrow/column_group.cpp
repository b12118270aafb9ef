#include <algorithm>
#include <cmath>
#include <utility>

#include "host/reader/arrow/column_group.hpp"
#include "kernels/cpu/keys.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform::host {

void ColumnGroup::bind(const BatchStream& stream, const std::vector<std::string>& names,
                       const std::string& source) {
  const std::vector<std::string> available = stream.column_names();
  source_ = source;
  columns_.clear();
  for (const std::string& name : names) {
    columns_.emplace_back(stream.schema(), std::ranges::find(available, name) - available.begin(),
                          name, source);
  }
  for (std::size_t i = 0; i < std::min(widths_.size(), columns_.size()); ++i) {
    columns_[i].expect_width(widths_[i]);
  }
}

void ColumnGroup::append(const BatchRows& rows, std::int64_t expected_rows,
                         const ReadOptions& options) {
  if (columns_.empty()) return;
  if (widths_.empty()) {
    for (Column& column : columns_) width_ += widths_.emplace_back(column.width(rows));
    if (width_ > kMaxWidth) {
      fail<DataError>(source_, ": a row has ", width_, " values, and the limit is ", kMaxWidth);
    }
  }
  if (!store_) store_ = RowStore::create(width_, expected_rows, options.device, options.allocator);
  // Each column in turn passes over the same rows, so they are few enough to stay in the cache.
  constexpr std::int64_t kValuesPerPass = std::int64_t{1} << 16;
  for (std::int64_t done = 0; done < rows.count;) {
    const std::span<float> room =
        store_->extend(std::min(rows.count - done, kValuesPerPass / width_));
    const BatchRows part{rows.batch, rows.first + done, std::ssize(room) / width_,
                         rows.source_row + done};
    float* out = room.data();
    for (std::size_t i = 0; i < columns_.size(); out += widths_[i++]) {
      columns_[i].read(part, out, width_);
    }
    if (options.require_finite) refuse_non_finite(room, part);
    done += part.count;
  }
}

void ColumnGroup::refuse_non_finite(std::span<const float> values, const BatchRows& rows) const {
  const std::int64_t bad = kernels::cpu::first_not_finite(values);
  if (bad == std::ssize(values)) return;
  std::size_t column = 0;
  std::int64_t element = bad % width_;
  for (; element >= widths_[column]; ++column) element -= widths_[column];
  fail<DataError>(columns_[column].label(), ", row ", rows.source_row + bad / width_, ": element ",
                  element, " is ",
                  std::isnan(values[bad]) ? "NaN" : "infinite, or too large for float32");
}

std::optional<Array> ColumnGroup::finish() {
  return store_ ? std::optional(std::exchange(store_, nullptr)->finish()) : std::nullopt;
}

}  // namespace stepform::host
