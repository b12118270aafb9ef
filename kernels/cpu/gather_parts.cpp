// Each lane of a vector is a chunk, and a tile is a few steps of them. So no horizon leaves lanes
// idle, the chunks' states are decoded together, and they share each load of the table.

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/find_episodes.hpp"
#include "kernels/cpu/gather_parts.hpp"
#include "kernels/cpu/part_tile.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {
namespace {

constexpr int64_t kTileSteps = kTileRows / kLanes;

/// The chunks that are cut side by side. The last one fills any lanes that are left over.
struct ChunkLanes {
  std::array<int64_t, kLanes> frames;
  std::array<Episode, kLanes> episodes;

  ChunkLanes(const GatherChunksArgs& args, int64_t first, int64_t end) {
    for (int lane = 0; lane < kLanes; ++lane)
      frames[lane] = args.frames[std::min(first + lane, end - 1)];
    const auto found = find_episodes(args.offsets, args.episode_count, frames);
    for (int lane = 0; lane < kLanes; ++lane) {
      const Episode episode = args.episode(found[lane]);
      episodes[lane] = episode.contains(frames[lane]) ? episode : Episode{0, 1};
    }
  }
};

/// Where each row of `steps` steps starts.
void find_rows(const GatherChunksArgs& args, const ChunkLanes& chunks, int64_t first_step,
               int64_t steps, int64_t* offsets) {
  const ChunkRows window = args.rows;
  const int64_t row_stride = args.actions.row_stride;
  const int64_t pitch = window.stride * row_stride;
  std::array<int64_t, kLanes> firsts;
  for (int lane = 0; lane < kLanes; ++lane)
    firsts[lane] = chunks.frames[lane] + window.offset(first_step);
  std::array<int64_t, kLanes> starts;
  for (int lane = 0; lane < kLanes; ++lane) starts[lane] = firsts[lane] * row_stride;
  for (int64_t step = 0; step < steps; ++step) {
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane)
      offsets[step * kLanes + lane] = starts[lane] + step * pitch;
  }
  // That is right for most chunks, whose rows are one stride apart.
  for (int lane = 0; lane < kLanes; ++lane) {
    const Episode episode = chunks.episodes[lane];
    if (window.hold.divisor() == 1 && episode.begin <= firsts[lane] &&
        firsts[lane] + (steps - 1) * window.stride < episode.end)
      continue;
    for (int64_t step = 0; step < steps; ++step) {
      offsets[step * kLanes + lane] =
          window.held(episode, firsts[lane] + step * window.stride) * row_stride;
    }
  }
}

/// Chunks start anywhere, so the hardware cannot see the next ones coming. GCC drops a call to a
/// function that only prefetches, so this one must be inlined.
[[gnu::always_inline]] inline void prefetch_rows(const Matrix& matrix,
                                                 std::span<const int64_t> frames, int64_t first,
                                                 int64_t rows, int64_t stride) {
  if (matrix.data == nullptr || matrix.row_stride != matrix.width) return;
  const int64_t row_bytes = matrix.width * size_of(matrix.dtype);
  // Rows with less than a cache line between them are requested as one.
  const bool are_close = (stride - 1) * row_bytes < kCacheLine;
  const int64_t bytes = (are_close ? (rows - 1) * stride + 1 : 1) * row_bytes;
  for (const int64_t frame : frames) {
    for (int64_t row = 0; row < (are_close ? 1 : rows); ++row)
      prefetch(matrix.data, (frame + first + row * stride) * row_bytes, bytes);
  }
}

template <class T>
void gather_range(const GatherChunksArgs& args, int64_t begin, int64_t end) {
  const int64_t horizon = args.rows.horizon;
  const int64_t width = args.out_action_width;
  const auto memory = std::make_unique_for_overwrite<T[]>(PartTile<T>::size_for(args.parts));
  PartTile<T> tile(args.parts, PartTile<T>::Direction::kToModel, memory.get());
  std::array<int64_t, kTileRows> offsets;
  // Lanes are stored a fixed distance apart, so chunks that go to given rows are staged first.
  const int64_t chunk_bytes = horizon * width * size_of(args.out_dtype);
  std::vector<char> staged(args.out_rows == nullptr ? 0
                                                    : std::min(kLanes, end - begin) * chunk_bytes);
  ChunkLanes next(args, begin, end);
  for (int64_t first = begin; first < end; first += kLanes) {
    const ChunkLanes chunks = std::exchange(next, ChunkLanes(args, first + kLanes, end));
    prefetch_rows(args.state, next.frames, 0, 1, 1);
    for (int lane = 0; lane < kLanes; ++lane)
      offsets[lane] = args.state.offset(chunks.frames[lane], 0);
    char* first_chunk =
        staged.empty() ? static_cast<char*>(args.out_actions) + first * chunk_bytes : staged.data();
    const int64_t count = std::min(kLanes, end - first);
    tile.load_state(args.state, std::span(offsets).first(kLanes));

    for (int64_t step = 0; step < horizon; step += kTileSteps) {
      const int64_t steps = std::min(kTileSteps, horizon - step);
      // A few chunks before each stage, since a core can have only so many requests open.
      const auto request = [&](int lane, int lanes) __attribute__((always_inline)) {
        prefetch_rows(args.actions, std::span(next.frames).subspan(lane, lanes),
                      args.rows.offset(step), steps, args.rows.stride);
      };
      request(0, 2);
      vectorized([&] { find_rows(args, chunks, step, steps, offsets.data()); });
      tile.load_rows(args.actions, std::span(offsets).first(steps * kLanes));
      request(2, 3);
      const T* values = tile.transform();
      request(5, 3);
      char* out = first_chunk + step * width * size_of(args.out_dtype);
      store_rows(values, args.parts.model_width,
                 {.data = out,
                  .dtype = args.out_dtype,
                  .width = width,
                  .vectors = steps,
                  .lanes = count,
                  .lane_stride = horizon * width,
                  .vector_stride = width,
                  .room = (horizon - step - steps + 1) * width,
                  .table = args.action_table,
                  .first_step = step});
    }
    for (int64_t lane = 0; lane < count && !staged.empty(); ++lane) {
      std::memcpy(static_cast<char*>(args.out_actions) + args.out_row(first + lane) * chunk_bytes,
                  first_chunk + lane * chunk_bytes, chunk_bytes);
    }
  }
}

}  // namespace

void gather_parts(const GatherChunksArgs& args, int64_t begin, int64_t end) {
  (args.actions.dtype == DType::kFloat64 ? gather_range<double> : gather_range<float>)(args, begin,
                                                                                       end);
}

}  // namespace stepform::kernels::cpu
