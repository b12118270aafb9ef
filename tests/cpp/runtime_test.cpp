// How the library uses the CUDA runtime, where only the harness can tell.

#include <cuda_runtime.h>

#include <thread>

#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

TEST(Runtime, MakesNoContextOnAnotherGpu) {
  std::thread([] {
    const Array array(DType::kFloat32, {4}, Device::cuda(1));
    synchronize({Device::cuda(1)});
    int current = -1;
    cudaGetDevice(&current);
    EXPECT_EQ(current, 0);
    EXPECT_EQ(harness::selections(0), 0);
  }).join();
}

TEST(Runtime, FreesATableOnlyAfterTheKernelsThatReadIt) {
  const Context context{Device::cuda()};
  const Array x = copy_to(host_array({6}, {1}).view(), context.device);
  Normalizer({{"mean", host_array({2}, {1})}, {"std", host_array({2}, {1})}},
             {.convention = Convention::kGr00t})
      .normalize(x.view(), x.view(), context);
  EXPECT_EQ(values_of(x.view()), Values{2});
}

}  // namespace
}  // namespace stepform::test
