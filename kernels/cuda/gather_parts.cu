// `gather_chunks` for rows that have poses or angles, in any dtype, strides and hold window.
//
// A block takes some steps of some chunks, in three stages that meet in shared memory.
//
// 1. It finds each chunk's episode, and decodes the poses of its state.
// 2. A thread takes a row. It notes where that is stored, and stages the parts that are made from
//    several columns: the poses.
// 3. A thread keeps one of the model's columns, for a group of `kPartsChunks` chunks, and goes down
//    the steps. A part of one column goes straight from the episodes to the output. As in the dense
//    kernel, neighbours read and write neighbouring values, a group's loads are in flight together,
//    and they share one cell of the table and one dispatch on the dtypes.

#include <type_traits>

#include "kernels/cuda/gather_chunks.cuh"
#include "kernels/cuda/staged_rows.cuh"

namespace stepform::kernels::cuda {
namespace {

/// The most steps of a block, summed over its groups.
constexpr int kMostSteps = kPartsRows / kPartsChunks;

struct FoundChunk {
  Episode episode;
  int64_t frame;
  /// The frame, or 0 if that is in no episode. Such a chunk reads row 0, and is overwritten later.
  int64_t state_row;

  __device__ __forceinline__ bool exists() const { return episode.contains(frame); }
};

/// The values of a staged row. They are the model's, less the parts of one column.
STEPFORM_SHARED int staged_width(const Parts& parts) {
  return parts.model_width - (parts.count - parts.poses);
}

/// Where the first of a pose's values is staged.
__device__ __forceinline__ int staged_column(const Parts& parts, const Part& pose) {
  return pose.model.column - (static_cast<int>(&pose - parts.data) - pose.pose);
}

/// How the work is divided. A chunk is cut into tiles of whole steps if it is too large for a
/// block, or if the batch is too small to fill the GPU.
struct Division {
  int chunks;          ///< Per block.
  Divider<int> tiles;  ///< Per chunk.
  Divider<int> steps;  ///< Per tile.
  Divider<int> width;  ///< Of the output.
  Divider<int> lanes;  ///< The threads that share the steps of a group's column.
  int pitch;           ///< Of the staged rows.
  int element_bytes;   ///< Of the episodes.
  StateWriter states;
  int shared_bytes;
};

Division divide_work(const GatherChunksArgs& args, int element_size) {
  const auto horizon = static_cast<int>(args.rows.horizon);
  const auto width = static_cast<int>(args.out_action_width);
  const int pitch = pitch_of(staged_width(args.parts));
  const int row_bytes = pitch * element_size;
  const int chunk_bytes = int{sizeof(FoundChunk)} + args.parts.poses * kPoseValues * element_size;
  const int group_chunks = clamp(kPartsSharedBytes / (chunk_bytes + row_bytes), 1, +kPartsChunks);
  const int most_steps =
      clamp((kPartsSharedBytes / group_chunks - chunk_bytes) / row_bytes, 1, +kMostSteps);

  // A small batch gets more tiles, until a thread has only one step.
  const int most_lanes = greater(kPartsThreads / width, 1);
  const int64_t batch_groups = ceil_div<int64_t>(args.batch, group_chunks);
  const auto filling_tiles = static_cast<int>(
      lesser<int64_t>(ceil_div(+kBlocksToFill, batch_groups), ceil_div(horizon, most_lanes)));
  const int steps = ceil_div(horizon, greater(ceil_div(horizon, most_steps), filling_tiles));
  const int tiles = ceil_div(horizon, steps);
  const int tile_bytes = chunk_bytes + steps * row_bytes;

  // Small tiles leave threads for more groups.
  const int lanes = ceil_div(steps, ceil_div(steps, most_lanes));
  const int most_groups = greater(lesser(most_lanes / lanes, kMostSteps / steps), 1);
  const auto groups =
      static_cast<int>(clamp<int64_t>(batch_groups * tiles / kBlocksToFill, 1, most_groups));
  const int chunks = clamp(kPartsSharedBytes / tile_bytes, 1,
                           lesser(groups * group_chunks, StateWriter::most_chunks(args)));
  return {chunks,
          Divider<int>(tiles),
          Divider<int>(steps),
          Divider<int>(width),
          Divider<int>(lanes),
          pitch,
          static_cast<int>(size_of(args.actions.dtype)),
          StateWriter(args),
          kPartsRows * int{sizeof(int64_t)} + chunks * tile_bytes +
              args.parts.poses * int{sizeof(int)}};
}

/// A value for each chunk of a group.
template <class T>
struct Group {
  T at[kPartsChunks];
};

/// Calls `body(chunk)` for the first `count` of a group. A full one, as most are, takes one test.
template <class Body>
__device__ __forceinline__ void for_chunks(int count, const Body& body) {
  if (count >= kPartsChunks) {
#pragma unroll
    for (int c = 0; c < kPartsChunks; ++c) body(c);
  } else {
#pragma unroll
    for (int c = 0; c < kPartsChunks - 1; ++c) {
      if (c < count) body(c);
    }
  }
}

/// The values of a matrix that lie `distance(chunk)` bytes after `top`.
template <class T, class Distance>
__device__ __forceinline__ Group<T> load_group(const Matrix& matrix, const char* top,
                                               const Distance& distance) {
  const auto load = [&](const auto* elements) {
    Group<T> group;
#pragma unroll
    for (int c = 0; c < kPartsChunks; ++c)
      group.at[c] = convert<T>(*reinterpret_cast<decltype(elements)>(top + distance(c)));
    return group;
  };
  if constexpr (kIsFloat<T>) {
    return with_elements(matrix.data, matrix.dtype, load);
  } else {
    return load(static_cast<const double*>(matrix.data));
  }
}

/// A block's part of the work, and its shared memory. The parts are computed in `T`, which is
/// double only for float64 episodes, and the table is applied in `Compute`.
template <class T, class Compute>
class BlockShare {
 public:
  __device__ __forceinline__ BlockShare(const GatherChunksArgs& args, const Division& division)
      : args_(args),
        division_(division),
        row_offsets_(reinterpret_cast<int64_t*>(dynamic_shared_memory())),
        found_(reinterpret_cast<FoundChunk*>(row_offsets_ + kPartsRows)),
        bases_(reinterpret_cast<T*>(found_ + division.chunks)),
        staged_(bases_ + division.chunks * args.parts.poses * kPoseValues),
        pose_parts_(reinterpret_cast<int*>(staged_ + division.chunks * tile_size())) {
    const auto place = division.tiles.divide(static_cast<int>(block_in_grid()));
    first_chunk_ = int64_t{place.quotient} * division.chunks;
    chunks_ = static_cast<int>(lesser<int64_t>(division.chunks, args.batch - first_chunk_));
    first_step_ = place.remainder * division.steps.divisor();
    steps_ = lesser(division.steps.divisor(), static_cast<int>(args.rows.horizon) - first_step_);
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
      const Episode episode = search.find(args_, frame);
      const FoundChunk found{episode, frame, episode.contains(frame) ? frame : 0};
      if (group << search.lane_bits() != thread_in_block() || chunk >= chunks_) continue;
      found_[chunk] = found;
      if (found.exists()) continue;
      faulty = true;
      if (first_step_ == 0) record_fault(args_, frame);
    }
    return faulty;
  }

  /// It needs no episode, so the block's last threads do it while the first are searching. It also
  /// lists the poses, so that no row has to pass over the other parts.
  __device__ __forceinline__ void decode_states() const {
#pragma unroll 1
    for (int i = kPartsThreads - 1 - thread_in_block(); i < args_.parts.count * kPartsChunks;
         i += kPartsThreads) {
      const Part& part = args_.parts.data[i / kPartsChunks];
      if (!part.is_pose()) continue;
      if (i % kPartsChunks == 0) pose_parts_[part.pose] = i / kPartsChunks;
      if (!part.reads_state()) continue;
#pragma unroll 1
      for (int chunk = i % kPartsChunks; chunk < chunks_; chunk += kPartsChunks) {
        const int64_t frame =
            clamp<int64_t>(args_.frames[first_chunk_ + chunk], 0, args_.frame_count - 1);
        read_pose<T>(part.state, args_.state, args_.state.offset(frame, 0))
            .store(base_of(part, chunk), 1);
      }
    }
  }

  /// The last group is filled up with row 0, so that its loads need no test.
  __device__ __forceinline__ void stage_rows() const {
#pragma unroll 1
    for (int i = thread_in_block(); i < groups() * kPartsChunks * division_.steps.divisor();
         i += kPartsThreads) {
      const auto [chunk, step] = division_.steps.divide(i);
      if (step >= steps_) continue;
      int64_t offset = 0;
      if (chunk < chunks_) {
        const FoundChunk found = found_[chunk];
        const int own_step = first_step_ + step;
        args_.out_is_pad[(first_chunk_ + chunk) * args_.rows.horizon + own_step] =
            static_cast<uint8_t>(!found.exists() ||
                                 args_.rows.is_pad(found.episode, found.frame, own_step));
        if (found.exists())
          offset = args_.actions.offset(args_.rows.row(found.episode, found.frame, own_step), 0);
        stage_poses(chunk, offset, staged_ + i * division_.pitch);
      }
      offsets_of(chunk / kPartsChunks, step)[chunk % kPartsChunks * kMostSteps] =
          offset * division_.element_bytes;
    }
  }

  __device__ __forceinline__ void write_actions() const {
    const int threads = groups() * division_.lanes.divisor() * division_.width.divisor();
#pragma unroll 1
    for (int i = thread_in_block(); i < threads; i += kPartsThreads) {
      const auto [line, column] = division_.width.divide(i);
      const auto [group, lane] = division_.lanes.divide(line);
      write_column(group, lane, column);
    }
  }

  __device__ __forceinline__ void write_states() const {
    if (first_step_ != 0) return;
    const auto history_of = [&](int chunk) {
      return History::of(found_[chunk].episode, found_[chunk].frame);
    };
    if (!args_.state_parts.empty()) {
      division_.states.template write_parts<T, Compute>(
          args_, first_chunk_, chunks_, history_of, [&](int64_t element, Compute value) {
            with_output<Compute, !kIsFloat<T>>(args_.out_state, args_.out_dtype, [&](auto* state) {
              state[element] = convert<std::remove_pointer_t<decltype(state)>>(value);
            });
          });
    } else {
      with_out([&](auto* actions) {
        division_.states.template write<Compute, std::remove_pointer_t<decltype(actions)>, false>(
            args_, first_chunk_, chunks_, history_of);
      });
    }
  }

  __device__ __forceinline__ void overwrite_faulty() const {
#pragma unroll 1
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      if (found_[chunk].exists()) continue;
      with_out([&](auto* actions) {
        using Out = std::remove_pointer_t<decltype(actions)>;
        Out* out = actions + out_offset(chunk, 0);
#pragma unroll 1
        for (int i = thread_in_block(); i < steps_ * division_.width.divisor(); i += kPartsThreads)
          out[i] = convert<Out>(NAN);
      });
    }
  }

 private:
  __device__ __forceinline__ int groups() const { return ceil_div(chunks_, +kPartsChunks); }

  /// The staged values of a chunk.
  __device__ __forceinline__ int tile_size() const {
    return division_.steps.divisor() * division_.pitch;
  }

  /// Where the rows of a group's step start, in bytes. Its chunks are `kMostSteps` apart.
  __device__ __forceinline__ int64_t* offsets_of(int group, int step) const {
    return row_offsets_ + (group * division_.steps.divisor() + step);
  }

  __device__ __forceinline__ T* base_of(const Part& pose, int chunk) const {
    return bases_ + (chunk * args_.parts.poses + pose.pose) * kPoseValues;
  }

  __device__ __forceinline__ int64_t out_offset(int chunk, int step) const {
    return ((first_chunk_ + chunk) * args_.rows.horizon + (first_step_ + step)) *
           args_.out_action_width;
  }

  template <class Body>
  __device__ __forceinline__ void with_out(const Body& body) const {
    with_output<Compute, !kIsFloat<T>>(args_.out_actions, args_.out_dtype, body);
  }

  __device__ __forceinline__ void stage_poses(int chunk, int64_t offset, T* row) const {
#pragma unroll 1
    for (int pose = 0; pose < args_.parts.poses; ++pose) {
      const Part& part = args_.parts.data[pose_parts_[pose]];
      const DecodedPose<T> stored = read_pose<T>(part.stored, args_.actions, offset);
      const DecodedPose<T> base = DecodedPose<T>::load(base_of(part, chunk), 1);
      const Placement staged{staged_column(args_.parts, part), part.model.form};
      PoseValues<T>::of(staged.form, relative_pose(part.frame, stored, base))
          .write(staged, [row](int column, T value) { row[column] = value; });
    }
  }

  __device__ __forceinline__ const char* top_of(const Matrix& matrix, int column) const {
    return static_cast<const char*>(matrix.data) +
           matrix.offset(0, column) * division_.element_bytes;
  }

  /// Steps `lane`, `lane + lanes` and so on, of one column of a group's chunks.
  __device__ __forceinline__ void write_column(int group, int lane, int out_column) const {
    const int column = args_.slots.dimension_at(out_column, args_.parts.model_width);
    const int first = group * kPartsChunks;
    const int chunks = chunks_ - first;
    const bool is_padding = column < 0;
    const Part& part = args_.parts.of_dimension(column);
    const Part::Kind kind = part.kind;
    const bool is_staged = !is_padding && part.is_pose();
    const bool is_direct = !is_padding && !part.is_pose();
    const char* top = top_of(args_.actions, part.stored.column);
    const int slot =
        first * tile_size() + staged_column(args_.parts, part) + (column - part.model.column);
    Group<T> bases{};
    if (is_direct && part.reads_state()) {
      const int64_t row_bytes = args_.state.row_stride * division_.element_bytes;
      bases = load_group<T>(args_.state, top_of(args_.state, part.state.column), [&](int c) {
        return found_[first + lesser(c, chunks - 1)].state_row * row_bytes;
      });
    }

    const int lanes = division_.lanes.divisor();
    int64_t out = out_offset(first, lane) + out_column;
#pragma unroll 1
    for (int step = lane; step < steps_; step += lanes, out += lanes * args_.out_action_width) {
      const Cell<Compute> cell = is_padding ? Cell<Compute>::identity() : cell_at(step, column);
      Group<T> values{};
      if (is_direct) {
        const int64_t* offsets = offsets_of(group, step);
        values = load_group<T>(args_.actions, top,
                               [&](int c) { return offsets[int64_t{c} * kMostSteps]; });
        if (kind == Part::Kind::kAngle) {
          const Period<T> period = part.period<T>();
#pragma unroll
          for (int c = 0; c < kPartsChunks; ++c)
            values.at[c] = period.difference(values.at[c], bases.at[c]);
        } else {
#pragma unroll
          for (int c = 0; c < kPartsChunks; ++c)
            values.at[c] = Relative::forward(values.at[c], bases.at[c]);
        }
      } else if (is_staged) {
        const T* from = staged_ + (slot + step * division_.pitch);
        for_chunks(chunks, [&](int c) {
          values.at[c] = *from;
          from += tile_size();
        });
      }
      store_group(cell, values, out, chunks);
    }
  }

  __device__ __forceinline__ Cell<Compute> cell_at(int step, int column) const {
    const Table& table = args_.action_table;
    if (table.data == nullptr) return Cell<Compute>::identity();
    const int64_t index = (first_step_ + step) * table.step_stride + column;
    return table.clamps ? table.cell<Compute, true>(index) : table.cell<Compute, false>(index);
  }

  __device__ __forceinline__ void store_group(const Cell<Compute>& cell, const Group<T>& values,
                                              int64_t offset, int chunks) const {
    Group<Compute> results;
#pragma unroll
    for (int c = 0; c < kPartsChunks; ++c) results.at[c] = cell.template apply<false>(values.at[c]);
    if (args_.action_table.clamps) {
#pragma unroll
      for (Compute& result : results.at) result = clamp(result, cell.lower, cell.upper);
    }
    with_out([&](auto* actions) {
      using Out = std::remove_pointer_t<decltype(actions)>;
      Out* to = actions + offset;
      for_chunks(chunks, [&](int c) {
        *to = convert<Out>(results.at[c]);
        to += args_.rows.horizon * args_.out_action_width;
      });
    });
  }

  const GatherChunksArgs& args_;
  const Division& division_;
  int64_t* row_offsets_;
  FoundChunk* found_;
  T* bases_;  ///< The decoded poses of each chunk's state.
  T* staged_;
  int* pose_parts_;  ///< Each pose's place among the parts.
  int64_t first_chunk_;
  int chunks_;
  int first_step_;
  int steps_;
};

template <class T, class Compute>
__global__ void __launch_bounds__(kPartsThreads, kIsFloat<Compute> ? 4 : 2)
    gather_parts_kernel(const __grid_constant__ GatherChunksArgs args,
                        const __grid_constant__ Division division, const EpisodeSearch search) {
  const BlockShare<T, Compute> share(args, division);
  share.decode_states();
  const bool faulty = __syncthreads_or(share.find_chunks(search)) != 0;
  share.stage_rows();
  __syncthreads();
  share.write_actions();
  share.write_states();
  if (!faulty) return;
  __syncthreads();
  share.overwrite_faulty();
}

}  // namespace

void gather_parts(const GatherChunksArgs& args, const Context& context) {
  const bool is_double = args.actions.dtype == DType::kFloat64;
  const Division division = divide_work(args, is_double ? 8 : 4);
  // The fewer chunks a block has, the more lanes search for each one's episode.
  int lane_bits = EpisodeSearch::kWarpBits;
  while (lane_bits > 1 && division.chunks << lane_bits > kPartsThreads - kWarpSize) --lane_bits;
  auto* kernel = gather_parts_kernel<float, float>;
  if (args.out_dtype == DType::kFloat64) kernel = gather_parts_kernel<float, double>;
  if (is_double) kernel = gather_parts_kernel<double, double>;
  launch(kernel, ceil_div<int64_t>(args.batch, division.chunks) * division.tiles.divisor(),
         {kPartsThreads, division.shared_bytes}, context, args, division,
         EpisodeSearch(args.episode_count, lane_bits));
}

}  // namespace stepform::kernels::cuda
