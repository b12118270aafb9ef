#include "kernels/affine_parts.hpp"
#include "kernels/cuda/staged_rows.cuh"

namespace stepform::kernels::cuda {
namespace {

/// Writes the model's staged rows through the table, with their padding.
template <class T>
__device__ __forceinline__ void store_encoded(const AffinePartsArgs& args, const T* staged,
                                              const Divider<int>& width, int64_t first, int rows) {
  const int model_width = args.in.parts.model_width;
  with_output<T>(args.y, args.y_dtype, [&](auto* all) {
    auto* out = all + first * width.divisor();
#pragma unroll 1
    for (int i = thread_in_block(); i < rows * width.divisor(); i += kPartsThreads) {
      const auto place = width.divide(i);
      T value = 0;
      if (const int own = args.slots.dimension_at(place.remainder, model_width); own >= 0) {
        value = args.table.apply(staged[place.quotient * pitch_of(model_width) + own],
                                 args.steps.divide(first + place.quotient).remainder, own);
      }
      out[i] = convert<std::remove_pointer_t<decltype(all)>>(value);
    }
  });
}

/// A block reads all its rows before it writes any, so the output may be the input.
template <class T, bool kDecodes>
__global__ void __launch_bounds__(kPartsThreads, 2)
    affine_parts_kernel(const __grid_constant__ AffinePartsArgs args, const int block_rows,
                        const Divider<int> x_width, const Divider<int> y_width) {
  const RelativeRows& in = args.in;
  const int from_pitch = pitch_of(x_width.divisor());
  const int to_pitch = pitch_of(kDecodes ? in.parts.stored_width : in.parts.model_width);
  T* from = reinterpret_cast<T*>(dynamic_shared_memory());
  T* to = from + block_rows * from_pitch;
  const int64_t first = block_in_grid() * block_rows;
  const auto rows = static_cast<int>(lesser<int64_t>(block_rows, in.rows.size() - first));
#pragma unroll 1
  for (int i = thread_in_block(); i < rows * x_width.divisor(); i += kPartsThreads) {
    const auto [row, column] = x_width.divide(i);
    const int place = kDecodes ? args.slots.column_of(column) : column;
    T value =
        load_as<T>(in.x.data, in.x.dtype, in.rows.offset(first + row) + place * in.x.column_stride);
    if constexpr (kDecodes) {
      value =
          args.table.apply(finite_or_nan(value), args.steps.divide(first + row).remainder, column);
    }
    from[row * from_pitch + column] = value;
  }
  __syncthreads();
  if (const int row = thread_in_block(); row < rows) {
    in.transform_row(kDecodes, first + row, from + row * from_pitch, to + row * to_pitch);
  }
  __syncthreads();
  if constexpr (kDecodes) {
    store_rows(to, y_width, first, rows, args.y, args.y_dtype);
  } else {
    store_encoded(args, to, y_width, first, rows);
  }
}

template <class T>
void launch_parts(const AffinePartsArgs& args, const Context& context) {
  const Parts& parts = args.in.parts;
  const int row_bytes =
      (pitch_of(parts.model_width) + pitch_of(parts.stored_width)) * int{sizeof(T)};
  const int rows = clamp(kPartsSharedBytes / row_bytes, 1, +kPartsThreads);
  launch(args.decodes ? affine_parts_kernel<T, true> : affine_parts_kernel<T, false>,
         ceil_div<int64_t>(args.in.rows.size(), rows), {kPartsThreads, rows * row_bytes}, context,
         args, rows, Divider<int>(static_cast<int>(args.in.x.width)),
         Divider<int>(static_cast<int>(args.y_width)));
}

template <class T>
__global__ void __launch_bounds__(kPartsThreads, 1)
    parts_gradient_kernel(const __grid_constant__ PartsGradientArgs args) {
  const int64_t row = block_in_grid() * kPartsThreads + thread_in_block();
  if (row < args.in.rows.size()) args.write_row<T>(row);
}

}  // namespace

void affine(const AffinePartsArgs& args, const Context& context) {
  (args.y_dtype == DType::kFloat64 ? launch_parts<double> : launch_parts<float>)(args, context);
}

void parts_gradient(const PartsGradientArgs& args, const Context& context) {
  const bool is_double = args.in.x.dtype == DType::kFloat64;
  launch(is_double ? parts_gradient_kernel<double> : parts_gradient_kernel<float>,
         ceil_div<int64_t>(args.in.rows.size(), kPartsThreads), kPartsThreads, context, args);
}

}  // namespace stepform::kernels::cuda
