#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tuning.hpp"
#include "kernels/divider.hpp"
#include "kernels/mix_chunks.hpp"

namespace stepform::kernels::cuda {
namespace {

/// A thread loads this many units before it stores one, to keep them in flight together.
constexpr int kUnits = 4;

/// Neighbouring threads move neighbouring units.
template <class Unit>
__global__ void __launch_bounds__(kTileThreads)
    scatter_rows_kernel(const __grid_constant__ ScatterRowsArgs args,
                        const Divider<int64_t> row_units) {
  const int64_t first = block_in_grid() * kUnits * kTileThreads + thread_in_block();
  const int64_t last = args.count * row_units.divisor() - 1;
  Unit units[kUnits];
  int64_t places[kUnits];
#pragma unroll
  for (int i = 0; i < kUnits; ++i) {
    const int64_t wanted = first + int64_t{i} * kTileThreads;
    const int64_t index = lesser(wanted, last);
    const auto [from_row, column] = row_units.divide(index);
    const int64_t row = args.rows[from_row];
    const bool exists = wanted <= last && row >= 0 && row < args.count;
    units[i] = reinterpret_cast<const Unit*>(args.from)[index];
    places[i] = exists ? row * row_units.divisor() + column : -1;
  }
#pragma unroll
  for (int i = 0; i < kUnits; ++i) {
    if (places[i] >= 0) reinterpret_cast<Unit*>(args.to)[places[i]] = units[i];
  }
}

template <class Unit>
bool scatter_as(const ScatterRowsArgs& args, const Context& context) {
  constexpr auto kBytes = int64_t{sizeof(Unit)};
  const int64_t bits = args.row_bytes | reinterpret_cast<std::intptr_t>(args.from) |
                       reinterpret_cast<std::intptr_t>(args.to);
  if (bits % kBytes != 0) return false;
  const int64_t row_units = args.row_bytes / kBytes;
  launch(scatter_rows_kernel<Unit>,
         ceil_div(args.count * row_units, int64_t{kUnits} * kTileThreads), kTileThreads, context,
         args, Divider<int64_t>(row_units));
  return true;
}

}  // namespace

void scatter_rows(const ScatterRowsArgs& args, const Context& context) {
  if (scatter_as<uint4>(args, context) || scatter_as<uint32_t>(args, context)) return;
  scatter_as<uint8_t>(args, context);
}

}  // namespace stepform::kernels::cuda
