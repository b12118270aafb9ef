#include <algorithm>
#include <array>
#include <memory>

#include "kernels/affine_parts.hpp"
#include "kernels/cpu/part_tile.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

/// Writes `rows` rows to `out`, one after another. `converted` has room for one.
template <class T>
void apply_table(const AffinePartsArgs& args, int64_t first, int64_t rows, T* converted, T* out) {
  const Matrix x = args.in.x;
  const Table table = args.table;
  int64_t step = args.steps.divide(first).remainder;
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t offset = args.in.rows.offset(first + i);
    const T* row = converted;
    if (x.dtype == dtype_of<T>() && x.column_stride == 1) {
      row = static_cast<const T*>(x.data) + offset;
    } else {
      convert_run(x.data, x.dtype, offset, x.column_stride, x.width, converted);
    }
    apply_run(
        table, step * table.step_stride, x.width, [row](int64_t column) { return row[column]; },
        out + i * x.width);
    if (++step == args.steps.divisor()) step = 0;
  }
}

template <class T>
void apply_rows(const AffinePartsArgs& args, int64_t begin, int64_t end) {
  const RelativeRows& in = args.in;
  const int64_t width = in.parts.model_width;
  PartTile<T> tile(in.parts, PartTile<T>::Direction::kToStored);
  const auto memory = std::make_unique_for_overwrite<T[]>((kTileRows + 1) * width);
  T* const given = memory.get() + kTileRows * width;
  const Matrix values{memory.get(), dtype_of<T>(), width, width};
  std::array<int64_t, kTileRows> offsets;
  for (int64_t i = 0; i < kTileRows; ++i) offsets[i] = i * width;
  std::array<int64_t, kTileRows> state_offsets;
  std::array<int64_t, kTileRows> state_ends;
  for (int64_t first = begin; first < end; first += kTileRows) {
    const int64_t rows = std::min(kTileRows, end - first);
    vectorized([&] { apply_table(args, first, rows, given, memory.get()); });
    std::size_t states = 0;
    for (int64_t row = 0; row < rows; row = state_ends[states++]) {
      const int64_t sharing =
          in.rows_per_state.divisor() - in.rows_per_state.divide(first + row).remainder;
      state_offsets[states] = in.state_offset(first + row);
      state_ends[states] = std::min(rows, row + sharing);
    }
    tile.load_state(in.state, std::span(state_offsets).first(states));
    tile.spread_state(std::span(state_ends).first(states));
    tile.load_rows(values, std::span(offsets).first(rows));
    store_dense_rows(tile.transform(), in.parts.stored_width, first, rows, args.y, args.y_dtype);
  }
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
