#include <cub/block/block_scan.cuh>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tuning.hpp"
#include "kernels/stats/scan.hpp"
#include "runtime/device_vector.hpp"

namespace stepform::kernels::cuda {
namespace {

/// A block answers one query. Each thread sums a stretch of the bins, a scan tells it what lies
/// before them, and the thread whose stretch holds the rank walks it.
__global__ void __launch_bounds__(kSelectThreads)
    find_bins_kernel(const int64_t* __restrict__ bins, const BinQuery* __restrict__ queries,
                     BinAnswer* __restrict__ answers) {
  constexpr int64_t kStretch = (1 << kMaxBinBits) / kSelectThreads;
  const BinQuery query = queries[block_in_grid()];
  const int64_t* own = bins + query.first;
  const int64_t begin = thread_in_block() * kStretch;
  int64_t sum = 0;
  for (int64_t bin = begin; bin < lesser(begin + kStretch, query.size); ++bin) sum += own[bin];

  using Scan = cub::BlockScan<int64_t, kSelectThreads>;
  __shared__ typename Scan::TempStorage storage;
  int64_t before = 0;
  int64_t total = 0;
  Scan(storage).ExclusiveSum(sum, before, total);

  if (before <= query.rank && query.rank < before + sum) {
    int64_t bin = begin;
    for (; before + own[bin] <= query.rank; ++bin) before += own[bin];
    answers[block_in_grid()] = {bin, before, own[bin], total};
  } else if (thread_in_block() == 0 && (query.rank < 0 || query.rank >= total)) {
    answers[block_in_grid()] = {0, 0, 0, total};
  }
}

}  // namespace

std::vector<BinAnswer> find_bins(const int64_t* bins, const std::vector<BinQuery>& queries,
                                 const Context& context) {
  const runtime::DeviceVector<BinQuery> asked(queries, context);
  const runtime::DeviceVector<BinAnswer> answers(queries.size(), context);
  launch(find_bins_kernel, static_cast<int64_t>(queries.size()), kSelectThreads, context, bins,
         asked.data(), answers.data());
  return answers.download();
}

}  // namespace stepform::kernels::cuda
