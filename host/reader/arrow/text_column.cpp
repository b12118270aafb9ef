#include <optional>

#include "host/reader/arrow/stream.hpp"
#include "host/reader/arrow/text_column.hpp"
#include "host/reader/arrow/value_type.hpp"

namespace stepform::host {

using std::int32_t;
using std::int64_t;

bool holds_text(const ArrowSchema& column) {
  if (column.dictionary != nullptr) return holds_text(*column.dictionary);
  const std::string_view format = column.format;
  return format == "u" || format == "U" || format == "vu" || format == "z" || format == "Z" ||
         format == "vz";
}

bool is_null_at(const ArrowArray* array, int64_t index) {
  return array != nullptr && array->null_count != 0 && has_sound_length(*array) &&
         index < array->length && array->n_buffers > 0 && array->buffers[0] != nullptr &&
         !bit_at(array->buffers[0], array->offset + index);
}

std::string_view text_at(const ArrowSchema& column, const ArrowArray* array, int64_t index,
                         const std::string& label) {
  const auto require = [&](bool holds) {
    if (!holds) fail<DataError>(label, ": the Arrow data is malformed");
  };
  require(array != nullptr && has_sound_length(*array) && index >= 0 && index < array->length &&
          array->n_buffers >= 2 && array->buffers[1] != nullptr);
  index += array->offset;
  if (array->null_count != 0 && array->buffers[0] != nullptr && !bit_at(array->buffers[0], index)) {
    fail<DataError>(label, ": a value is null");
  }
  const void* places = array->buffers[1];
  if (column.dictionary != nullptr) {
    int64_t entry = -1;
    if (const auto type = ValueType::of(column.format); type && !is_floating(type->dtype)) {
      type->with_reader<int64_t>(places, [&](auto entry_at) { entry = entry_at(index); });
    }
    return text_at(*column.dictionary, array->dictionary, entry, label);
  }

  const auto bytes = [&](int64_t buffer, int64_t first, int64_t size) {
    require(buffer >= 1 && buffer < array->n_buffers && first >= 0 && size >= 0 &&
            (size == 0 || array->buffers[buffer] != nullptr));
    return size == 0
               ? std::string_view()
               : std::string_view(static_cast<const char*>(array->buffers[buffer]) + first, size);
  };
  if (column.format[0] == 'v') {  // A view: its size, and then short text, or where the text is.
    constexpr int64_t kViewBytes = 16;
    const auto word = [&](int64_t i) {
      return int64_t{element_at<int32_t>(places, 4 * index + i)};
    };
    return word(0) <= kViewBytes - 4 ? bytes(1, index * kViewBytes + 4, word(0))
                                     : bytes(2 + word(2), word(3), word(0));
  }
  const bool is_large = column.format[0] == 'U' || column.format[0] == 'Z';
  const auto offset = [&](int64_t i) {
    return is_large ? element_at<int64_t>(places, i) : element_at<int32_t>(places, i);
  };
  require(array->n_buffers == 3 && offset(index) >= 0 && offset(index + 1) >= 0);
  return bytes(2, offset(index), offset(index + 1) - offset(index));
}

}  // namespace stepform::host
