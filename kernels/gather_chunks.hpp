#pragma once

#include <type_traits>

#include "kernels/cell.hpp"
#include "kernels/chunk_rows.hpp"
#include "kernels/matrix.hpp"
#include "kernels/parts.hpp"
#include "kernels/relative.hpp"
#include "kernels/slot_map.hpp"
#include "stepform/context.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform::kernels {

/// A chunk's frame, and how far its episode goes to either side.
struct History {
  int64_t frame;  ///< Negative if it is in no episode.
  int earliest;   ///< The episode's first row less the frame, as far as a state step can reach.
  int latest;     ///< The same for its last row.

  STEPFORM_SHARED static History of(Episode episode, int64_t frame) {
    if (!episode.contains(frame)) return {-1, 0, 0};
    return {frame, static_cast<int>(greater(episode.begin - frame, -kMaxHorizon)),
            static_cast<int>(lesser(episode.end - 1 - frame, +kMaxHorizon))};
  }

  STEPFORM_SHARED bool exists() const { return frame >= 0; }
  STEPFORM_SHARED bool is_pad(int offset) const {
    return !exists() || offset < earliest || offset > latest;
  }
  STEPFORM_SHARED int64_t row(int offset) const { return frame + clamp(offset, earliest, latest); }
};

/// The offsets of a chunk's states: without `state_steps`, just 0. They are held by value, so that
/// they reach a GPU with the launch.
struct StateSteps {
  int count = 1;
  int latest = 0;  ///< The greatest of them, or 0 if that is more.
  int offsets[kMaxStateSteps]{};
};

struct GatherChunksArgs {
  Matrix actions;
  Matrix state;
  int64_t frame_count;
  const int64_t* offsets;
  int64_t episode_count;  ///< At least 1.
  const int64_t* frames;
  int64_t batch;
  ChunkRows rows;
  Relative relative;
  Parts parts;        ///< If there are any, they take the place of `relative`'s delta columns.
  Parts state_parts;  ///< If there are any, each state goes through them, against the frame's.
  SlotMap slots;
  SlotMap state_slots;
  Table action_table;
  Table state_table;
  DType out_dtype;
  void* out_actions;
  int64_t out_action_width;
  void* out_state;
  int64_t out_state_width;  ///< 0 if the state is not wanted.
  uint8_t* out_is_pad;
  uint8_t* out_state_is_pad;  ///< Null if it is not wanted.
  const int64_t* out_rows;    ///< Null, or on the CPU the row of the outputs for each chunk.
  int64_t* faults;
  StateSteps state_steps;

  int64_t out_row(int64_t chunk) const { return out_rows == nullptr ? chunk : out_rows[chunk]; }

  /// Offsets are not checked on each call. Clamping them keeps every read inside the arrays.
  STEPFORM_SHARED Episode episode(int64_t index) const {
    return {greater<int64_t>(offsets[index], 0), lesser(offsets[index + 1], frame_count)};
  }

  /// Element `index` of the actions or the state. `kFloat32` spares the usual case the dispatch.
  template <class T, bool kFloat32>
  STEPFORM_SHARED T load(const void* data, int64_t index) const {
    if constexpr (kFloat32) return static_cast<const float*>(data)[index];
    return load_as<T>(data, actions.dtype, index);
  }

  template <class T, bool kFloat32>
  STEPFORM_SHARED T base(const Relative::Source& source, int64_t frame) const {
    return source.base<T>(
        [&](int64_t column) { return load<T, kFloat32>(state.data, state.offset(frame, column)); });
  }

  /// A column of the output, for a state without parts.
  template <class T, bool kFloat32>
  STEPFORM_SHARED T state_value(int64_t frame, int column) const {
    const int own = state_slots.dimension_at(column, static_cast<int>(state.width));
    if (own < 0) return 0;
    return state_table.apply(load<T, kFloat32>(state.data, state.offset(frame, own)), 0, own);
  }
};

/// Calls `body(T{}, Out{}, is_float32)` with the compute type, the output type, and whether the
/// episodes and the arithmetic are both float32.
template <class Body>
void with_gather_types(const GatherChunksArgs& args, const Body& body) {
  with_floating_type(args.out_dtype, [&](auto out) {
    if constexpr (!std::is_same_v<decltype(out), double>) {
      if (args.actions.dtype == DType::kFloat32) return body(float{}, out, std::true_type{});
      if (args.actions.dtype != DType::kFloat64) return body(float{}, out, std::false_type{});
    }
    return body(double{}, out, std::false_type{});
  });
}

namespace cpu {
void gather_chunks(const GatherChunksArgs& args, const Context& context);
}
namespace cuda {
void gather_chunks(const GatherChunksArgs& args, const Context& context);
}

}  // namespace stepform::kernels
