// `gather_chunks` for rows that have poses or angles.
//
// A block takes some steps of some chunks, in three stages that meet in shared memory. It decodes
// each chunk's state, once. Then a thread takes a row, decodes it, and leaves the model's values.
// Last, a thread takes a cell of the table and applies it to that place in each chunk, so that
// neighbours write neighbouring values.

#include <type_traits>

#include "kernels/cuda/gather_chunks.cuh"
#include "kernels/cuda/staged_rows.cuh"

namespace stepform::kernels::cuda {
namespace {

struct FoundChunk {
  Episode episode;
  int64_t frame;

  __device__ __forceinline__ bool exists() const { return episode.contains(frame); }
};

/// How the work is divided. A chunk that is too large for a block is cut into tiles of whole steps.
struct Division {
  int chunks;          ///< Per block.
  Divider<int> tiles;  ///< Per chunk.
  Divider<int> steps;  ///< Per tile.
  Divider<int> cells;  ///< Per tile, padding included.
  int teams;           ///< Groups of threads that each cover those cells, for different chunks.
  Divider<int> width;
  StateWriter states;
  int shared_bytes;
};

Division divide_work(const GatherChunksArgs& args, int element_size) {
  const auto horizon = static_cast<int>(args.rows.horizon);
  const auto width = static_cast<int>(args.out_action_width);
  const int row_bytes = pitch_of(args.parts.model_width) * element_size;
  const int chunk_bytes = int{sizeof(FoundChunk)} + args.parts.poses * kPoseValues * element_size;
  const int tiles =
      ceil_div(horizon, clamp((kPartsSharedBytes - chunk_bytes) / row_bytes, 1, +kPartsRows));
  const int steps = ceil_div(horizon, tiles);
  const int tile_bytes = chunk_bytes + steps * row_bytes;
  const int most_chunks = clamp(kPartsSharedBytes / tile_bytes, 1,
                                lesser(kPartsRows / steps, StateWriter::most_chunks(args)));
  const auto chunks =
      static_cast<int>(clamp<int64_t>(args.batch * tiles / kBlocksToFill, 1, most_chunks));
  return {chunks,
          Divider<int>(tiles),
          Divider<int>(steps),
          Divider<int>(steps * width),
          greater(kPartsThreads / (steps * width), 1),
          Divider<int>(width),
          StateWriter(args),
          chunks * tile_bytes};
}

/// A block's part of the work, and its shared memory. `T` is the type of the rotations' arithmetic.
template <class T>
class BlockShare {
 public:
  __device__ __forceinline__ BlockShare(const GatherChunksArgs& args, const Division& division)
      : args_(args),
        division_(division),
        found_(reinterpret_cast<FoundChunk*>(dynamic_shared_memory())),
        bases_(reinterpret_cast<T*>(found_ + division.chunks)),
        staged_(bases_ + division.chunks * args.parts.poses * kPoseValues) {
    const auto place = division.tiles.divide(static_cast<int>(block_in_grid()));
    first_chunk_ = int64_t{place.quotient} * division.chunks;
    chunks_ = static_cast<int>(lesser<int64_t>(division.chunks, args.batch - first_chunk_));
    first_step_ = place.remainder * division.steps.divisor();
  }

  /// Returns whether this thread met a frame that is in no episode.
  __device__ __forceinline__ bool find_chunks(const EpisodeSearch& search) const {
    const int warp_group = thread_in_block() / kWarpSize * kWarpSize >> search.lane_bits();
    bool faulty = false;
    const int group = thread_in_block() >> search.lane_bits();
#pragma unroll 1
    for (int first = 0; first + warp_group < chunks_;
         first += kPartsThreads >> search.lane_bits()) {
      const int chunk = first + group;
      const int64_t frame = args_.frames[first_chunk_ + lesser(chunk, chunks_ - 1)];
      const FoundChunk found{search.find(args_, frame), frame};
      if (group << search.lane_bits() != thread_in_block() || chunk >= chunks_) continue;
      found_[chunk] = found;
      if (found.exists()) continue;
      faulty = true;
      if (first_step_ == 0) record_fault(args_, frame);
    }
    return faulty;
  }

  /// It needs no episode, so the block's last threads do it while the first are searching.
  __device__ __forceinline__ void decode_states() const {
#pragma unroll 1
    for (int chunk = kPartsThreads - 1 - thread_in_block(); chunk < chunks_;
         chunk += kPartsThreads) {
      const int64_t frame = args_.frames[first_chunk_ + chunk];
      if (frame < 0 || frame >= args_.frame_count) continue;
#pragma unroll 1
      for (const Part& part : args_.parts) {
        if (!part.is_pose() || !part.reads_state()) continue;
        read_pose<T>(part.state, args_.state, args_.state.offset(frame, 0))
            .store(base_of(part, chunk), 1);
      }
    }
  }

  __device__ __forceinline__ void stage_rows() const {
#pragma unroll 1
    for (int i = thread_in_block(); i < chunks_ * division_.steps.divisor(); i += kPartsThreads) {
      const auto place = division_.steps.divide(i);
      const int step = first_step_ + place.remainder;
      if (step >= args_.rows.horizon) continue;
      const FoundChunk chunk = found_[place.quotient];
      args_.out_is_pad[(first_chunk_ + place.quotient) * args_.rows.horizon + step] =
          static_cast<uint8_t>(!chunk.exists() ||
                               args_.rows.is_pad(chunk.episode, chunk.frame, step));
      if (!chunk.exists()) continue;
      stage_row(place.quotient, chunk.frame, args_.rows.row(chunk.episode, chunk.frame, step),
                staged_ + i * pitch_of(args_.parts.model_width));
    }
  }

  template <class Out>
  __device__ __forceinline__ void write(Out* actions) const {
    using Compute = std::conditional_t<std::is_same_v<Out, double>, double, T>;
    write_actions<Compute>(actions);
    if (first_step_ != 0) return;
    division_.states.template write<Compute, Out, false>(
        args_, first_chunk_, chunks_,
        [&](int chunk) { return History::of(found_[chunk].episode, found_[chunk].frame); });
  }

  template <class Out>
  __device__ __forceinline__ void overwrite_faulty(Out* actions) const {
    const int64_t begin = first_step_ * args_.out_action_width;
    const int64_t chunk_size = args_.rows.horizon * args_.out_action_width;
    const int64_t end = lesser(begin + division_.cells.divisor(), chunk_size);
#pragma unroll 1
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      if (found_[chunk].exists()) continue;
#pragma unroll 1
      for (int64_t i = begin + thread_in_block(); i < end; i += kPartsThreads) {
        actions[(first_chunk_ + chunk) * chunk_size + i] = convert<Out>(NAN);
      }
    }
  }

 private:
  __device__ __forceinline__ T* base_of(const Part& pose, int chunk) const {
    return bases_ + (chunk * args_.parts.poses + pose.pose) * kPoseValues;
  }

  __device__ __forceinline__ void stage_row(int chunk, int64_t frame, int64_t row, T* out) const {
#pragma unroll 1
    for (const Part& part : args_.parts) {
      if (!part.is_pose()) {
        const T base = part.reads_state() ? args_.state.at<T>(frame, part.state.column) : T{0};
        out[part.model.column] = part.forward(args_.actions.at<T>(row, part.stored.column), base);
        continue;
      }
      const DecodedPose<T> pose =
          read_pose<T>(part.stored, args_.actions, args_.actions.offset(row, 0));
      const Placement model = part.model;
      PoseValues<T>::of(model.form, relative_pose(part.frame, pose,
                                                  DecodedPose<T>::load(base_of(part, chunk), 1)))
          .write(model, [out](int column, T value) { out[column] = value; });
    }
  }

  template <class Compute, class Out>
  __device__ __forceinline__ void write_actions(Out* actions) const {
    const Table& table = args_.action_table;
    const int teams = division_.teams;
    const int64_t chunk_size = args_.rows.horizon * args_.out_action_width;
    const int pitch = pitch_of(args_.parts.model_width);
    const int tile_size = division_.steps.divisor() * pitch;
#pragma unroll 1
    for (int i = thread_in_block(); i < teams * division_.cells.divisor(); i += kPartsThreads) {
      const auto [team, place] = division_.cells.divide(i);
      const auto [row, column] = division_.width.divide(place);
      const int step = first_step_ + row;
      if (step >= args_.rows.horizon) continue;
      const bool is_padding = column >= args_.parts.model_width;
      Cell<Compute> cell = Cell<Compute>::identity();
      if (table.data != nullptr && !is_padding) {
        const int64_t index = step * table.step_stride + column;
        const Cell<Compute> given =
            table.clamps ? table.cell<Compute, true>(index) : table.cell<Compute, false>(index);
        cell = {given.centre, given.scale, given.offset, table.clamps ? given.lower : cell.lower,
                table.clamps ? given.upper : cell.upper};
      }
      const T* from = staged_ + team * tile_size + row * pitch + (is_padding ? 0 : column);
      Out* to =
          actions + (first_chunk_ + team) * chunk_size + step * args_.out_action_width + column;
#pragma unroll 1
      for (int chunk = team; chunk < chunks_;
           chunk += teams, from += teams * tile_size, to += teams * chunk_size) {
        *to = convert<Out>(is_padding ? Compute{0} : cell.template apply<true>(*from));
      }
    }
  }

  const GatherChunksArgs& args_;
  const Division& division_;
  FoundChunk* found_;
  T* bases_;
  T* staged_;
  int64_t first_chunk_;
  int chunks_;
  int first_step_;
};

template <class T>
__global__ void __launch_bounds__(kPartsThreads, kIsFloat<T> ? 4 : 2)
    gather_parts_kernel(const __grid_constant__ GatherChunksArgs args,
                        const __grid_constant__ Division division, const EpisodeSearch search) {
  const BlockShare<T> share(args, division);
  share.decode_states();
  const bool faulty = __syncthreads_or(share.find_chunks(search)) != 0;
  share.stage_rows();
  __syncthreads();
  with_output<T, true>(args.out_actions, args.out_dtype, [&](auto* actions) {
    share.write(actions);
    if (!faulty) return;
    __syncthreads();
    share.overwrite_faulty(actions);
  });
}

}  // namespace

void gather_parts(const GatherChunksArgs& args, const Context& context) {
  const bool is_double = args.actions.dtype == DType::kFloat64;
  const Division division = divide_work(args, is_double ? 8 : 4);
  // The fewer chunks a block has, the more lanes search for each one's episode.
  int lane_bits = EpisodeSearch::kWarpBits;
  while (lane_bits > 1 && division.chunks << lane_bits > kPartsThreads - kWarpSize) --lane_bits;
  launch(is_double ? gather_parts_kernel<double> : gather_parts_kernel<float>,
         ceil_div<int64_t>(args.batch, division.chunks) * division.tiles.divisor(),
         {kPartsThreads, division.shared_bytes}, context, args, division,
         EpisodeSearch(args.episode_count, lane_bits));
}

}  // namespace stepform::kernels::cuda
