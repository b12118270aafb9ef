#pragma once

// What the kernels of `gather_chunks` share.

#include "kernels/cuda/launch.cuh"
#include "kernels/gather_chunks.hpp"

namespace stepform::kernels::cuda {

/// `find_episode` by a group of `2^lane_bits` neighbouring lanes, which each probe one offset at a
/// time. A whole warp takes three rounds of latency for 32,768 episodes, and one thread fifteen.
class EpisodeSearch {
 public:
  static constexpr int kWarpBits = 5;

  EpisodeSearch(int64_t episode_count, int lane_bits) : lane_bits_(lane_bits) {
    while ((episode_count - 1) >> first_shift_ >> lane_bits != 0) first_shift_ += lane_bits;
  }

  STEPFORM_SHARED int lane_bits() const { return lane_bits_; }

  /// Call it from every lane of a warp, with one `frame` for each group.
  __device__ __forceinline__ Episode find(const GatherChunksArgs& args, int64_t frame) const {
    const int lane = thread_in_block() % kWarpSize;
    const int member = lane & ((1 << lane_bits_) - 1);
    const unsigned group = kAllLanes >> (kWarpSize - (1 << lane_bits_)) << (lane - member);
    int64_t low = 0;
#pragma unroll 1
    for (int shift = first_shift_; shift >= 0; shift -= lane_bits_) {
      const int64_t probe = low + (int64_t{member} << shift);
      const bool passed = member > 0 && probe < args.episode_count && args.offsets[probe] <= frame;
      low += int64_t{__popc(__ballot_sync(kAllLanes, passed) & group)} << shift;
    }
    return args.episode(low);
  }

 private:
  int lane_bits_;
  int first_shift_ = 0;
};

/// Writes the states of a block's chunks, and their padding flags. Neighbouring threads write
/// neighbouring values, whatever chunk and step they belong to, so a history adds no round of
/// latency while the block has threads to spare.
class StateWriter {
 public:
  /// It counts values in 32 bits, and takes at most this many at once.
  static constexpr int kMostValues = 1 << 30;

  static int most_chunks(const GatherChunksArgs& args) {
    return kMostValues /
           greater(args.state_steps.count * static_cast<int>(args.out_state_width), 1);
  }

  explicit StateWriter(const GatherChunksArgs& args)
      : width_(static_cast<int>(greater<int64_t>(args.out_state_width, 1))),
        steps_(args.state_steps.count) {}

  /// Call it from every thread. `history_of(i)` gives the `History` of chunk `first_chunk + i`.
  template <class T, class Out, bool kFloat32, class HistoryOf>
  __device__ __forceinline__ void write(const GatherChunksArgs& args, int64_t first_chunk,
                                        int chunks, const HistoryOf& history_of) const {
    const int* offsets = args.state_steps.offsets;
    Out* state = static_cast<Out*>(args.out_state) + first_value(first_chunk);
    for_each_value(args, chunks, [&](int i, int chunk, int step, int column) {
      const History history = history_of(chunk);
      state[i] = convert<Out>(
          history.exists() ? args.state_value<T, kFloat32>(history.row(offsets[step]), column)
                           : static_cast<T>(NAN));
    });
    write_flags(args, first_chunk, chunks, history_of);
  }

  /// The same for a state with parts, which are computed in `T`. A thread takes one part of one
  /// state. `store(element, value)` converts a `Compute` and writes it to the output.
  template <class T, class Compute, class HistoryOf, class Store>
  __device__ __forceinline__ void write_parts(const GatherChunksArgs& args, int64_t first_chunk,
                                              int chunks, const HistoryOf& history_of,
                                              const Store& store) const {
    const Parts& parts = args.state_parts;
    const int64_t first = first_value(first_chunk);
    for_each_value(args, chunks, [&](int i, int chunk, int /*step*/, int column) {
      const bool exists = history_of(chunk).exists();
      if (!exists || args.state_slots.dimension_at(column, parts.model_width) < 0)
        store(first + i, exists ? Compute{0} : static_cast<Compute>(NAN));
    });
    // Neighbouring threads take the same part, so that they do not diverge.
    const int rows = chunks * steps_.divisor();
    int row = thread_in_block();
#pragma unroll 1
    for (int part = 0; part < parts.count; ++part, row -= rows) {
#pragma unroll 1
      for (; row < rows; row += threads_in_block()) {
        const auto [chunk, step] = steps_.divide(row);
        const History history = history_of(chunk);
        if (!history.exists()) continue;
        const int64_t out = first + int64_t{row} * width_.divisor();
        write_part<T>(args.state, parts.data[part], history.row(args.state_steps.offsets[step]),
                      history.frame, [&](int dimension, T value) {
                        store(out + args.state_slots.column_of(dimension),
                              args.state_table.apply<Compute>(value, 0, dimension));
                      });
      }
    }
    write_flags(args, first_chunk, chunks, history_of);
  }

 private:
  __device__ __forceinline__ int64_t first_value(int64_t chunk) const {
    return chunk * steps_.divisor() * width_.divisor();
  }

  template <class Body>
  __device__ __forceinline__ void for_each_value(const GatherChunksArgs& args, int chunks,
                                                 const Body& body) const {
    const int values = chunks * steps_.divisor() * static_cast<int>(args.out_state_width);
#pragma unroll 1
    for (int i = thread_in_block(); i < values; i += threads_in_block()) {
      const auto [row, column] = width_.divide(i);
      const auto [chunk, step] = steps_.divide(row);
      body(i, chunk, step, column);
    }
  }

  template <class T, class Put>
  __device__ __forceinline__ static void write_part(const Matrix& state, const Part& part,
                                                    int64_t row, int64_t frame, const Put& put) {
    if (!part.is_pose()) {
      const T base = part.reads_state() ? state.at<T>(frame, part.state.column) : T{0};
      return part.write_forward(state.at<T>(row, part.stored.column), base, put);
    }
    // One loop reads both poses, so that the decoders are compiled once.
    DecodedPose<T> base{};
    DecodedPose<T> own{};
#pragma unroll 1
    for (int turn = part.reads_state() ? 0 : 1; turn < 2; ++turn) {
      base = own;
      own = read_pose<T>(turn == 0 ? part.state : part.stored, state,
                         state.offset(turn == 0 ? frame : row, 0));
    }
    PoseValues<T>::of(part.model.form, relative_pose(part.frame, own, base)).write(part.model, put);
  }

  template <class HistoryOf>
  __device__ __forceinline__ void write_flags(const GatherChunksArgs& args, int64_t first_chunk,
                                              int chunks, const HistoryOf& history_of) const {
    if (args.out_state_is_pad == nullptr) return;
    uint8_t* flags = args.out_state_is_pad + first_chunk * steps_.divisor();
#pragma unroll 1
    for (int row = thread_in_block(); row < chunks * steps_.divisor(); row += threads_in_block()) {
      const auto [chunk, step] = steps_.divide(row);
      flags[row] = static_cast<uint8_t>(history_of(chunk).is_pad(args.state_steps.offsets[step]));
    }
  }

  Divider<int> width_;  ///< Of the output, or 1 without one.
  Divider<int> steps_;
};

/// Records a frame that is in no episode. Call it from one thread for each such chunk.
__device__ __forceinline__ void record_fault(const GatherChunksArgs& args, int64_t frame) {
  if (args.faults == nullptr) return;
  auto* faults = reinterpret_cast<unsigned long long*>(args.faults);
  atomicAdd(faults, 1ULL);
  atomicExch(faults + 1, static_cast<unsigned long long>(frame));
}

/// Launches the kernel for the usual case, float32 rows, or returns false if this is another.
bool gather_dense_chunks(const GatherChunksArgs& args, const Context& context);

/// Launches the one for rows that have poses or angles, and for any state that has parts.
void gather_parts(const GatherChunksArgs& args, const Context& context);

}  // namespace stepform::kernels::cuda
