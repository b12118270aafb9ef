#include <charconv>

#include "host/jobs/chunk_files.hpp"
#include "host/message.hpp"

namespace stepform::host {

std::string chunk_header(const std::vector<std::int64_t>& shape, std::string_view dtype) {
  constexpr std::size_t kLength = kChunkHeaderBytes - 10;  // What follows the next line's bytes.
  std::string header{'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, char(kLength % 256), kLength / 256};
  header += message("{'descr': '", dtype, "', 'fortran_order': False, 'shape': (");
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    header += message(axis == 0 ? "" : ", ", shape[axis]);
  header += shape.size() == 1 ? ",), }" : "), }";
  header.resize(kChunkHeaderBytes - 1, ' ');
  return header + '\n';
}

bool is_chunk_file(const std::string& header, std::int64_t size) {
  constexpr std::size_t kDtypeAt = 21;
  const std::size_t start = header.find('(');
  if (header.size() != kChunkHeaderBytes || start == std::string::npos) return false;
  std::vector<std::int64_t> shape;
  double bytes = header[kDtypeAt + 2] - '0';
  const char* const end = header.data() + header.size();
  for (const char* at = header.data() + start + 1; end - at > 2;) {
    std::int64_t length = 0;
    const auto [next, error] = std::from_chars(at, end - 2, length);
    if (error != std::errc()) break;
    bytes *= static_cast<double>(shape.emplace_back(length));
    at = next + 2;
  }
  return header == chunk_header(shape, header.substr(kDtypeAt, 3)) &&
         static_cast<double>(size) == kChunkHeaderBytes + bytes;
}

}  // namespace stepform::host
