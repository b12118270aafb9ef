#include "kernels/affine_parts.hpp"
#include "kernels/cuda/staged_rows.cuh"

namespace stepform::kernels::cuda {
namespace {

template <class T>
__device__ __forceinline__ void restore_row(const RelativeRows& in, int64_t row, const T* model,
                                            T* stored) {
#pragma unroll 1
  for (const Part& part : in.parts) {
    if (part.is_pose()) {
      const auto values =
          PoseValues<T>::read(part.model, [model](int column) { return model[column]; });
      const DecodedPose<T> pose =
          absolute_pose(part.frame, values.decoded(part.model.form), in.base<T>(part, row));
      PoseValues<T>::of(part.stored.form, pose).write(part.stored, [stored](int column, T value) {
        stored[column] = value;
      });
      continue;
    }
    T base = -T{0};
    if (part.reads_state()) {
      base = load_as<T>(in.state.data, in.state.dtype,
                        in.state_offset(row) + in.state.offset(0, part.state.column));
    }
    stored[part.stored.column] = Relative::inverse(model[part.model.column], base);
  }
}

/// A block reads all its rows before it writes any, so the output may be the input.
template <class T>
__global__ void __launch_bounds__(kPartsThreads, 2)
    affine_parts_kernel(const __grid_constant__ AffinePartsArgs args, const int block_rows,
                        const Divider<int> model_width, const Divider<int> stored_width) {
  const RelativeRows& in = args.in;
  const int model_pitch = pitch_of(in.parts.model_width);
  T* model = reinterpret_cast<T*>(dynamic_shared_memory());
  T* stored = model + block_rows * model_pitch;
  const int64_t first = block_in_grid() * block_rows;
  const auto rows = static_cast<int>(lesser<int64_t>(block_rows, in.rows.size() - first));
#pragma unroll 1
  for (int i = thread_in_block(); i < rows * in.parts.model_width; i += kPartsThreads) {
    const auto [row, column] = model_width.divide(i);
    const T value = load_as<T>(in.x.data, in.x.dtype,
                               in.rows.offset(first + row) + column * in.x.column_stride);
    model[row * model_pitch + column] =
        args.table.apply(value, args.steps.divide(first + row).remainder, column);
  }
  __syncthreads();
  if (const int row = thread_in_block(); row < rows) {
    restore_row(in, first + row, model + row * model_pitch,
                stored + row * pitch_of(in.parts.stored_width));
  }
  __syncthreads();
  store_rows(stored, stored_width, first, rows, args.y, args.y_dtype);
}

template <class T>
__global__ void __launch_bounds__(kPartsThreads, 1)
    parts_gradient_kernel(const __grid_constant__ PartsGradientArgs args) {
  const int64_t row = block_in_grid() * kPartsThreads + thread_in_block();
  if (row < args.in.rows.size()) args.write_row<T>(row);
}

}  // namespace

void affine(const AffinePartsArgs& args, const Context& context) {
  const Parts& parts = args.in.parts;
  const bool is_double = args.y_dtype == DType::kFloat64;
  const int row_bytes =
      (pitch_of(parts.model_width) + pitch_of(parts.stored_width)) * (is_double ? 8 : 4);
  const int rows = clamp(kPartsSharedBytes / row_bytes, 1, +kPartsThreads);
  launch(is_double ? affine_parts_kernel<double> : affine_parts_kernel<float>,
         ceil_div<int64_t>(args.in.rows.size(), rows), {kPartsThreads, rows * row_bytes}, context,
         args, rows, Divider<int>(parts.model_width), Divider<int>(parts.stored_width));
}

void parts_gradient(const PartsGradientArgs& args, const Context& context) {
  const bool is_double = args.in.x.dtype == DType::kFloat64;
  launch(is_double ? parts_gradient_kernel<double> : parts_gradient_kernel<float>,
         ceil_div<int64_t>(args.in.rows.size(), kPartsThreads), kPartsThreads, context, args);
}

}  // namespace stepform::kernels::cuda
