#include <algorithm>
#include <utility>

#include "host/checks.hpp"
#include "host/message.hpp"

namespace stepform::host {
namespace {

/// The address of a view's first byte, and of the one after its last. Empty views have none.
std::pair<std::uintptr_t, std::uintptr_t> extent(const ConstView& view) {
  if (std::ranges::find(view.shape, 0) != view.shape.end()) return {0, 0};
  std::int64_t below = 0;
  std::int64_t above = 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis];
    (reach < 0 ? below : above) += reach;
  }
  const auto address = reinterpret_cast<std::uintptr_t>(view.data);
  return {address + below * size_of(view.dtype), address + above * size_of(view.dtype)};
}

}  // namespace

std::int64_t check_input(const char* name, const ConstView& view, const Context& context) {
  if (view.device != context.device) {
    fail(name, " is on ", view.device, ", but the call runs on ", context.device);
  }
  if (view.strides.rank() != view.rank()) {
    fail(name, " has shape ", view.shape, " but strides ", view.strides);
  }
  const std::int64_t size = view.size();
  if (size == 0) return 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    constexpr std::int64_t kMaxReach = std::int64_t{1} << 55;
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(view.shape[axis], view.strides[axis], &reach) || reach > kMaxReach ||
        reach < -kMaxReach) {
      fail(name, " cannot have shape ", view.shape, " with strides ", view.strides);
    }
  }
  if (view.data == nullptr) fail(name, " has shape ", view.shape, " but no data");
  if ((reinterpret_cast<std::uintptr_t>(view.data) & (size_of(view.dtype) - 1)) != 0) {
    fail(name, " is not aligned for ", view.dtype);
  }
  return size;
}

void check_dense(const char* name, const ConstView& view, DType dtype, const Dims& shape,
                 const Context& context) {
  check_input(name, view, context);
  if (view.dtype != dtype) fail<DTypeError>(name, " must be ", dtype, ", not ", view.dtype);
  if (view.shape != shape) fail(name, " must have shape ", shape, ", not ", view.shape);
  if (!view.is_dense()) fail(name, " must be contiguous, but has strides ", view.strides);
}

void check_apart(const char* output_name, const ConstView& output, const char* input_name,
                 const ConstView& input) {
  const auto [output_begin, output_end] = extent(output);
  const auto [input_begin, input_end] = extent(input);
  if (output_begin < input_end && input_begin < output_end) {
    fail(output_name, " overlaps ", input_name, " in memory");
  }
}

kernels::Table check_table(const char* name, const ConstView& table, DType dtype,
                           std::int64_t steps, std::int64_t width, const Context& context) {
  check_dense(name, table, dtype, table.shape, context);
  if ((table.rank() != 2 && table.rank() != 3) ||
      (table.shape[0] != kernels::kPlainPlanes && table.shape[0] != kernels::kClampedPlanes)) {
    fail(name, " must be [3 or 5, width] or [3 or 5, steps, width], not ", table.shape);
  }
  const std::int64_t columns = table.shape[-1];
  if (width > columns) {
    fail("the data has width ", width, ", but the statistics have width ", columns);
  }
  const bool clamps = table.shape[0] == kernels::kClampedPlanes;
  if (table.rank() == 2) return {table.data, columns, 0, clamps};
  if (steps < 0) fail("per-timestamp statistics need data with a step axis");
  if (steps > table.shape[1]) {
    fail("the data has ", steps, " steps, but the per-timestamp statistics have ", table.shape[1]);
  }
  return {table.data, table.shape[1] * columns, columns, clamps};
}

const std::int64_t* check_delta_columns(const ConstView& columns, std::int64_t width,
                                        std::int64_t state_width, const Context& context) {
  check_dense("delta_columns", columns, DType::kInt64, {width}, context);
  const auto* values = static_cast<const std::int64_t*>(columns.data);
  for (std::int64_t d = 0; d < width && !context.device.is_cuda(); ++d) {
    if (values[d] >= state_width) {
      fail("delta dimension ", d, " needs state column ", values[d], ", but the state has width ",
           state_width);
    }
  }
  return values;
}

void check_episodes(const EpisodesView& episodes, const Context& context) {
  const auto check_rows = [&](const char* name, const ConstView& rows) {
    check_input(name, rows, context);
    if (rows.rank() != 2) fail(name, " must be [frames, width], not ", rows.shape);
    if (rows.shape[1] < 1 || rows.shape[1] > kMaxWidth) {
      fail(name, " must have a width from 1 to ", kMaxWidth, ", not ", rows.shape[1]);
    }
  };
  check_rows("actions", episodes.actions);
  if (episodes.state) {
    check_rows("state", *episodes.state);
    if (episodes.state->shape[0] != episodes.actions.shape[0]) {
      fail("actions has ", episodes.actions.shape[0], " frames, but state has ",
           episodes.state->shape[0]);
    }
    if (episodes.state->dtype != episodes.actions.dtype) {
      fail<DTypeError>("actions is ", episodes.actions.dtype, ", but state is ",
                       episodes.state->dtype);
    }
  }
  check_dense("offsets", episodes.offsets, DType::kInt64, {episodes.offsets.size()}, context);
  if (episodes.offsets.size() < (episodes.actions.shape[0] > 0 ? 2 : 1)) {
    fail("offsets must have one more element than there are episodes");
  }
  if (episodes.starts)
    check_dense("starts", *episodes.starts, DType::kBool, {episodes.actions.shape[0]}, context);
}

kernels::ChunkRows check_window(const ChunkWindow& window, std::int64_t width) {
  stepform::check_window(window);
  if (width > kMaxWidth) fail("a chunk's width may be at most ", kMaxWidth, ", not ", width);
  if (window.horizon * width > kMaxChunkSize) {
    fail("a chunk of ", Dims{window.horizon, width}, " has more than ", kMaxChunkSize, " values");
  }
  return {window.horizon, window.first_step,
          kernels::Divider<std::int64_t>(std::max<std::int64_t>(window.hold_window, 1)),
          window.stride};
}

}  // namespace stepform::host
