#include "kernels/bins.hpp"
#include "kernels/cuda/pack.cuh"

namespace stepform::kernels::cuda {
namespace {

/// Writes a block's tile of `map(element)`. Dense input of the `Usual` type takes a loop of its
/// own, with no choice of dtype and no division in it.
template <class Usual, class In, class Out, class Map>
__device__ __forceinline__ void map_tile(const BinsArgs& args, bool is_usual, const Map& map) {
  const int64_t first = block_in_grid() * kTileSize;
  const auto count = static_cast<int>(lesser<int64_t>(kTileSize, args.elements.size() - first));
  Out* out = static_cast<Out*>(args.out) + first;
  if (is_usual) {
    const Usual* in = static_cast<const Usual*>(args.in) + first;
    write_tile(out, count, [&](int i) { return map(static_cast<In>(__ldg(in + i))); });
  } else {
    write_tile(out, count, [&](int i) {
      return map(load_as<In>(args.in, args.in_dtype, args.elements.offset(first + i)));
    });
  }
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, 4)
    encode_bins_kernel(const __grid_constant__ BinsArgs args, const bool is_usual) {
  map_tile<T, T, std::int32_t>(args, is_usual, [&](T x) { return args.edges.id_of(x); });
}

__global__ void __launch_bounds__(kTileThreads, 4)
    decode_bins_kernel(const __grid_constant__ BinsArgs args, const bool is_usual) {
  map_tile<std::int32_t, float, float>(args, is_usual,
                                       [&](float id) { return args.edges.middle_of(id); });
}

void launch_tiles(void (*kernel)(BinsArgs, bool), DType usual, const BinsArgs& args,
                  const Context& context) {
  launch(kernel, ceil_div<int64_t>(args.elements.size(), kTileSize), kTileThreads, context, args,
         args.in_dtype == usual && args.elements.has_stride(1));
}

}  // namespace

void encode_bins(const BinsArgs& args, const Context& context) {
  const DType compute = compute_dtype(args.in_dtype, args.in_dtype);
  launch_tiles(compute == DType::kFloat64 ? encode_bins_kernel<double> : encode_bins_kernel<float>,
               compute, args, context);
}

void decode_bins(const BinsArgs& args, const Context& context) {
  launch_tiles(decode_bins_kernel, DType::kInt32, args, context);
}

}  // namespace stepform::kernels::cuda
