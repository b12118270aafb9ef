#pragma once

#include <arrow/c/abi.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace stepform::host {

/// Whether a column holds text or bytes, plain or dictionary-encoded.
bool holds_text(const ArrowSchema& column);

/// An element of a malformed array is not, so that reading it tells what is wrong.
bool is_null_at(const ArrowArray* array, std::int64_t index);

/// Element `index` of such a column. A null, or a malformed array, throws `DataError` with `label`.
std::string_view text_at(const ArrowSchema& column, const ArrowArray* array, std::int64_t index,
                         const std::string& label);

}  // namespace stepform::host
