#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "stepform/array.hpp"

namespace stepform::host {

/// Collects float32 rows, which are written in place: into their final memory on the host, and
/// into pinned buffers for a GPU.
class RowStore {
 public:
  static std::unique_ptr<RowStore> create(std::int64_t width, std::int64_t expected_rows,
                                          Device device, const Allocator& allocator);
  virtual ~RowStore() = default;

  /// Room for the next rows: at least one, and at most `rows`. The caller fills all of it.
  virtual std::span<float> extend(std::int64_t rows) = 0;

  /// `[rows, width]`, complete on its device.
  virtual Array finish() = 0;
};

/// Row `order[i]` of `rows` as row `i`, on the same device.
Array permute_rows(const Array& rows, std::span<const std::int64_t> order,
                   const Allocator& allocator);

}  // namespace stepform::host
