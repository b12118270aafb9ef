#pragma once

#include <cstddef>
#include <cstdint>

#include "stepform/context.hpp"

namespace stepform::kernels {

/// Row `i` of `from` goes to row `rows[i]` of `to`. Both are dense.
struct ScatterRowsArgs {
  const std::byte* from;
  std::byte* to;
  const std::int64_t* rows;
  std::int64_t count;      ///< Of the rows of each, at least 1.
  std::int64_t row_bytes;  ///< At least 1.
};

namespace cuda {
void scatter_rows(const ScatterRowsArgs& args, const Context& context);
}

}  // namespace stepform::kernels
