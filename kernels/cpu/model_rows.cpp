#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "kernels/cpu/model_rows.hpp"
#include "kernels/cpu/part_tile.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace stepform::kernels::cpu {
namespace {

template <class Element>
void move_rows(SlotMap slots, Element* row, int64_t count, int64_t width) {
  std::array<Element, kMaxRelativeWidth> dimensions;
  for (; count > 0; --count, row += width) {
    std::memcpy(dimensions.data(), row, slots.dimensions * sizeof(Element));
    std::fill_n(row, slots.dimensions, Element{});
    for (int d = 0; d < slots.dimensions; ++d) row[slots.data[d]] = dimensions[d];
  }
}

/// Row `i` of a tile goes to row `places[i]` of the output. The table is applied in `Compute`.
template <class Compute, class T, class Out>
void store_states(const GatherChunksArgs& args, const T* tile, std::span<const int64_t> places,
                  Out* all) {
  const Table table = args.state_table;
  const int64_t width = args.out_state_width;
  for (const int64_t place : places) std::fill_n(all + place * width, width, Out{});
  for (int d = 0; d < args.state_parts.model_width; ++d) {
    Out* column = all + args.state_slots.column_of(d);
    const T* values = tile + d * kTileStride;
    for (const int64_t place : places)
      column[place * width] = convert<Out>(table.apply<Compute>(*values++, 0, d));
  }
}

/// The parts are computed in `T`, which is double only for float64 episodes.
template <class T>
void gather_states(const GatherChunksArgs& args, int64_t begin, int64_t end) {
  const auto memory = std::make_unique_for_overwrite<T[]>(PartTile<T>::size_for(args.state_parts));
  PartTile<T> tile(args.state_parts, PartTile<T>::Direction::kToModel, memory.get());
  const StateSteps& steps = args.state_steps;
  static_assert(kMaxStateSteps <= kTileRows, "a tile takes whole histories");
  std::array<int64_t, kTileRows> rows;
  std::array<int64_t, kTileRows> bases;
  std::array<int64_t, kTileRows> places;
  for (int64_t chunk = begin; chunk < end;) {
    std::size_t count = 0;
    for (; chunk < end && count + steps.count <= rows.size(); ++chunk) {
      const int64_t frame = args.frames[chunk];
      const auto history =
          History::of(args.episode(find_episode(args.offsets, args.episode_count, frame)), frame);
      for (int step = 0; step < steps.count; ++step, ++count) {
        const int64_t row = history.exists() ? history.row(steps.offsets[step]) : frame;
        rows[count] = args.state.offset(row, 0);
        bases[count] = args.state.offset(frame, 0);
        places[count] = args.out_row(chunk) * steps.count + step;
      }
    }
    tile.load_state(args.state, std::span(bases).first(count));
    tile.load_rows(args.state, std::span(rows).first(count));
    const T* values = tile.transform();
    with_floating_type(args.out_dtype, [&]<class Out>(Out) {
      vectorized([&] {
        store_states<std::common_type_t<T, ComputeType<Out>>>(
            args, values, std::span(places).first(count), static_cast<Out*>(args.out_state));
      });
    });
  }
}

}  // namespace

void move_to_slots(const SlotMap& slots, void* rows, DType dtype, int64_t count, int64_t width) {
  with_floating_type(
      dtype, [&]<class Out>(Out) { move_rows(slots, static_cast<Out*>(rows), count, width); });
}

void gather_state_parts(const GatherChunksArgs& args, int64_t begin, int64_t end) {
  (args.state.dtype == DType::kFloat64 ? gather_states<double> : gather_states<float>)(args, begin,
                                                                                       end);
}

}  // namespace stepform::kernels::cpu
