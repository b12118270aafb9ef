#include <algorithm>
#include <array>
#include <memory>

#include "kernels/affine_parts.hpp"
#include "kernels/cpu/model_rows.hpp"
#include "kernels/cpu/part_tile.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

/// A tile this small lies on the stack: that is up to about 64 columns of float32.
constexpr int64_t kStackBytes = int64_t{144} << 10;

/// Writes `rows` of the model's rows to `out`, through the table. `converted` has room for one.
template <class T>
void load_decoded(const AffinePartsArgs& args, int64_t first, int64_t rows, T* converted, T* out) {
  const Matrix x = args.in.x;
  const Table table = args.table;
  int64_t step = args.steps.divide(first).remainder;
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t offset = args.in.rows.offset(first + i);
    const T* row = converted;
    if (!args.slots.empty()) {
      for (int d = 0; d < x.width; ++d)
        converted[d] = load_as<T>(x.data, x.dtype, offset + x.offset(0, args.slots.column_of(d)));
    } else if (x.dtype == dtype_of<T>() && x.column_stride == 1) {
      row = static_cast<const T*>(x.data) + offset;
    } else {
      convert_run(x.data, x.dtype, offset, x.column_stride, x.width, converted);
    }
    apply_run(
        table, step * table.step_stride, x.width,
        [row](int64_t column) { return finite_or_nan(row[column]); }, out + i * x.width);
    if (++step == args.steps.divisor()) step = 0;
  }
}

/// Writes `rows` dense rows to the output, from its row `first` on: through the table and with
/// their padding, if they are the model's.
template <class T>
void store_results(const AffinePartsArgs& args, int64_t first, int64_t rows, const T* values) {
  const int64_t width = args.decodes ? args.y_width : args.in.parts.model_width;
  const Table table = args.decodes ? Table{} : args.table;
  with_floating_type(args.y_dtype, [&]<class Out>(Out) {
    if constexpr (std::is_same_v<ComputeType<Out>, T>) {
      vectorized([&] {
        int64_t step = args.steps.divide(first).remainder;
        for (int64_t i = 0; i < rows; ++i) {
          const T* row = values + i * width;
          Out* out = static_cast<Out*>(args.y) + (first + i) * args.y_width;
          apply_run(
              table, step * table.step_stride, width, [row](int64_t column) { return row[column]; },
              out);
          cover(args.y_width - width, [=](int64_t column) { out[width + column] = Out{}; });
          if (++step == args.steps.divisor()) step = 0;
        }
      });
    }
  });
  if (args.decodes || args.slots.empty()) return;
  void* out = static_cast<char*>(args.y) + first * args.y_width * size_of(args.y_dtype);
  move_to_slots(args.slots, out, args.y_dtype, rows, args.y_width);
}

template <class T>
void load_states(const RelativeRows& in, int64_t first, int64_t rows, PartTile<T>& tile) {
  std::array<int64_t, kTileRows> offsets;
  std::array<int64_t, kTileRows> ends;
  std::size_t states = 0;
  for (int64_t row = 0; row < rows; row = ends[states++]) {
    const int64_t sharing =
        in.rows_per_state.divisor() - in.rows_per_state.divide(first + row).remainder;
    offsets[states] = in.state_offset(first + row);
    ends[states] = std::min(rows, row + sharing);
  }
  tile.load_state(in.state, std::span(offsets).first(states));
  tile.spread_state(std::span(ends).first(states));
}

/// The elements that `apply_tiles` takes: a tile, and the model's side of it as rows.
template <class T>
int64_t memory_size(const Parts& parts) {
  return PartTile<T>::size_for(parts) + (kTileRows + 1) * parts.model_width;
}

template <class T>
void apply_tiles(const AffinePartsArgs& args, int64_t begin, int64_t end, T* memory) {
  using Direction = typename PartTile<T>::Direction;
  const RelativeRows& in = args.in;
  const int64_t width = in.parts.model_width;
  PartTile<T> tile(in.parts, args.decodes ? Direction::kToStored : Direction::kToModel, memory);
  T* const model = memory + PartTile<T>::size_for(in.parts);
  std::array<int64_t, kTileRows> offsets;
  for (int64_t i = 0; i < kTileRows; ++i) offsets[i] = i * width;
  for (int64_t first = begin; first < end; first += kTileRows) {
    const int64_t rows = std::min(kTileRows, end - first);
    load_states(in, first, rows, tile);
    if (args.decodes) {
      vectorized([&] { load_decoded(args, first, rows, model + kTileRows * width, model); });
      tile.load_rows({model, dtype_of<T>(), width, width}, std::span(offsets).first(rows));
      store_dense_rows(tile.transform(), in.parts.stored_width, first, rows, args.y, args.y_dtype);
    } else {
      for (int64_t i = 0; i < rows; ++i) offsets[i] = in.rows.offset(first + i);
      tile.load_rows(in.x, std::span(offsets).first(rows));
      store_dense_rows(tile.transform(), width, 0, rows, model, dtype_of<T>());
      store_results(args, first, rows, model);
    }
  }
}

template <class T>
[[gnu::noinline]] void apply_tiles_on_stack(const AffinePartsArgs& args, int64_t begin,
                                            int64_t end) {
  std::array<T, kStackBytes / sizeof(T)> memory;
  apply_tiles(args, begin, end, memory.data());
}

/// A row at a time, which needs no tile.
template <class T>
[[gnu::noinline]] void apply_singly(const AffinePartsArgs& args, int64_t begin, int64_t end) {
  const RelativeRows& in = args.in;
  std::array<T, kMaxRelativeWidth> from;
  std::array<T, kMaxRelativeWidth> to;
  for (int64_t row = begin; row < end; ++row) {
    if (args.decodes) {
      load_decoded(args, row, 1, to.data(), from.data());
    } else {
      convert_run(in.x.data, in.x.dtype, in.rows.offset(row), in.x.column_stride, in.x.width,
                  from.data());
    }
    in.transform_row(args.decodes, row, from.data(), to.data());
    store_results(args, row, 1, to.data());
  }
}

/// A robot's loop must not allocate, so one chunk takes no memory from the heap, however wide.
template <class T>
void apply_rows(const AffinePartsArgs& args, int64_t begin, int64_t end) {
  const int64_t size = memory_size<T>(args.in.parts);
  if (size * int64_t{sizeof(T)} <= kStackBytes) return apply_tiles_on_stack<T>(args, begin, end);
  if (args.in.rows.size() == args.steps.divisor()) return apply_singly<T>(args, begin, end);
  apply_tiles(args, begin, end, std::make_unique_for_overwrite<T[]>(size).get());
}

int64_t work_of(const RelativeRows& in) {
  return in.rows.size() *
         (in.parts.stored_width * int64_t{4} + 2 * kBytesPerRotation * in.parts.poses);
}

}  // namespace

void affine(const AffinePartsArgs& args, const Context& context) {
  const auto apply = args.y_dtype == DType::kFloat64 ? apply_rows<double> : apply_rows<float>;
  runtime::parallel_ranges(args.in.rows.size(), work_of(args.in), context,
                           [&](int64_t begin, int64_t end) { apply(args, begin, end); });
}

void parts_gradient(const PartsGradientArgs& args, const Context& context) {
  const bool is_double = args.in.x.dtype == DType::kFloat64;
  // A row at a time, which is some ten times the work.
  runtime::parallel_ranges(
      args.in.rows.size(), 10 * work_of(args.in), context, [&](int64_t begin, int64_t end) {
        vectorized([&] {
          for (int64_t row = begin; row < end; ++row) {
            is_double ? args.write_row<double>(row) : args.write_row<float>(row);
          }
        });
      });
}

}  // namespace stepform::kernels::cpu
