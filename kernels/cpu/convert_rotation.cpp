#include <algorithm>
#include <array>

#include "kernels/convert_rotation.hpp"
#include "kernels/cpu/part_columns.hpp"
#include "runtime/threads.hpp"

namespace stepform::kernels::cpu {
namespace {

template <class T>
void convert_rows(const ConvertRotationArgs& args, int64_t begin, int64_t end) {
  alignas(64) T in[kLanes][kTileStride]{};
  alignas(64) T quaternions[4][kTileStride];
  alignas(64) T out[2 * kLanes][kTileStride]{};
  std::array<int64_t, kTileRows> offsets;
  Matrix x = args.x;
  x.width = args.source.read_width();
  for (int64_t first = begin; first < end; first += kTileRows) {
    const int64_t rows = std::min(kTileRows, end - first);
    for (int64_t i = 0; i < rows; ++i) offsets[i] = args.rows.offset(first + i);
    load_columns<T>(x, std::span(offsets).first(rows), in[0]);
    decode_columns<T>(args.source, {in[0], kTileStride}, {quaternions[0], kTileStride}, rows);
    encode_columns<T>(args.target, {quaternions[0], kTileStride}, {out[0], kTileStride}, rows);
    store_dense_rows<T>(out[0], args.target.width, first, rows, args.y, args.y_dtype);
  }
}

}  // namespace

void convert_rotation(const ConvertRotationArgs& args, const Context& context) {
  const auto convert = args.y_dtype == DType::kFloat64 ? convert_rows<double> : convert_rows<float>;
  runtime::parallel_ranges(args.rows.size(), args.rows.size() * kBytesPerRotation, context,
                           [&](int64_t begin, int64_t end) { convert(args, begin, end); });
}

}  // namespace stepform::kernels::cpu
