#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace stepform::python {

/// Takes zlib's CRC-32, `crc`, on over as many of the first `bytes` as this processor can do ten
/// times as fast as zlib, and returns how many that was.
std::size_t advance_crc32(std::span<const std::byte> bytes, std::uint32_t& crc);

}  // namespace stepform::python
