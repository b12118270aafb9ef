// How the library uses the CUDA runtime, where only the harness can tell.

#include <cuda_runtime.h>

#include <cstdlib>
#include <thread>

#include "runtime/gpu_memory.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

using runtime::kMostRetiredBytes;

constexpr Device kGpu = Device::cuda();

/// Sets one of the harness's variables for a scope.
class Setting {
 public:
  Setting(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ~Setting() { unsetenv(name_); }

 private:
  const char* name_;
};

/// Queues a kernel that sets `flag`. The harness runs it only when something waits for it.
void queue_flag(bool* flag) {
  const cudaLaunchConfig_t config{1, 1, 0, nullptr};
  ASSERT_EQ(cudaLaunchKernelEx(&config, +[](bool* ran) { *ran = true; }, flag), cudaSuccess);
}

Array bytes_on_gpu(std::size_t bytes) {
  return {DType::kUInt8, {static_cast<int64_t>(bytes)}, kGpu};
}

std::size_t drivers_free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  cudaMemGetInfo(&free, &total);
  return free;
}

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

TEST(Runtime, DroppingAnArrayDoesNotWaitForTheGpu) {
  bool ran = false;
  {
    const Array array = bytes_on_gpu(2 * kMostRetiredBytes);
    queue_flag(&ran);
  }
  EXPECT_FALSE(ran);
  release_memory(kGpu);
  EXPECT_TRUE(ran);
}

TEST(Runtime, FreesDroppedArraysInALaterAllocationOnceThereAreEnough) {
  release_memory(kGpu);
  const std::size_t before = drivers_free_bytes();
  bool ran = false;
  queue_flag(&ran);
  for (int i = 0; i < 4; ++i) bytes_on_gpu(kMostRetiredBytes / 4);
  EXPECT_FALSE(ran);
  EXPECT_EQ(drivers_free_bytes(), before - kMostRetiredBytes);
  EXPECT_EQ(free_memory(kGpu), before);
  const Array next = bytes_on_gpu(1);
  EXPECT_TRUE(ran);
  EXPECT_EQ(drivers_free_bytes(), before - 1);
}

TEST(Runtime, FreesDroppedArraysBeforeItRunsOutOfMemory) {
  release_memory(kGpu);
  const std::size_t capacity = harness::exchange_capacity(1500);
  bytes_on_gpu(1000);
  EXPECT_NO_THROW(bytes_on_gpu(1000));
  EXPECT_NO_THROW(runtime::allocate_scratch(1000, {kGpu}));
  harness::exchange_capacity(capacity);
}

TEST(Runtime, FreesScratchInTheOrderOfItsStream) {
  release_memory(kGpu);
  const std::size_t before = drivers_free_bytes();
  bool ran = false;
  queue_flag(&ran);
  cudaMemsetAsync(runtime::allocate_scratch(1000, {kGpu}).get(), 0, 1000, nullptr);
  EXPECT_FALSE(ran);
  EXPECT_EQ(drivers_free_bytes(), before - 1000);
  synchronize({kGpu});
  EXPECT_EQ(drivers_free_bytes(), before);
}

TEST(Runtime, WaitsForAnEventOnItsOwnGpu) {
  const runtime::Handle event = runtime::create_event(Device::cuda(1));
  runtime::record_event(event.get(), {Device::cuda(1)});
  EXPECT_NO_THROW(runtime::wait_for_event(event.get(), Device::cuda(1)));
}

TEST(Runtime, SaysWhichGpuItHasNoCodeFor) {
  const Setting setting("HARNESS_NO_CODE_FOR", "1");
  EXPECT_EQ(device_problem(Device::cpu()), "");
  EXPECT_EQ(device_problem(Device::cuda(0)), "");
  EXPECT_NE(device_problem(Device::cuda(1)).find("has no code"), std::string::npos);
  EXPECT_NE(device_problem(Device::cuda(2)).find("invalid device"), std::string::npos);
}

TEST(Runtime, TellsAnOldDriverFromNone) {
  {
    const Setting setting("HARNESS_DRIVER", "12040");
    EXPECT_EQ(backends().cuda_driver, "12.4");
    EXPECT_NE(backends().cuda_problem.find("CUDA 12.4, and this build is for CUDA 13.0"),
              std::string::npos);
  }
  const Setting setting("HARNESS_DRIVER", "0");
  EXPECT_EQ(backends().cuda_driver, "");
  EXPECT_EQ(backends().cuda_problem, "there is no NVIDIA driver");
}

TEST(Runtime, StatisticsWaitOnlyForTheOffsetsAndTheResult) {
  const Array rows = copy_to(
      host_array(random_values(900, DType::kFloat32), {450, 2}, DType::kFloat32).view(), kGpu);
  const std::vector<int64_t> starts{0, 200, 450};
  const Array offsets = copy_to({starts.data(), {3}}, kGpu);
  harness::take_usage();
  compute_stats({rows.view(), rows.view(), offsets.view()}, {{3}, {{true, true}}}, {kGpu});
  const harness::Usage usage = harness::take_usage();
  EXPECT_EQ(usage.launches, 10);    // Five each for the actions and the state.
  EXPECT_EQ(usage.allocations, 2);  // The delta columns, and the workspace.
  EXPECT_EQ(usage.waits, 2);
  synchronize({kGpu});
}

}  // namespace
}  // namespace stepform::test
