#include <algorithm>
#include <array>

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/runs.hpp"
#include "kernels/gather_chunks.hpp"

namespace stepform::kernels::cpu {
namespace {

constexpr int64_t kCacheLine = 64;

/// Requests row `row` of a matrix from memory, if there is such a row.
[[gnu::always_inline]] inline void prefetch_row(const Matrix& matrix, int64_t element_size,
                                                int64_t row, int64_t rows) {
  if (row < 0 || row >= rows || matrix.column_stride != 1) return;
  const char* first = static_cast<const char*>(matrix.data) + matrix.offset(row, 0) * element_size;
  for (int64_t at = 0; at < matrix.width * element_size; at += kCacheLine) {
    __builtin_prefetch(first + at);
  }
}

template <class T, class Out, bool kFloat32>
void gather_actions(const GatherChunksArgs& shared_args, Episode episode, int64_t frame,
                    int64_t next_frame, Out* out) {
  const GatherChunksArgs args = shared_args;  // A local copy, which no store to `out` can alias.
  const Matrix& actions = args.actions;
  const int64_t element_size = kFloat32 ? 4 : size_of(actions.dtype);
  std::array<T, kRunLength> base;
  std::array<T, kRunLength> converted;
  for (int64_t first = 0; first < actions.width; first += kRunLength) {
    const int64_t count = std::min(kRunLength, actions.width - first);
    const int64_t padding =
        first + count == actions.width ? args.out_action_width - actions.width : 0;
    for (int64_t i = 0; i < count; ++i) base[i] = args.delta_base<T, kFloat32>(frame, first + i);

    for (int64_t step = 0; step < args.rows.horizon; ++step) {
      // Chunks start anywhere, so the hardware cannot see the next one coming. Asking for one of
      // its rows per step hides the latency without flooding the miss queue.
      prefetch_row(actions, element_size, next_frame + args.rows.first_step + step,
                   args.frame_count);
      const int64_t offset = actions.offset(args.rows.row(episode, frame, step), first);
      const T* row = converted.data();
      if (kFloat32 && actions.column_stride == 1) {
        row = static_cast<const T*>(actions.data) + offset;
      } else {
        load_run(actions.data, actions.dtype, offset, actions.column_stride, count,
                 converted.data());
      }
      Out* y = out + step * args.out_action_width + first;
      apply_run(
          args.action_table, step * args.action_table.step_stride + first, count,
          [&, row](int64_t i) { return args.subtract(row[i], base[i]); }, y);
      cover(padding, [=](int64_t i) { y[count + i] = Out{}; });
    }
  }
}

template <class T, class Out, bool kFloat32>
void gather_range(const GatherChunksArgs& args, int64_t begin, int64_t end) {
  const ChunkRows rows = args.rows;
  const int64_t chunk_size = rows.horizon * args.out_action_width;
  for (int64_t chunk = begin; chunk < end; ++chunk) {
    const int64_t frame = args.frames[chunk];
    const int64_t next_frame = args.frames[std::min(chunk + 1, end - 1)];
    const Episode episode = args.episode(find_episode(args.offsets, args.episode_count, frame));
    Out* actions = static_cast<Out*>(args.out_actions) + chunk * chunk_size;
    Out* state = static_cast<Out*>(args.out_state) + chunk * args.out_state_width;
    uint8_t* is_pad = args.out_is_pad + chunk * rows.horizon;
    if (!episode.contains(frame)) {
      std::fill_n(actions, chunk_size, convert<Out>(NAN));
      std::fill_n(state, args.out_state_width, convert<Out>(NAN));
      std::fill_n(is_pad, rows.horizon, 1);
      continue;
    }
    if (args.state.data != nullptr) {
      prefetch_row(args.state, size_of(args.state.dtype), next_frame, args.frame_count);
    }
    gather_actions<T, Out, kFloat32>(args, episode, frame, next_frame, actions);
    for (int64_t column = 0; column < args.out_state_width; ++column) {
      state[column] = convert<Out>(args.state_value<T, kFloat32>(frame, column));
    }
    for (int64_t step = 0; step < rows.horizon; ++step) {
      is_pad[step] = static_cast<uint8_t>(rows.is_pad(episode, frame, step));
    }
  }
}

}  // namespace

void gather_chunks(const GatherChunksArgs& args, const Context& context) {
  const int64_t bytes =
      args.batch * args.rows.horizon * args.out_action_width * size_of(args.out_dtype);
  with_gather_types(args,
                    [&]<class T, class Out, bool kFloat32>(T, Out, std::bool_constant<kFloat32>) {
                      parallel_ranges(args.batch, bytes, context, [&](int64_t begin, int64_t end) {
                        vectorized([&] { gather_range<T, Out, kFloat32>(args, begin, end); });
                      });
                    });
}

}  // namespace stepform::kernels::cpu
