// The harness must catch what docs/testing.md says it catches.

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <array>

namespace {

constexpr unsigned kThreads = 32;

template <class Kernel>
cudaError_t launch(Kernel kernel, unsigned blocks, unsigned threads, int* data = nullptr) {
  const cudaLaunchConfig_t config{blocks, threads, 0, nullptr};
  const cudaError_t status = cudaLaunchKernelEx(&config, +kernel, data);
  cudaDeviceSynchronize();
  return status;
}

int* device_ints() {
  void* memory = nullptr;
  cudaMalloc(&memory, kThreads * sizeof(int));
  return static_cast<int*>(memory);
}

TEST(Harness, RejectsLaunchesPastTheLimits) {
  const auto nothing = [](int*) {};
  EXPECT_EQ(launch(nothing, 1, 1024), cudaSuccess);
  EXPECT_EQ(launch(nothing, 1, 1025), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch(nothing, 0, 32), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch(nothing, 1U << 31, 32), cudaErrorInvalidConfiguration);

  cudaLaunchConfig_t config{1, 1, 0, nullptr};
  using Large = std::array<char, 4097>;
  EXPECT_EQ(cudaLaunchKernelEx(&config, +[](Large) {}, Large{}), cudaErrorInvalidConfiguration);
  config.dynamicSmemBytes = 49153;
  EXPECT_EQ(cudaLaunchKernelEx(&config, +[] {}), cudaErrorInvalidConfiguration);
}

TEST(Harness, RunsWorkOnlyWhenItIsWaitedFor) {
  int value = 0;
  const cudaLaunchConfig_t config{1, 1, 0, nullptr};
  cudaLaunchKernelEx(&config, +[](int* out) { *out = 1; }, &value);
  EXPECT_EQ(value, 0);
  cudaStreamSynchronize(nullptr);
  EXPECT_EQ(value, 1);
}

class HarnessDeathTest : public testing::Test {
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(HarnessDeathTest, CatchesASkippedBarrier) {
  const auto kernel = [](int*) {
    if (threadIdx.x != 3) __syncthreads();
  };
  EXPECT_DEATH(launch(kernel, 1, kThreads, device_ints()), "skipped a barrier");
}

#ifdef __SANITIZE_ADDRESS__
TEST_F(HarnessDeathTest, CatchesAccessesOutOfBounds) {
  const auto global = [](int* out) { out[threadIdx.x + 1] = 0; };
  EXPECT_DEATH(launch(global, 1, kThreads, device_ints()), "heap-buffer-overflow");
  const auto shared = [](int* out) {
    __shared__ int tile[kThreads];
    int* volatile pointer = tile;
    out[threadIdx.x] = pointer[threadIdx.x + 1];
  };
  EXPECT_DEATH(launch(shared, 1, kThreads, device_ints()), "global-buffer-overflow");
}

TEST_F(HarnessDeathTest, CatchesAMisalignedPack) {
  const auto kernel = [](int* out) { *reinterpret_cast<uint4*>(out + 1) = {}; };
  EXPECT_DEATH(launch(kernel, 1, 1, device_ints()), "misaligned");
}

TEST_F(HarnessDeathTest, CatchesTheHostReadingDeviceMemory) {
  EXPECT_DEATH(*static_cast<volatile int*>(device_ints()) = 1, "use-after-poison");
}
#endif

#ifdef __SANITIZE_THREAD__
TEST_F(HarnessDeathTest, CatchesAMissingBarrier) {
  const auto kernel = [](int* out) {
    __shared__ int tile[kThreads];
    tile[threadIdx.x] = 1;
    out[threadIdx.x] = tile[kThreads - 1 - threadIdx.x];
  };
  EXPECT_DEATH(launch(kernel, 1, kThreads, device_ints()), "data race");
}

TEST_F(HarnessDeathTest, CatchesARaceBetweenBlocks) {
  const auto kernel = [](int* out) { out[threadIdx.x] += 1; };
  EXPECT_DEATH(launch(kernel, 2, kThreads, device_ints()), "data race");
}
#endif

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_options() {
  return "halt_on_error=1";
}
