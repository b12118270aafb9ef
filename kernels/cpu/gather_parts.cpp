// Each lane of a vector is a chunk, and a tile is a few steps of them. So no horizon leaves lanes
// idle, the chunks' states are decoded together, and they share each load of the table.

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cpu/cache.hpp"
#include "kernels/cpu/find_episodes.hpp"
#include "kernels/cpu/gather_parts.hpp"
#include "kernels/cpu/part_tile.hpp"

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

/// Where each row of a tile starts.
void find_rows(const GatherChunksArgs& args, const ChunkLanes& chunks, int64_t first_step,
               std::array<int64_t, kTileRows>& offsets) {
  const ChunkRows window = args.rows;
  const int64_t stride = args.actions.row_stride;
  for (int lane = 0; lane < kLanes; ++lane) {
    const Episode episode = chunks.episodes[lane];
    const int64_t frame = chunks.frames[lane];
    const int64_t first = window.row(episode, frame, first_step);
    const bool in_order =
        window.hold.divisor() == 1 &&
        window.row(episode, frame, first_step + kTileSteps - 1) == first + kTileSteps - 1;
    if (in_order) {
      for (int64_t step = 0; step < kTileSteps; ++step)
        offsets[step * kLanes + lane] = (first + step) * stride;
    } else {
      for (int64_t step = 0; step < kTileSteps; ++step) {
        offsets[step * kLanes + lane] = window.row(episode, frame, first_step + step) * stride;
      }
    }
  }
}

/// Chunks start anywhere, so the hardware cannot see the next ones coming.
void prefetch_rows(const Matrix& matrix, const ChunkLanes& chunks, int64_t first, int64_t rows) {
  if (matrix.data == nullptr || matrix.row_stride != matrix.width) return;
  const int64_t row_bytes = matrix.width * size_of(matrix.dtype);
  for (const int64_t frame : chunks.frames)
    prefetch(matrix.data, (frame + first) * row_bytes, rows * row_bytes);
}

template <class T>
void gather_range(const GatherChunksArgs& args, int64_t begin, int64_t end) {
  const int64_t horizon = args.rows.horizon;
  const int64_t width = args.out_action_width;
  PartTile<T> tile(args.parts, PartTile<T>::Direction::kToModel);
  std::array<int64_t, kTileRows> offsets;
  ChunkLanes next(args, begin, end);
  for (int64_t first = begin; first < end; first += kLanes) {
    const ChunkLanes chunks = std::exchange(next, ChunkLanes(args, first + kLanes, end));
    prefetch_rows(args.state, next, 0, 1);
    for (int lane = 0; lane < kLanes; ++lane)
      offsets[lane] = args.state.offset(chunks.frames[lane], 0);
    tile.load_state(args.state, std::span(offsets).first(kLanes));

    for (int64_t step = 0; step < horizon; step += kTileSteps) {
      const int64_t steps = std::min(kTileSteps, horizon - step);
      prefetch_rows(args.actions, next, args.rows.first_step + step, steps);
      find_rows(args, chunks, step, offsets);
      char* out = static_cast<char*>(args.out_actions) +
                  (first * horizon + step) * width * size_of(args.out_dtype);
      store_rows(tile.transform(args.actions, std::span(offsets).first(steps * kLanes)),
                 args.parts.model_width,
                 {.data = out,
                  .dtype = args.out_dtype,
                  .width = width,
                  .vectors = steps,
                  .lanes = std::min(kLanes, end - first),
                  .lane_stride = horizon * width,
                  .vector_stride = width,
                  .room = (horizon - step - steps + 1) * width,
                  .table = args.action_table,
                  .first_step = step});
    }
  }
}

}  // namespace

void gather_parts(const GatherChunksArgs& args, int64_t begin, int64_t end) {
  (args.actions.dtype == DType::kFloat64 ? gather_range<double> : gather_range<float>)(args, begin,
                                                                                       end);
}

}  // namespace stepform::kernels::cpu
