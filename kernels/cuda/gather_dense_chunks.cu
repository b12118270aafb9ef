// The usual case of `gather_chunks`: float32 rows, without hold-last.
//
// A thread has a place in the chunk, one dimension at `kDenseSteps` steps, and keeps the cells of
// that place in registers while it goes through many chunks. The threads that cover a chunk are a
// team, in which neighbours read neighbouring values, whatever the width. In a round each team
// takes `kDenseChunks` chunks, with all their loads in flight at once. The results meet in shared
// memory and leave it in 16-byte stores. Padding columns are the zeros that nobody overwrote.

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/gather_chunks.cuh"
#include "kernels/cuda/pack.cuh"

namespace stepform::kernels::cuda {
namespace {

constexpr int64_t kNoFrame = -1;

/// Where a chunk reads. One whose frame is in no episode reads row 0, and is overwritten later.
struct alignas(kPackBytes) ChunkSource {
  /// The address of step 0's row, if the episode reached that far. It may lie outside the actions.
  std::uintptr_t origin;
  /// The episode's first and last row, counted from that one, as far as any step can reach.
  int first_row;
  int last_row;
  const float* state_row;
  int64_t frame;  ///< Or `kNoFrame`.

  __device__ __forceinline__ bool is_pad(int row) const {
    return row < first_row || row > last_row;
  }

  __device__ __forceinline__ History history(const ChunkRows& rows) const {
    const auto first_step = static_cast<int>(rows.first_step);
    return {frame, first_row + first_step, last_row + first_step};
  }

  __device__ __forceinline__ float action(int row, int64_t column, int row_bytes) const {
    const std::uintptr_t top = origin + column * sizeof(float);
    const int64_t down = int64_t{clamp(row, first_row, last_row)} * row_bytes;
    return __ldg(reinterpret_cast<const float*>(top + down));  // NOLINT(performance-no-int-to-ptr)
  }
};

static_assert(kDenseBufferBytes + 2 * kPackBytes + kDenseMostChunks * sizeof(ChunkSource) <=
              kDenseSharedBytes);
static_assert(kDenseMostChunks * kMaxStateSteps * kMaxWidth <= StateWriter::kMostValues);
static_assert(kDenseBlocks >= kBlocksToFill, "a block's first round must be full before a second");

/// How the work is divided. A chunk that is too large for a block is cut into tiles of whole steps.
struct Division {
  Divider<int> tiles;  ///< Per chunk.
  int tile_steps;
  int step_gap;   ///< Between one of a thread's steps and the next.
  int gap_bytes;  ///< The same in the buffer, where bytes spare each address a shift.
  Divider<int> team_size;
  int teams;
  int block_chunks;
  /// Elements from one tile to the next in the buffer, where each is aligned as in the output.
  int pitch;
  int buffer_packs;
  Divider<int> width;
  Divider<int> horizon;
  StateWriter states;

  int threads() const { return ceil_div(teams * team_size.divisor(), kWarpSize) * kWarpSize; }
};

/// The most steps of a chunk that a block has threads and room for. It may be 0.
template <class Out>
int64_t most_tile_steps(const GatherChunksArgs& args) {
  constexpr int64_t kRoom = kDenseBufferBytes / sizeof(Out) / kDenseChunks - Pack<Out>::kSize;
  return lesser(kDenseThreads / args.relative.width * kDenseSteps, kRoom / args.out_action_width);
}

template <class Out>
Division divide_work(const GatherChunksArgs& args) {
  constexpr int kSize = Pack<Out>::kSize;
  const auto horizon = static_cast<int>(args.rows.horizon);
  const auto width = static_cast<int>(args.relative.width);
  const auto out_width = static_cast<int>(args.out_action_width);
  const int tiles = ceil_div(horizon, static_cast<int>(most_tile_steps<Out>(args)));
  const int tile_steps = ceil_div(horizon, tiles);
  const int step_gap = ceil_div(tile_steps, kDenseSteps);
  const int pitch = tile_steps * out_width + (horizon - tile_steps) * out_width % kSize;
  const int most_teams =
      lesser(lesser(kDenseThreads / (step_gap * width), kDenseMostChunks / kDenseChunks),
             kDenseBufferBytes / int{sizeof(Out)} / (kDenseChunks * pitch));

  // A growing batch first gets more blocks, then fuller rounds, and then more rounds.
  const int64_t work = args.batch * tiles;
  const auto round_chunks =
      static_cast<int>(clamp<int64_t>(work / kBlocksToFill, 1, int64_t{most_teams} * kDenseChunks));
  const auto rounds =
      static_cast<int>(clamp<int64_t>(work / round_chunks / kDenseBlocks, 1,
                                      lesser(+kDenseRounds, kDenseMostChunks / round_chunks)));
  return {Divider<int>(tiles),
          tile_steps,
          step_gap,
          step_gap * out_width * int{sizeof(Out)},
          Divider<int>(step_gap * width),
          ceil_div(round_chunks, kDenseChunks),
          round_chunks * rounds,
          pitch,
          ceil_div(round_chunks * pitch, kSize) + 1,
          Divider<int>(width),
          Divider<int>(horizon),
          StateWriter(args)};
}

/// A block's part of the work: `steps` steps from `first_step` on, of `chunks` chunks.
struct Share {
  int64_t first_chunk;
  int chunks;
  int first_step;
  int steps;

  __device__ __forceinline__ Share(const GatherChunksArgs& args, const Division& division) {
    const auto place = division.tiles.divide(static_cast<int>(block_in_grid()));
    first_chunk = int64_t{place.quotient} * division.block_chunks;
    chunks = static_cast<int>(lesser<int64_t>(division.block_chunks, args.batch - first_chunk));
    first_step = place.remainder * division.tile_steps;
    steps = lesser(division.tile_steps, division.horizon.divisor() - first_step);
  }

  /// Where the first chunk's tile goes.
  template <class Out>
  __device__ __forceinline__ Out* out(const GatherChunksArgs& args) const {
    return static_cast<Out*>(args.out_actions) +
           (first_chunk * args.rows.horizon + first_step) * args.out_action_width;
  }
};

/// Fills `sources`, and returns whether this thread met a frame that is in no episode.
__device__ __forceinline__ bool find_sources(const GatherChunksArgs& args,
                                             const EpisodeSearch& search, const Share& share,
                                             ChunkSource* sources) {
  const int group = thread_in_block() >> search.lane_bits();
  const bool leads = group << search.lane_bits() == thread_in_block();
  const auto span = static_cast<int>(args.rows.span());
  // The last row that a step of the actions or of the state reads, counted from step 0's.
  const int reach =
      greater(span - 1, args.state_steps.latest - static_cast<int>(args.rows.first_step));
  const auto address_of = [&](int64_t row) {
    return reinterpret_cast<std::uintptr_t>(args.actions.data) +
           args.actions.offset(row, 0) * sizeof(float);
  };
  const auto* state = static_cast<const float*>(args.state.data);
  bool faulty = false;
#pragma unroll 1
  for (int first = 0; first < share.chunks; first += threads_in_block() >> search.lane_bits()) {
    const int chunk = first + group;
    const int64_t frame = args.frames[share.first_chunk + lesser(chunk, share.chunks - 1)];
    const Episode episode = search.find(args, frame);
    if (!leads || chunk >= share.chunks) continue;
    if (episode.contains(frame)) {
      const int64_t start = frame + args.rows.first_step;
      const auto first_row = static_cast<int>(greater(episode.begin - start, -2 * kMaxHorizon));
      const auto last_row = static_cast<int>(lesser<int64_t>(episode.end - 1 - start, reach));
      sources[chunk] = {address_of(start), first_row, last_row, state + args.state.offset(frame, 0),
                        frame};
    } else {
      sources[chunk] = {address_of(-span), span, span, state, kNoFrame};
      faulty = true;
      if (share.first_step == 0) record_fault(args, frame);
    }
  }
  return faulty;
}

/// What a thread keeps from chunk to chunk.
template <bool kClamp>
struct Place {
  int team;
  int slot;               ///< Of its first value, in a tile.
  int rows[kDenseSteps];  ///< Of its steps, counted from step 0's.
  Relative::Source source;
  Cell<float> cells[kDenseSteps];

  __device__ __forceinline__ Place(const GatherChunksArgs& args, const Division& division,
                                   const Share& share) {
    const auto member = division.team_size.divide(thread_in_block());
    const auto place = division.width.divide(member.remainder);
    team = member.quotient;
    const int dimension = place.remainder;
    slot =
        place.quotient * static_cast<int>(args.out_action_width) + args.slots.column_of(dimension);
    const auto step_of = [&](int i) {
      return share.first_step + place.quotient + i * division.step_gap;
    };
    source = args.relative.source(dimension);
    const Table& table = args.action_table;
#pragma unroll
    for (int i = 0; i < kDenseSteps; ++i) {
      rows[i] = step_of(i) * static_cast<int>(args.rows.stride);
      cells[i] = Cell<float>::identity();
    }
    if (table.data == nullptr) return;
#pragma unroll
    for (int i = 0; i < kDenseSteps; ++i) {
      const int step = lesser(step_of(i), division.horizon.divisor() - 1);
      cells[i] = table.cell<float, kClamp>(step * static_cast<int>(table.step_stride) + dimension);
    }
  }
};

template <class Out, bool kClamp>
__device__ __forceinline__ void write_actions(const GatherChunksArgs& args,
                                              const Division& division, const Share& share,
                                              const Place<kClamp>& place,
                                              const ChunkSource* sources, Out* buffer) {
  const auto out_width = static_cast<int>(args.out_action_width);
  const auto row_bytes = static_cast<int>(args.actions.row_stride * int{sizeof(float)});
  const int chunk_size = division.horizon.divisor() * out_width;
  const int round_chunks = division.teams * kDenseChunks;
  const int first_slot = place.team * kDenseChunks;
  const int own = first_slot * division.pitch + place.slot;
  const int end_row = (share.first_step + share.steps) * static_cast<int>(args.rows.stride);
  Out* out = share.out<Out>(args);

#pragma unroll 1
  for (int first = 0; first < share.chunks;
       first += round_chunks, out += int64_t{round_chunks} * chunk_size) {
    const int chunks = lesser(round_chunks, share.chunks - first);
    float actions[kDenseChunks][kDenseSteps];
    float bases[kDenseChunks];
#pragma unroll
    for (int c = 0; c < kDenseChunks; ++c) {
      if (first_slot + c >= chunks) break;
      const ChunkSource from = sources[first + first_slot + c];
#pragma unroll
      for (int i = 0; i < kDenseSteps; ++i) {
        actions[c][i] = from.action(place.rows[i], place.source.action_column, row_bytes);
      }
      bases[c] = place.source.template base<float>([&](int64_t state_column) {
        return __ldg(from.state_row + args.state.offset(0, state_column));
      });
    }
    __syncthreads();  // The last round has left the buffer.

    Out* staged = buffer + misalignment(out);
    Out* slot = staged + own;
#pragma unroll
    for (int c = 0; c < kDenseChunks; ++c, slot += division.pitch) {
      if (first_slot + c >= chunks) break;
      char* at = reinterpret_cast<char*>(slot);
#pragma unroll
      for (int i = 0; i < kDenseSteps; ++i, at += division.gap_bytes) {
        const float value = Relative::forward(actions[c][i], bases[c]);
        const Out result = convert<Out>(place.cells[i].template apply<kClamp>(value));
        if (place.rows[i] < end_row) *reinterpret_cast<Out*>(at) = result;
      }
    }
    __syncthreads();

    // Whole chunks follow each other in the output, and leave as one.
    const bool whole = division.tiles.divisor() == 1;
    const int size = (whole ? chunks : 1) * share.steps * out_width;
#pragma unroll 1
    for (int c = 0; c < (whole ? 1 : chunks); ++c) {
      store_tile<true>(staged + c * division.pitch, size, out + int64_t{c} * chunk_size,
                       threads_in_block());
    }
  }
}

/// The states and the padding flags of a block's chunks.
template <class Out>
__device__ __forceinline__ void write_frames(const GatherChunksArgs& args, const Division& division,
                                             const Share& share, const ChunkSource* sources) {
  uint8_t* is_pad = args.out_is_pad + share.first_chunk * args.rows.horizon;
  const int flags = share.chunks * division.horizon.divisor();
#pragma unroll 1
  for (int i = thread_in_block(); i < flags; i += threads_in_block()) {
    const auto [chunk, step] = division.horizon.divide(i);
    is_pad[i] =
        static_cast<uint8_t>(sources[chunk].is_pad(step * static_cast<int>(args.rows.stride)));
  }
  division.states.write<float, Out, true>(args, share.first_chunk, share.chunks, [&](int chunk) {
    return sources[chunk].history(args.rows);
  });
}

template <class Out>
__device__ __forceinline__ void overwrite_faulty(const GatherChunksArgs& args, const Share& share,
                                                 const ChunkSource* sources) {
  const int size = share.steps * static_cast<int>(args.out_action_width);
#pragma unroll 1
  for (int chunk = 0; chunk < share.chunks; ++chunk) {
    if (sources[chunk].frame != kNoFrame) continue;
    Out* out = share.out<Out>(args) + chunk * args.rows.horizon * args.out_action_width;
#pragma unroll 1
    for (int i = thread_in_block(); i < size; i += threads_in_block()) out[i] = convert<Out>(NAN);
  }
}

/// The bounds leave a thread 128 registers, so that 512 fit a multiprocessor.
template <class Out, bool kClamp>
__global__ void __launch_bounds__(kDenseThreads, 512 / kDenseThreads)
    gather_dense_kernel(const __grid_constant__ GatherChunksArgs args, const Division division,
                        const EpisodeSearch search) {
  uint4* buffer = dynamic_shared_memory();
  auto* sources = reinterpret_cast<ChunkSource*>(buffer + division.buffer_packs);
  const Share share(args, division);
  const Place<kClamp> place(args, division, share);
  if (args.out_action_width != args.relative.width) {
#pragma unroll 1
    for (int i = thread_in_block(); i < division.buffer_packs; i += threads_in_block())
      buffer[i] = {};
  }
  const bool faulty = __syncthreads_or(find_sources(args, search, share, sources)) != 0;

  write_actions(args, division, share, place, sources, reinterpret_cast<Out*>(buffer));
  if (share.first_step == 0) write_frames<Out>(args, division, share, sources);
  if (faulty) {
    __syncthreads();
    overwrite_faulty<Out>(args, share, sources);
  }
}

template <class Out>
bool launch_dense(const GatherChunksArgs& args, const Context& context) {
  if (most_tile_steps<Out>(args) == 0) return false;
  const Division division = divide_work<Out>(args);
  // The fewer chunks a block has, the more lanes search for each one's episode.
  int lane_bits = EpisodeSearch::kWarpBits;
  while (lane_bits > 1 && division.block_chunks << lane_bits > division.threads()) --lane_bits;
  const Block block(division.threads(), division.buffer_packs * kPackBytes +
                                            division.block_chunks * int{sizeof(ChunkSource)});
  launch(
      args.action_table.clamps ? gather_dense_kernel<Out, true> : gather_dense_kernel<Out, false>,
      ceil_div<int64_t>(args.batch, division.block_chunks) * division.tiles.divisor(), block,
      context, args, division, EpisodeSearch(args.episode_count, lane_bits));
  return true;
}

}  // namespace

bool gather_dense_chunks(const GatherChunksArgs& args, const Context& context) {
  constexpr int64_t kMostStride = INT32_MAX / sizeof(float);
  const Matrix& actions = args.actions;
  if (actions.dtype != DType::kFloat32 || actions.column_stride != 1 ||
      actions.row_stride < -kMostStride || actions.row_stride > kMostStride ||
      args.rows.hold.divisor() != 1 || args.action_table.plane_size > INT32_MAX) {
    return false;
  }
  bool launched = false;
  with_floating_type(args.out_dtype, [&](auto out) {
    if constexpr (!std::is_same_v<decltype(out), double>) {
      launched = launch_dense<decltype(out)>(args, context);
    }
  });
  return launched;
}

}  // namespace stepform::kernels::cuda
