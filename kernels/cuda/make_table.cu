#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tuning.hpp"
#include "kernels/divider.hpp"
#include "kernels/make_table.hpp"

namespace stepform::kernels::cuda {
namespace {

__global__ void __launch_bounds__(kTileThreads)
    make_table_kernel(const __grid_constant__ MakeTableArgs args, const Divider<int64_t> width) {
  const auto [step, column] = width.divide(block_in_grid() * kTileThreads + thread_in_block());
  if (step < args.steps) fill_cell(args, step, column);
}

}  // namespace

void make_table(const MakeTableArgs& args, const Context& context) {
  launch(make_table_kernel, ceil_div<int64_t>(args.steps * args.width, kTileThreads), kTileThreads,
         context, args, Divider<int64_t>(args.width));
}

}  // namespace stepform::kernels::cuda
