// The harness must catch what docs/testing.md says it catches.

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <array>
#include <vector>

namespace {

constexpr unsigned kThreads = 32;

template <class Kernel>
cudaError_t launch(Kernel kernel, unsigned blocks, unsigned threads, int* data = nullptr,
                   std::size_t shared_bytes = 0) {
  const cudaLaunchConfig_t config{blocks, threads, shared_bytes, nullptr};
  const cudaError_t status = cudaLaunchKernelEx(&config, +kernel, data);
  cudaDeviceSynchronize();
  return status;
}

int* device_ints() {
  void* memory = nullptr;
  cudaMalloc(&memory, kThreads * sizeof(int));
  return static_cast<int*>(memory);
}

constexpr unsigned kAll = ~0U;

int own_thread() { return static_cast<int>(threadIdx.x); }
int* shared_ints() { return static_cast<int*>(harness::dynamic_shared_memory()); }

/// Expects each of a block's threads to get from `Function` what `expected` gives for its index.
template <class Function, class Expected>
void expect_in_each_thread(int threads, Function /*function*/, Expected expected) {
  std::vector<int> results(threads);
  const auto kernel = [](int* out) {
    out[threadIdx.x] = static_cast<int>(Function{}(own_thread()));
  };
  ASSERT_EQ(launch(kernel, 1, threads, results.data(), threads * sizeof(int)), cudaSuccess);
  for (int t = 0; t < threads; ++t)
    EXPECT_EQ(results[t], static_cast<int>(expected(t))) << "thread " << t;
}

TEST(Harness, ShufflesWithinEachWarpAndSection) {
  expect_in_each_thread(
      64, [](int t) { return __shfl_sync(kAll, t, 37); }, [](int t) { return t / 32 * 32 + 5; });
  expect_in_each_thread(
      64, [](int t) { return __shfl_sync(kAll, t, 1, 8); }, [](int t) { return t / 8 * 8 + 1; });
  expect_in_each_thread(
      64, [](int t) { return __shfl_up_sync(kAll, t, 3, 16); },
      [](int t) { return t % 16 < 3 ? t : t - 3; });
  expect_in_each_thread(
      64, [](int t) { return __shfl_down_sync(kAll, t, 3); },
      [](int t) { return t % 32 > 28 ? t : t + 3; });
  expect_in_each_thread(
      64, [](int t) { return __shfl_xor_sync(kAll, t, 8, 8); }, [](int t) { return t & ~8; });
  const auto warp_sum = [](int t) {
    double sum = t + 0.5;
    for (int bit = 16; bit > 0; bit /= 2) sum += __shfl_xor_sync(kAll, sum, bit);
    return sum;
  };
  expect_in_each_thread(64, warp_sum, [](int t) { return t < 32 ? 512 : 1536; });
}

TEST(Harness, VotesAmongTheLanesOfAMask) {
  expect_in_each_thread(
      40, [](int t) { return __ballot_sync(kAll, t % 4 == 0); },
      [](int t) { return t < 32 ? 0x11111111 : 0x11; });
  expect_in_each_thread(
      64, [](int t) { return __any_sync(kAll, t == 40); }, [](int t) { return t >= 32; });
  expect_in_each_thread(
      64, [](int t) { return __all_sync(kAll, t != 40); }, [](int t) { return t < 32; });
  const auto diverged = [](int t) {
    if (t >= 20) return 0U;
    const unsigned own = t < 4 ? __ballot_sync(0xF, true) : 0;
    return own + __ballot_sync(kAll, t == 19);
  };
  expect_in_each_thread(32, diverged,
                        [](int t) { return (t < 4 ? 0xF : 0) + (t < 20 ? 1 << 19 : 0); });
}

TEST(Harness, SharesDynamicMemoryAcrossBarriers) {
  const auto reversed = [](int t) {
    shared_ints()[t] = t;
    __syncwarp();
    const int neighbour = shared_ints()[t ^ 1];
    __syncwarp();
    shared_ints()[t] = neighbour;
    __syncthreads();
    return shared_ints()[blockDim.x - gridDim.x - t];
  };
  expect_in_each_thread(96, reversed, [](int t) { return (95 - t) ^ 1; });
  expect_in_each_thread(1, [](int) { return shared_ints()[0]; }, [](int) { return 0xCDCDCDCD; });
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

TEST_F(HarnessDeathTest, CatchesLanesThatDisagree) {
  const auto skips = [](int*) {
    if (threadIdx.x != 3) __ballot_sync(kAll, true);
    __syncthreads();
  };
  EXPECT_DEATH(launch(skips, 1, kThreads), "a lane skipped");
  const auto reads_outside = [](int*) { __shfl_sync(1U << threadIdx.x, 0, 0); };
  EXPECT_DEATH(launch(reads_outside, 1, kThreads), "took no part");
  EXPECT_DEATH(launch([](int*) { __syncwarp(1); }, 1, kThreads), "not in its own mask");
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
  const auto dynamic = [](int*) { shared_ints()[threadIdx.x] = 0; };
  EXPECT_DEATH(launch(dynamic, 1, kThreads, nullptr, (kThreads - 1) * sizeof(int)),
               "heap-buffer-overflow");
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

TEST_F(HarnessDeathTest, CatchesAVoteTakenForABarrier) {
  const auto kernel = [](int* out) {
    shared_ints()[threadIdx.x] = 1;
    __ballot_sync(kAll, true);
    out[threadIdx.x] = shared_ints()[threadIdx.x ^ 1];
  };
  EXPECT_DEATH(launch(kernel, 1, kThreads, device_ints(), kThreads * sizeof(int)), "data race");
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
