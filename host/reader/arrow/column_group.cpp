#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "host/reader/arrow/column_group.hpp"
#include "kernels/cpu/keys.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform::host {

using std::int64_t;

void ColumnGroup::bind(const BatchStream& stream, const std::vector<std::string>& names,
                       const std::string& source, std::vector<int64_t> order) {
  source_ = source;
  order_ = std::move(order);
  columns_.clear();
  for (const std::string& name : names) {
    columns_.emplace_back(stream.schema(), stream.position(name), name, source);
  }
  for (std::size_t i = 0; i < std::min(widths_.size(), columns_.size()); ++i) {
    columns_[i].expect_width(widths_[i]);
  }
}

bool ColumnGroup::is_finer_than_float() const {
  return std::ranges::any_of(columns_, &Column::is_finer_than_float);
}

int64_t ColumnGroup::measure(const BatchRows& rows) {
  if (widths_.empty()) {
    std::vector<int64_t> widths;
    widths.reserve(columns_.size());
    for (Column& column : columns_) widths.push_back(column.width(rows));
    const int64_t width = std::reduce(widths.begin(), widths.end());
    if (width > kMaxWidth) {
      fail<DataError>(source_, ": a row has ", width, " values, and the limit is ", kMaxWidth);
    }
    widths_ = std::move(widths);
    width_ = width;
    given_width_ = order_.empty() ? width : std::ssize(order_);
  }
  if ((order_.empty() ? width_ : std::ssize(order_)) != given_width_ ||
      std::ranges::any_of(order_, [&](int64_t d) { return d < 0 || d >= width_; })) {
    fail<DataError>(source_, ": a row has ", width_,
                    " values, which its joints' order does not fit");
  }
  return given_width_;
}

template <class T>
void ColumnGroup::read_as_stored(const BatchRows& rows, T* out) {
  for (std::size_t i = 0; i < columns_.size(); out += widths_[i++]) {
    columns_[i].read(rows, out, width_);
  }
}

template <class T>
void ColumnGroup::read(const BatchRows& rows, std::span<T> out) {
  if (order_.empty()) return read_as_stored(rows, out.data());
  const int64_t most = std::min(rows.count, rows_per_pass(width_));
  std::vector<T> stored(most * width_);
  auto place = out.begin();
  for (int64_t done = 0; done < rows.count; done += most) {
    const BatchRows part = rows.part(done, std::min(most, rows.count - done));
    read_as_stored(part, stored.data());
    for (int64_t row = 0; row < part.count; ++row) {
      for (const int64_t dimension : order_) *place++ = stored[row * width_ + dimension];
    }
  }
}

template void ColumnGroup::read(const BatchRows&, std::span<float>);
template void ColumnGroup::read(const BatchRows&, std::span<double>);

std::optional<std::string> ColumnGroup::find_not_finite(std::span<const float> values,
                                                        const BatchRows& rows) const {
  const int64_t bad = kernels::cpu::first_not_finite(values);
  if (bad == std::ssize(values)) return std::nullopt;
  std::size_t column = 0;
  int64_t element = order_.empty() ? bad % width_ : order_[bad % given_width_];
  for (; element >= widths_[column]; ++column) element -= widths_[column];
  return message(columns_[column].label(), ", row ", rows.source_row + bad / given_width_,
                 ": element ", element, " is ",
                 std::isnan(values[bad]) ? "NaN" : "infinite, or too large for float32");
}

}  // namespace stepform::host
