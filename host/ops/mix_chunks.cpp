#include <algorithm>
#include <cstddef>
#include <span>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "kernels/mix_chunks.hpp"
#include "runtime/gpu_memory.hpp"
#include "runtime/threads.hpp"
#include "stepform/mix_chunks.hpp"

namespace stepform {
namespace {

using std::int64_t;

template <class Body>
void for_each_output(Chunks& chunks, const Body& body) {
  body(chunks.actions);
  if (chunks.state) body(*chunks.state);
  body(chunks.is_pad);
  if (chunks.state_is_pad) body(*chunks.state_is_pad);
}

int64_t row_bytes(const View& view) { return view.size() / view.shape[0] * size_of(view.dtype); }

/// Rows `first` to `first + count` of a dense view.
template <class AnyView>
AnyView rows_of(AnyView view, int64_t first, int64_t count) {
  const int64_t stride = dense_strides(view.shape)[0] * size_of(view.dtype);
  view.data = static_cast<const std::byte*>(view.data) + first * stride;
  view.shape[0] = count;
  return view;
}

/// Calls `body(chunker, first, count)` for each source's part of the frames from `begin` to `end`.
template <class Body>
void for_each_part(std::span<const MixedSource> sources, int64_t begin, int64_t end,
                   const Body& body) {
  int64_t source_begin = 0;
  for (const auto& [chunker, count] : sources) {
    const int64_t first = std::max(begin, source_begin);
    source_begin += count;
    if (const int64_t stop = std::min(end, source_begin); first < stop) {
      body(*chunker, first, stop - first);
    }
  }
}

/// A GPU's kernels store neighbouring chunks together, so the rows go to their places afterwards.
void mix_on_gpu(std::span<const MixedSource> sources, const ConstView& frames,
                const ConstView& rows, const Chunks& out, const Context& context) {
  const int64_t batch = frames.size();
  std::vector<runtime::Handle> scratch;
  std::vector<kernels::ScatterRowsArgs> moves;
  Chunks staged = out;
  for_each_output(staged, [&](View& view) {
    scratch.push_back(runtime::allocate_scratch(batch * row_bytes(view), context));
    moves.push_back({.from = static_cast<const std::byte*>(scratch.back().get()),
                     .to = static_cast<std::byte*>(view.mutable_data()),
                     .rows = static_cast<const int64_t*>(rows.data),
                     .count = batch,
                     .row_bytes = row_bytes(view)});
    view.data = scratch.back().get();
  });
  for_each_part(sources, 0, batch, [&](const Chunker& chunker, int64_t first, int64_t count) {
    Chunks part = staged;
    for_each_output(part, [&](View& view) { view = rows_of(view, first, count); });
    chunker(rows_of(frames, first, count), part, context);
  });
  for (const kernels::ScatterRowsArgs& move : moves) kernels::cuda::scatter_rows(move, context);
}

void check_sources(std::span<const MixedSource> sources, int64_t batch, const Chunks& out,
                   const Context& context) {
  int64_t left = batch;
  for (const auto& [chunker, count] : sources) {
    if (chunker == nullptr) host::fail("a source has no chunker");
    if (count < 0 || count > left) {
      host::fail("the sources' counts must add up to the ", batch, " frames, and not be negative");
    }
    left -= count;
    const ChunkShapes shapes = chunker->shapes(batch);
    const DType dtype = chunker->options().dtype;
    host::check_dense("the actions output", out.actions, dtype, shapes.actions, context);
    host::check_dense("the padding output", out.is_pad, DType::kBool, shapes.is_pad, context);
    if (out.state) {
      if (!shapes.state) host::fail("there is a state output, but a source has no state");
      host::check_dense("the state output", *out.state, dtype, *shapes.state, context);
    }
    if (out.state_is_pad) {
      if (!shapes.state_is_pad) host::fail("the state's padding output needs state_steps");
      host::check_dense("the state's padding output", *out.state_is_pad, DType::kBool,
                        *shapes.state_is_pad, context);
    }
  }
  if (left != 0) host::fail("the sources' counts must add up to the ", batch, " frames");
}

void check_each_row_once(std::span<const int64_t> rows) {
  std::vector<char> is_taken(rows.size());
  for (const int64_t row : rows) {
    if (row < 0 || row >= std::ssize(rows) || is_taken[row] != 0) {
      host::fail("rows must name each of the ", rows.size(), " rows once, but has ", row,
                 row < 0 || row >= std::ssize(rows) ? "" : " twice");
    }
    is_taken[row] = 1;
  }
}

}  // namespace

void mix_chunks(const std::vector<MixedSource>& sources, const ConstView& frames,
                const ConstView& rows, const Chunks& out, const Context& context) {
  const int64_t batch = frames.size();
  host::check_dense("frames", frames, DType::kInt64, {batch}, context);
  host::check_dense("rows", rows, DType::kInt64, {batch}, context);
  if (out.rows) host::fail("the rows are an argument here, and not a part of the outputs");
  check_sources(sources, batch, out, context);
  if (batch == 0) return;
  Chunks outputs = out;
  int64_t bytes = 0;
  for_each_output(outputs, [&](const View& view) {
    host::check_apart("an output", view, "frames", frames);
    host::check_apart("an output", view, "rows", rows);
    bytes += row_bytes(view);
  });
  if (context.device.is_cuda()) return mix_on_gpu(sources, frames, rows, out, context);

  check_each_row_once({static_cast<const int64_t*>(rows.data), static_cast<std::size_t>(batch)});
  runtime::parallel_ranges(batch, batch * bytes, context, [&](int64_t begin, int64_t end) {
    for_each_part(sources, begin, end, [&](const Chunker& chunker, int64_t first, int64_t count) {
      Chunks part = out;
      part.rows = rows_of(rows, first, count);
      chunker(rows_of(frames, first, count), part, {.device = {}, .threads = 1});
    });
  });
}

}  // namespace stepform
