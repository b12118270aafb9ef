// A block keeps a square of the lower triangle in registers, and goes through all the chunks in
// order. It stages the centred cells of its rows and of its columns, for a few chunks at a time.

#include <cmath>

#include "kernels/add_products.hpp"
#include "kernels/cuda/launch.cuh"

namespace stepform::kernels::cuda {
namespace {

constexpr int kSideThreads = 16;
constexpr int kThreads = kSideThreads * kSideThreads;
/// A thread's rows, and its columns. They are `kSideThreads` apart, so neighbours take neighbours.
constexpr int kOwn = 4;
constexpr int kSide = kSideThreads * kOwn;
constexpr int kStagedChunks = 16;

struct Staged {
  double rows[kStagedChunks][kSide];
  double columns[kStagedChunks][kSide];
};

/// Calls `body(sum, row, column)` for a thread's places in the lower triangle.
template <class Body>
__device__ __forceinline__ void for_each_sum(double (&sums)[kOwn][kOwn], int first_row,
                                             int first_column, int cells, const Body& body) {
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      const int row = first_row + i * kSideThreads;
      const int column = first_column + j * kSideThreads;
      if (row < cells && column <= row) body(sums[i][j], row, column);
    }
  }
}

__global__ void __launch_bounds__(kThreads, 2)
    add_products_kernel(const __grid_constant__ AddProductsArgs args, const Divider<int> squares) {
  const auto square = squares.divide(static_cast<int>(block_in_grid()));
  if (square.remainder > square.quotient) return;
  const int top = square.quotient * kSide;
  const int left = square.remainder * kSide;
  const int down = thread_in_block() / kSideThreads;
  const int across = thread_in_block() % kSideThreads;
  Staged& staged = *reinterpret_cast<Staged*>(dynamic_shared_memory());

  double sums[kOwn][kOwn]{};
  for_each_sum(sums, top + down, left + across, args.cells,
               [&](double& sum, int row, int column) { sum = args.product(row, column); });
#pragma unroll 1
  for (int64_t first = 0; first < args.batch; first += kStagedChunks) {
    const auto chunks = static_cast<int>(lesser<int64_t>(kStagedChunks, args.batch - first));
    const int place = thread_in_block() % kSide;
#pragma unroll
    for (int turn = 0; turn < kStagedChunks; turn += kThreads / kSide) {
      const int c = turn + thread_in_block() / kSide;
      const int64_t chunk = first + lesser(c, chunks - 1);
      staged.rows[c][place] = args.centred(chunk, lesser(top + place, args.cells - 1));
      staged.columns[c][place] = args.centred(chunk, lesser(left + place, args.cells - 1));
    }
    __syncthreads();
#pragma unroll 4
    for (int c = 0; c < chunks; ++c) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
#pragma unroll
        for (int j = 0; j < kOwn; ++j) {
          sums[i][j] = std::fma(staged.rows[c][down + i * kSideThreads],
                                staged.columns[c][across + j * kSideThreads], sums[i][j]);
        }
      }
    }
    __syncthreads();
  }
  for_each_sum(sums, top + down, left + across, args.cells, [&](double sum, int row, int column) {
    args.product(row, column) = args.product(column, row) = sum;
  });
}

}  // namespace

void add_products(const AddProductsArgs& args, const Context& context) {
  const int squares = ceil_div(args.cells, +kSide);
  launch(add_products_kernel, int64_t{squares} * squares, {kThreads, sizeof(Staged)}, context, args,
         Divider<int>(squares));
}

}  // namespace stepform::kernels::cuda
