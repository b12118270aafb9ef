#include <cub/device/device_scan.cuh>

#include "kernels/cuda/device_vector.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/tuning.hpp"
#include "kernels/stats/scan.hpp"

namespace stepform::kernels::cuda {
namespace {

__global__ void __launch_bounds__(kTileThreads)
    find_bins_kernel(const int64_t* __restrict__ sums, const BinQuery* __restrict__ queries,
                     int64_t count, BinAnswer* __restrict__ answers) {
  const int64_t i = block_in_grid() * kTileThreads + thread_in_block();
  if (i < count) answers[i] = find_bin(sums, queries[i]);
}

}  // namespace

std::vector<BinAnswer> find_bins(int64_t* bins, int64_t count, const std::vector<BinQuery>& queries,
                                 const Context& context) {
  const DeviceGuard guard(context.device);
  std::size_t bytes = 0;
  const auto running_sums = [&](void* storage) {
    check(cub::DeviceScan::InclusiveSum(storage, bytes, bins, bins, static_cast<int>(count),
                                        stream_of(context)),
          "summing histograms");
  };
  running_sums(nullptr);  // Only sizes the storage.
  const DeviceVector<std::byte> storage(bytes, context);
  running_sums(storage.data());

  const auto size = static_cast<int64_t>(queries.size());
  const DeviceVector<BinQuery> asked(queries, context);
  const DeviceVector<BinAnswer> answers(size, context);
  launch(find_bins_kernel, ceil_div<int64_t>(size, kTileThreads), kTileThreads, context, bins,
         asked.data(), size, answers.data());
  return answers.download();
}

}  // namespace stepform::kernels::cuda
