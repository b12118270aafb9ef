#include <algorithm>
#include <array>
#include <span>

#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/find_episodes.hpp"
#include "kernels/cpu/gather_parts.hpp"
#include "kernels/cpu/gather_vectors.hpp"
#include "kernels/cpu/model_rows.hpp"
#include "kernels/cpu/part_columns.hpp"
#include "kernels/cpu/runs.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "kernels/gather_chunks.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

[[gnu::always_inline]] inline void prefetch_row(const Matrix& matrix, int64_t element_size,
                                                int64_t row) {
  if (matrix.column_stride != 1) return;
  prefetch(matrix.data, matrix.offset(row, 0) * element_size, matrix.width * element_size);
}

template <class T, class Out, bool kFloat32>
void gather_actions(const GatherChunksArgs& args, Episode episode, int64_t frame,
                    int64_t next_frame, Out* out) {
  // Local copies, which no store to `out` can alias.
  const Matrix actions = args.actions;
  const ChunkRows rows = args.rows;
  const Table table = args.action_table;
  const int64_t out_width = args.out_action_width;
  const int64_t width = args.relative.width;
  const int64_t element_size = kFloat32 ? 4 : size_of(actions.dtype);
  std::array<T, kRunLength> base;
  std::array<T, kRunLength> converted;
  for (int64_t first = 0; first < width; first += kRunLength) {
    const int64_t count = std::min(kRunLength, width - first);
    const int64_t padding = first + count == width ? out_width - width : 0;
    for (int64_t i = 0; i < count; ++i) {
      base[i] = args.base<T, kFloat32>(args.relative.source(first + i), frame);
    }

    for (int64_t step = 0; step < rows.horizon; ++step) {
      // Chunks start anywhere, so the hardware cannot see the next one coming. Asking for one of
      // its rows per step hides the latency without flooding the miss queue.
      prefetch_row(actions, element_size, next_frame + rows.offset(step));
      const int64_t offset = actions.offset(rows.row(episode, frame, step), first);
      const T* row = converted.data();
      if (kFloat32 && actions.column_stride == 1) {
        row = static_cast<const T*>(actions.data) + offset;
      } else {
        load_run(actions.data, actions.dtype, offset, actions.column_stride, count,
                 converted.data());
      }
      Out* y = out + step * out_width + first;
      apply_run(
          table, step * table.step_stride + first, count,
          [&, row](int64_t i) { return Relative::forward(row[i], base[i], actions.dtype); }, y);
      cover(padding, [=](int64_t i) { y[count + i] = Out{}; });
    }
  }
}

void find_episodes(const GatherChunksArgs& args, ChunkGroup& group) {
  std::array<int64_t, kTogether> frames;
  for (int c = 0; c < kTogether; ++c) frames[c] = group[c].frame;
  const auto found = cpu::find_episodes(args.offsets, args.episode_count, frames);
  for (int c = 0; c < kTogether; ++c) group[c].episode = args.episode(found[c]);
}

template <class T, class Out, bool kFloat32>
void write_state(const GatherChunksArgs& args, int64_t frame, Out* out) {
  const Matrix& state = args.state;
  int column = 0;
  if (kFloat32 && state.column_stride == 1 && args.out_state_width > 0 &&
      args.state_slots.empty()) {
    const T* row = static_cast<const T*>(state.data) + state.offset(frame, 0);
    apply_run(args.state_table, 0, state.width, [row](int64_t i) { return row[i]; }, out);
    column = static_cast<int>(state.width);
  }
  for (; column < args.out_state_width; ++column) {
    out[column] = convert<Out>(args.state_value<T, kFloat32>(frame, column));
  }
}

/// The states in row `chunk` of the output, and their padding flags. Those with parts have
/// been written.
template <class T, class Out, bool kFloat32>
void write_states(const GatherChunksArgs& args, int64_t chunk, History history) {
  const StateSteps& steps = args.state_steps;
  const int count = steps.count;
  for (int step = 0; step < count; ++step) {
    const int64_t place = chunk * count + step;
    Out* out = static_cast<Out*>(args.out_state) + place * args.out_state_width;
    if (!history.exists()) {
      std::fill_n(out, args.out_state_width, convert<Out>(NAN));
    } else if (args.state_parts.empty()) {
      write_state<T, Out, kFloat32>(args, history.row(steps.offsets[step]), out);
    }
    if (args.out_state_is_pad == nullptr) continue;
    args.out_state_is_pad[place] = static_cast<uint8_t>(history.is_pad(steps.offsets[step]));
  }
}

void write_padding(const ChunkRows& rows, Episode episode, int64_t frame, uint8_t* is_pad) {
  if (!rows.is_pad(episode, frame, 0) && !rows.is_pad(episode, frame, rows.horizon - 1)) {
    std::fill_n(is_pad, rows.horizon, 0);
    return;
  }
  uint8_t* begin = is_pad + rows.steps_before(episode.begin - frame);
  uint8_t* end = is_pad + rows.steps_before(episode.end - frame);
  std::fill(is_pad, begin, 1);
  std::fill(begin, end, 0);
  std::fill(end, is_pad + rows.horizon, 1);
}

/// With parts, the actions have been written, and this adds the rest.
template <class T, class Out, bool kFloat32>
void gather_range(const GatherChunksArgs& args, int64_t begin, int64_t end) {
  const int64_t chunk_size = args.rows.horizon * args.out_action_width;
  const GatherVectors vector_kernel = args.parts.empty() ? vector_kernel_for(args) : nullptr;
  std::span past(args.state_steps.offsets, args.state_steps.count);
  if (past.back() == 0) past = past.first(past.size() - 1);
  const auto is_found = [](const Chunk& chunk) { return chunk.episode.contains(chunk.frame); };
  for (int64_t first = begin; first < end; first += kTogether) {
    ChunkGroup group;
    for (int c = 0; c < kTogether; ++c) {
      const int64_t chunk = std::min(first + c, end - 1);
      group[c] = {{},
                  args.frames[chunk],
                  args.frames[std::min(chunk + kTogether, end - 1)],
                  static_cast<Out*>(args.out_actions) + args.out_row(chunk) * chunk_size};
      if (args.state.data == nullptr) continue;
      prefetch_row(args.state, size_of(args.state.dtype), group[c].next_frame);
      for (const int step : past) {
        prefetch_row(args.state, size_of(args.state.dtype), group[c].next_frame + step);
      }
    }
    find_episodes(args, group);
    const bool by_vectors =
        vector_kernel != nullptr && end - first > 1 && std::ranges::all_of(group, is_found);
    if (by_vectors) vector_kernel(args, group);

    for (int64_t chunk = first; chunk < std::min(first + kTogether, end); ++chunk) {
      const Chunk& own = group[chunk - first];
      const int64_t row = args.out_row(chunk);
      write_states<T, Out, kFloat32>(args, row, History::of(own.episode, own.frame));
      uint8_t* is_pad = args.out_is_pad + row * args.rows.horizon;
      if (!is_found(own)) {
        std::fill_n(static_cast<Out*>(own.out), chunk_size, convert<Out>(NAN));
        std::fill_n(is_pad, args.rows.horizon, 1);
        continue;
      }
      if (!by_vectors && args.parts.empty()) {
        gather_actions<T, Out, kFloat32>(args, own.episode, own.frame,
                                         args.frames[std::min(chunk + 1, end - 1)],
                                         static_cast<Out*>(own.out));
      }
      if (!args.slots.empty())
        move_to_slots(args.slots, own.out, args.out_dtype, args.rows.horizon,
                      args.out_action_width);
      write_padding(args.rows, own.episode, own.frame, is_pad);
    }
  }
}

}  // namespace

void gather_chunks(const GatherChunksArgs& args, const Context& context) {
  const int64_t bytes =
      args.batch * args.rows.horizon *
      (args.out_action_width * size_of(args.out_dtype) + args.parts.poses * kBytesPerRotation);
  with_gather_types(
      args, [&]<class T, class Out, bool kFloat32>(T, Out, std::bool_constant<kFloat32>) {
        runtime::parallel_ranges(args.batch, bytes, context, [&](int64_t begin, int64_t end) {
          if (!args.parts.empty()) gather_parts(args, begin, end);
          if (!args.state_parts.empty()) gather_state_parts(args, begin, end);
          vectorized([&] { gather_range<T, Out, kFloat32>(args, begin, end); });
        });
      });
}

}  // namespace stepform::kernels::cpu
