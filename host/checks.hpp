#pragma once

// Argument checks that the ops share. `name` is what the caller calls the argument.

#include <cstdint>

#include "kernels/cell.hpp"
#include "kernels/chunk_rows.hpp"
#include "stepform/context.hpp"
#include "stepform/episodes.hpp"
#include "stepform/gather_chunks.hpp"
#include "stepform/view.hpp"

namespace stepform::host {

/// On the context's device, aligned to its element size, and of a size that fits. Returns the size.
std::int64_t check_input(const char* name, const ConstView& view, const Context& context);

/// An input that is also dense, with this dtype and shape.
void check_dense(const char* name, const ConstView& view, DType dtype, const Dims& shape,
                 const Context& context);

/// Refuses an output whose bytes lie between the first and last byte of `input`.
void check_apart(const char* output_name, const ConstView& output, const char* input_name,
                 const ConstView& input);

/// Checks a table against data of `width` columns and `steps` steps, or -1 for no step axis.
kernels::Table check_table(const char* name, const ConstView& table, DType dtype,
                           std::int64_t steps, std::int64_t width, const Context& context);

/// Checks the state column of each of `width` dimensions; their values only on the host.
const std::int64_t* check_delta_columns(const ConstView& columns, std::int64_t width,
                                        std::int64_t state_width, const Context& context);

/// Checks shapes, dtypes and limits, and reads no values.
void check_episodes(const EpisodesView& episodes, const Context& context);

/// Checks a window for chunks of `width` columns.
kernels::ChunkRows check_window(const ChunkWindow& window, std::int64_t width);

}  // namespace stepform::host
