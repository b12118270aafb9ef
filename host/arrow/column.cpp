#include <algorithm>
#include <charconv>
#include <cmath>
#include <string_view>

#include "host/arrow/column.hpp"
#include "host/message.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/scalar.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

std::optional<DType> numeric_dtype(std::string_view format) {
  constexpr std::string_view kCodes = "bCcSsIiLle_fg";  // In DType's order; Arrow has no bfloat16.
  const std::size_t code = format.size() == 1 && format != "_" ? kCodes.find(format) : kCodes.npos;
  return code == kCodes.npos ? std::nullopt : std::optional(static_cast<DType>(code));
}

std::string describe(std::string_view format) {
  if (format == "u" || format == "U" || format == "vu") return "text";
  if (format == "z" || format == "Z" || format == "vz" || format.starts_with("w:")) return "bytes";
  if (format == "+s") return "structs";
  if (format.starts_with('t')) return "dates or times";
  if (format.starts_with("d:")) return "decimals";
  return message("values of Arrow format '", format, "'");
}

bool bit_at(const void* bitmap, int64_t index) {
  return ((static_cast<const std::uint8_t*>(bitmap)[index / 8] >> (index % 8)) & 1) != 0;
}

bool may_have_nulls(const ArrowArray& array) {
  return array.null_count != 0 && array.buffers[0] != nullptr;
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

Column::Column(const ArrowSchema& schema, int64_t position, const std::string& source)
    : position_(position),
      label_(message(source, ": column '", schema.children[position]->name, "'")) {
  const ArrowSchema* type = schema.children[position];
  for (;; type = type->children[0]) {
    const std::string_view format = type->format;
    if (format == "+l" || format == "+L") {
      levels_.push_back({format == "+l" ? 4 : 8, -1});
    } else if (format.starts_with("+w:")) {
      levels_.push_back({0, 0});
      std::from_chars(format.begin() + 3, format.end(), levels_.back().size);
    } else {
      break;
    }
  }
  if (type->dictionary != nullptr) {
    dictionary_index_ = numeric_dtype(type->format);
    type = type->dictionary;
  }
  all_null_ = std::string_view(type->format) == "n";
  const std::optional<DType> dtype = numeric_dtype(type->format);
  if (!dtype && !all_null_) {
    fail<DataError>(label_, " holds ", describe(type->format), ", not numbers or booleans");
  }
  dtype_ = dtype.value_or(DType::kFloat32);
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
  const Offset* offsets = static_cast<const Offset*>(lists.array->buffers[1]) + lists.first;
  if (level.size < 0) level.size = int64_t{offsets[1]} - offsets[0];
  for (int64_t i = 0; i < lists.count; ++i) {
    const int64_t length = int64_t{offsets[i + 1]} - offsets[i];
    if (length != level.size) {
      fail_at(lists, i, rows,
              message("a list has ", length, " values, but earlier ones have ", level.size));
    }
  }
  return offsets[0];
}

Column::Values Column::locate(const BatchRows& rows) {
  Values values{&rows.batch, rows.batch.offset + rows.first, rows.count};
  refuse_nulls(values, rows);
  const auto descend = [&](int64_t child, int64_t first, int64_t count) {
    const ArrowArray* array = values.array->children[child];
    if (first < 0 || count > array->length - first) {
      fail_at(values, 0, rows, "the Arrow array is malformed: it points past its values");
    }
    values = {array, array->offset + first, count};
  };
  descend(position_, values.first, values.count);

  for (Level& level : levels_) {
    refuse_nulls(values, rows);
    const int64_t first = level.offset_bytes == 0 ? values.first * level.size
                          : level.offset_bytes == 4
                              ? check_lengths<std::int32_t>(level, values, rows)
                              : check_lengths<int64_t>(level, values, rows);
    if (level.size < 1) fail_at(values, 0, rows, "a list is empty");
    if (level.size > kMaxWidth / (values.count / rows.count)) {
      fail_at(values, 0, rows, message("a row has more than ", kMaxWidth, " values"));
    }
    descend(0, first, values.count * level.size);
  }
  if (all_null_) fail_at(values, 0, rows, "a value is null");
  refuse_nulls(values, rows);

  const int64_t width = values.count / rows.count;
  if (width != expected_width_.value_or(width)) {
    fail_at(values, 0, rows,
            message("the row has ", width, " values, but ", *expected_width_, " are expected"));
  }
  return values;
}

int64_t Column::width(const BatchRows& rows) {
  return locate({rows.batch, rows.first, 1, rows.source_row}).count;
}

template <class T>
void Column::convert(const Values& values, const BatchRows& rows, T* out, int64_t stride) const {
  const int64_t width = values.count / rows.count;
  const void* data = values.array->buffers[1];
  const int64_t first = values.first;
  if (dictionary_index_) {
    const ArrowArray& dictionary = *values.array->dictionary;
    for (int64_t i = 0; i < values.count; ++i) {
      const auto index = kernels::load_as<int64_t>(data, *dictionary_index_, first + i);
      if (index < 0 || index >= dictionary.length) {
        fail_at(values, i, rows, "the Arrow array is malformed: an index is past its dictionary");
      }
      const int64_t at = dictionary.offset + index;
      if (may_have_nulls(dictionary) && !bit_at(dictionary.buffers[0], at)) {
        fail_at(values, i, rows, "a value is null");
      }
      out[i / width * stride + i % width] =
          dtype_ == DType::kBool ? static_cast<T>(bit_at(dictionary.buffers[1], at))
                                 : kernels::load_as<T>(dictionary.buffers[1], dtype_, at);
    }
  } else if (dtype_ == DType::kBool) {
    scatter(rows.count, width, stride, out,
            [=](int64_t i) { return static_cast<T>(bit_at(data, first + i)); });
  } else {
    kernels::with_elements(data, dtype_, [&](const auto* elements) {
      scatter(rows.count, width, stride, out,
              [=](int64_t i) { return kernels::convert<T>(elements[first + i]); });
    });
  }
}

void Column::read(const BatchRows& rows, float* out, int64_t stride) {
  convert(locate(rows), rows, out, stride);
}

void Column::read_integers(const BatchRows& rows, int64_t* out) {
  expect_width(1);
  const Values values = locate(rows);
  if (!is_floating(dtype_)) return convert(values, rows, out, 1);
  // Data frame libraries readily turn an index into floats.
  std::vector<double> numbers(rows.count);
  convert(values, rows, numbers.data(), 1);
  for (int64_t i = 0; i < rows.count; ++i) {
    if (!(std::abs(numbers[i]) <= 0x1p53) || numbers[i] != std::trunc(numbers[i])) {
      fail_at(values, i, rows, message(numbers[i], " is not a whole number"));
    }
    out[i] = static_cast<int64_t>(numbers[i]);
  }
}

}  // namespace stepform::host
