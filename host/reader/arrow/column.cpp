#include <algorithm>
#include <charconv>
#include <cmath>
#include <string_view>

#include "host/message.hpp"
#include "host/reader/arrow/column.hpp"
#include "host/reader/arrow/stream.hpp"
#include "host/reader/arrow/tensor_order.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr const char* kMalformed = ": the Arrow data is malformed: ";

bool may_have_nulls(const ArrowArray& array) {
  return array.null_count != 0 && array.n_buffers > 0 && array.buffers[0] != nullptr;
}

/// That of the integers that a time or a duration is stored as. Any other format is given back.
std::string_view ticks_format(std::string_view format) {
  if (format == "tts" || format == "ttm") return "i";
  const bool is_long =
      format.starts_with("ts") || format.starts_with("tD") || format.starts_with("tt");
  return is_long ? "l" : format;
}

template <class T, class ValueAt>
void scatter(int64_t rows, int64_t width, int64_t stride, T* out, const ValueAt& value_at) {
  if (stride == width) {
    width *= rows;
    rows = 1;
  }
  kernels::cpu::vectorized([=] {
    if (width == 1) {
      for (int64_t row = 0; row < rows; ++row) out[row * stride] = value_at(row);
      return;
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < width; ++i) out[row * stride + i] = value_at(row * width + i);
    }
  });
}

}  // namespace

Column::Column(const ArrowSchema& schema, int64_t position, const std::string& name,
               const std::string& source, bool may_be_time)
    : position_(position), label_(message(source, ": column '", name, "'")) {
  const ArrowSchema* type = schema.children[position];
  order_ = tensor_order(*type, label_);
  is_tensor_ = declares_tensor(*type);
  for (;; type = type->children[0]) {
    const std::string_view format = type->format;
    if (format == "+l" || format == "+L") {
      levels_.push_back({format == "+l" ? 4 : 8, -1});
    } else if (format.starts_with("+w:")) {
      levels_.push_back({0, 0});
      std::from_chars(format.data() + 3, format.data() + format.size(), levels_.back().size);
    } else {
      break;
    }
    if (type->n_children != 1) fail<DataError>(label_, kMalformed, "a list has no one type");
  }
  if (type->dictionary != nullptr) {
    dictionary_index_ = ValueType::of(type->format);
    if (!dictionary_index_ || is_floating(dictionary_index_->dtype)) {
      fail<DataError>(label_, kMalformed, "a dictionary's indices are not integers");
    }
    type = type->dictionary;
  }
  all_null_ = std::string_view(type->format) == "n";
  const std::optional<ValueType> values =
      ValueType::of(may_be_time ? ticks_format(type->format) : type->format);
  if (!values && !all_null_) {
    fail<DataError>(label_, " holds ", ValueType::describe(type->format),
                    ", not numbers or booleans");
  }
  type_ = values.value_or(ValueType{});
}

std::optional<Column> Column::if_usable(const BatchStream& stream, const std::string& name,
                                        const std::string& source, bool may_be_time) try {
  if (std::ranges::count(stream.names(), name) != 1) return std::nullopt;
  Column column(stream.schema(), stream.position(name), name, source, may_be_time);
  return column.all_null_ ? std::nullopt : std::optional(std::move(column));
} catch (const DataError&) {
  return std::nullopt;
}

/// The interface gives no buffer's size, so this is all that can be checked of an array.
void Column::check_array(const ArrowArray* array, int64_t buffers, int64_t children) const {
  if (array == nullptr || array->n_buffers < buffers || array->n_children < children ||
      !has_sound_length(*array) ||
      (buffers == 2 && array->length > 0 && array->buffers[1] == nullptr)) {
    fail<DataError>(label_, kMalformed, "an array does not match its type");
  }
}

void Column::fail_at(const Values& values, int64_t index, const BatchRows& rows,
                     const std::string& problem) const {
  const int64_t per_row = std::max<int64_t>(values.count / rows.count, 1);
  fail<DataError>(label_, ", row ", rows.source_row + index / per_row, ": ", problem);
}

void Column::refuse_nulls(const Values& values, const BatchRows& rows) const {
  if (!may_have_nulls(*values.array)) return;
  for (int64_t i = 0; i < values.count; ++i) {
    if (!bit_at(values.array->buffers[0], values.first + i)) {
      fail_at(values, i, rows, "a value is null");
    }
  }
}

/// Returns where the lists' elements start.
template <class Offset>
int64_t Column::check_lengths(Level& level, const Values& lists, const BatchRows& rows) const {
  const auto offset = [&](int64_t i) {
    return int64_t{element_at<Offset>(lists.array->buffers[1], lists.first + i)};
  };
  for (int64_t i = 0; i < lists.count; ++i) {
    if (offset(i) < 0 || offset(i + 1) < offset(i))
      fail<DataError>(label_, kMalformed, "its offsets fall");
    const int64_t length = offset(i + 1) - offset(i);
    if (level.size < 0) level.size = length;
    if (length != level.size) {
      fail_at(lists, i, rows,
              message("a list has ", length, " values, but earlier ones have ", level.size));
    }
  }
  return offset(0);
}

Column::Values Column::locate(const BatchRows& rows) {
  Values values{&rows.batch, rows.batch.offset + rows.first, rows.count};
  refuse_nulls(values, rows);
  const auto descend = [&](int64_t child, int64_t first, int64_t count) {
    const ArrowArray* array = values.array->children[child];
    check_array(array, 0, 0);
    if (count > array->length - first)
      fail<DataError>(label_, kMalformed, "it points past its values");
    values = {array, array->offset + first, count};
  };
  descend(position_, values.first, values.count);

  for (Level& level : levels_) {
    check_array(values.array, level.offset_bytes == 0 ? 1 : 2, 1);
    refuse_nulls(values, rows);
    int64_t first = 0;
    if (level.offset_bytes == 4) first = check_lengths<std::int32_t>(level, values, rows);
    if (level.offset_bytes == 8) first = check_lengths<int64_t>(level, values, rows);
    if (level.size < 1) fail_at(values, 0, rows, "a list is empty");
    if (level.size > kMaxWidth / (values.count / rows.count)) {
      fail_at(values, 0, rows, message("a row has more than ", kMaxWidth, " values"));
    }
    descend(0, level.offset_bytes == 0 ? values.first * level.size : first,
            values.count * level.size);
  }
  if (all_null_) fail_at(values, 0, rows, "a value is null");
  check_array(values.array, 2, 0);
  refuse_nulls(values, rows);

  const int64_t width = values.count / rows.count;
  if (width != expected_width_.value_or(width)) {
    fail_at(values, 0, rows,
            message("the row has ", width, " values, but ", *expected_width_, " are expected"));
  }
  return values;
}

int64_t Column::width(const BatchRows& rows) { return locate(rows.part(0, 1)).count; }

std::vector<int64_t> Column::shape() const {
  std::vector<int64_t> shape(levels_.size());
  std::ranges::transform(levels_, shape.begin(), &Level::size);
  return shape;
}

template <class T>
void Column::convert(const Values& values, const BatchRows& rows, T* out, int64_t stride) const {
  const int64_t width = values.count / rows.count;
  const ArrowArray* array = values.array;
  if (!dictionary_index_) {
    return type_.with_reader<T>(array->buffers[1], [&](auto value_at) {
      scatter(rows.count, width, stride, out,
              [=, first = values.first](int64_t i) { return value_at(first + i); });
    });
  }
  check_array(array->dictionary, 2, 0);
  const ArrowArray& dictionary = *array->dictionary;
  std::vector<int64_t> places(values.count);
  dictionary_index_->with_reader<int64_t>(array->buffers[1], [&](auto index_at) {
    for (int64_t i = 0; i < values.count; ++i) places[i] = index_at(values.first + i);
  });
  for (int64_t i = 0; i < values.count; ++i) {
    if (places[i] < 0 || places[i] >= dictionary.length) {
      fail<DataError>(label_, kMalformed, "an index is past its dictionary");
    }
    places[i] += dictionary.offset;
    if (may_have_nulls(dictionary) && !bit_at(dictionary.buffers[0], places[i])) {
      fail_at(values, i, rows, "a value is null");
    }
  }
  type_.with_reader<T>(dictionary.buffers[1], [&](auto value_at) {
    for (int64_t i = 0; i < values.count; ++i)
      out[i / width * stride + i % width] = value_at(places[i]);
  });
}

template <class T>
void Column::read(const BatchRows& rows, T* out, int64_t stride) {
  const Values values = locate(rows);
  convert(values, rows, out, stride);
  if (order_.empty()) return;
  if (values.count != rows.count * std::ssize(order_))
    fail_at(values, 0, rows, "the tensor is not of its type's shape");
  std::vector<T> stored(order_.size());
  for (int64_t row = 0; row < rows.count; ++row, out += stride) {
    std::copy_n(out, stored.size(), stored.begin());
    std::ranges::transform(order_, out, [&](int64_t place) { return stored[place]; });
  }
}

template void Column::read(const BatchRows&, float*, int64_t);
template void Column::read(const BatchRows&, double*, int64_t);

void Column::read_integers(const BatchRows& rows, int64_t* out) {
  expect_width(1);
  const Values values = locate(rows);
  if (!is_floating(type_.dtype)) return convert(values, rows, out, 1);
  // Data frame libraries readily turn an index into floats.
  std::vector<double> numbers(rows.count);
  convert(values, rows, numbers.data(), 1);
  for (int64_t i = 0; i < rows.count; ++i) {
    if (std::abs(numbers[i]) > 0x1p53) {
      fail_at(values, i, rows,
              message(numbers[i],
                      " is above 2^53, where floats are not exact: store it as a 64-bit integer"));
    }
    if (numbers[i] != std::trunc(numbers[i])) {
      fail_at(values, i, rows, message(numbers[i], " is not a whole number"));
    }
    out[i] = static_cast<int64_t>(numbers[i]);
  }
}

}  // namespace stepform::host
