#include "kernels/convert_rotation.hpp"
#include "kernels/cuda/staged_rows.cuh"
#include "kernels/rotation/single.hpp"

namespace stepform::kernels::cuda {
namespace {

/// A thread converts one rotation.
template <class T>
__global__ void __launch_bounds__(kPartsThreads)
    convert_rotation_kernel(const __grid_constant__ ConvertRotationArgs args,
                            const Divider<int> width) {
  T* staged = reinterpret_cast<T*>(dynamic_shared_memory());
  const int64_t first = block_in_grid() * kPartsThreads;
  const auto rows = static_cast<int>(lesser<int64_t>(kPartsThreads, args.rows.size() - first));
  if (thread_in_block() < rows) {
    const int64_t offset = args.rows.offset(first + thread_in_block());
    const FormValues<T> values = with_elements(args.x.data, args.x.dtype, [&](const auto* x) {
      return read_values<T>(args.source, [&](int column) {
        return convert<T>(x[offset + column * args.x.column_stride]);
      });
    });
    T* own = staged + thread_in_block() * pitch_of(width.divisor());
    write_values(args.target, encode(args.target, decode(args.source, values)),
                 [own](int column, T value) { own[column] = value; });
  }
  __syncthreads();
  store_rows(staged, width, first, rows, args.y, args.y_dtype);
}

}  // namespace

void convert_rotation(const ConvertRotationArgs& args, const Context& context) {
  const bool is_double = args.y_dtype == DType::kFloat64;
  launch(is_double ? convert_rotation_kernel<double> : convert_rotation_kernel<float>,
         ceil_div<int64_t>(args.rows.size(), kPartsThreads),
         {kPartsThreads, kPartsThreads * pitch_of(args.target.width) * (is_double ? 8 : 4)},
         context, args, Divider<int>(args.target.width));
}

}  // namespace stepform::kernels::cuda
