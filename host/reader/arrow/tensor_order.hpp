#pragma once

#include <arrow/c/abi.h>

#include <cstdint>
#include <string>
#include <vector>

namespace stepform::host {

/// Whether a column has the tensor type of Arrow, of Ray or of Hugging Face's datasets.
bool declares_tensor(const ArrowSchema& column);

/// For an `arrow.fixed_shape_tensor` column whose axes are stored permuted: where each element of a
/// row, in the tensor's own row-major order, is stored. Empty for every other column.
std::vector<std::int64_t> tensor_order(const ArrowSchema& column, const std::string& label);

}  // namespace stepform::host
