#pragma once

// The mark on the .npy files that `stepform transform` writes. A header may be padded to any
// multiple of 64 bytes. NumPy's own take 128, so another length tells these files from a user's,
// and any reader of the format takes it.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/export.hpp"

namespace stepform::host {

inline constexpr std::size_t kChunkHeaderBytes = 448;

/// `dtype` is as NumPy spells it, such as "<f4".
STEPFORM_API std::string chunk_header(const std::vector<std::int64_t>& shape,
                                      std::string_view dtype);

/// Whether a file of `size` bytes begins with such a `header`, and has just the values of that.
STEPFORM_API bool is_chunk_file(const std::string& header, std::int64_t size);

}  // namespace stepform::host
