#include <algorithm>
#include <array>
#include <memory>

#include "kernels/affine_parts.hpp"
#include "kernels/cpu/part_tile.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

template <class T>
void apply_rows(const AffinePartsArgs& args, int64_t begin, int64_t end) {
  const RelativeRows& in = args.in;
  const int64_t width = in.parts.model_width;
  PartTile<T> tile(in.parts, PartTile<T>::Direction::kToStored);
  const auto memory = std::make_unique_for_overwrite<T[]>((kTileRows + 1) * width);
  T* const given = memory.get() + kTileRows * width;
  const Matrix values{memory.get(), dtype_of<T>(), width, width};
  std::array<int64_t, kTileRows> offsets;
  std::array<int64_t, kTileRows> state_offsets;
  for (int64_t first = begin; first < end; first += kTileRows) {
    const int64_t rows = std::min(kTileRows, end - first);
    vectorized([&] {
      for (int64_t i = 0; i < rows; ++i) {
        offsets[i] = i * width;
        state_offsets[i] = in.state_offset(first + i);
        load_run(in.x.data, in.x.dtype, in.rows.offset(first + i), in.x.column_stride, width,
                 given);
        apply_run(
            args.table, args.steps.divide(first + i).remainder * args.table.step_stride, width,
            [given](int64_t column) { return given[column]; }, memory.get() + offsets[i]);
      }
    });
    tile.load_state(in.state, std::span(state_offsets).first(rows));
    store_dense_rows(tile.transform(values, std::span(offsets).first(rows)), in.parts.stored_width,
                     first, rows, args.y, args.y_dtype);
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
