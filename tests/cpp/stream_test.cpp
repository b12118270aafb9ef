// Each op must be one launch on the caller's stream, with no allocation or wait. Capturing it in a
// graph proves all of that: anything else is an error, another node, or work that runs too early.

#include <cuda_runtime.h>

#include "tests/cpp/arrow_table.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

class Capture : public BackendTest {
 protected:
  void expect_one_launch(const View& out, const Values& expected, const std::function<void()>& op) {
    ASSERT_EQ(cudaSetDevice(context.device.cuda_index), cudaSuccess);
    cudaStream_t stream = nullptr;
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    context.stream = stream;
    const Values untouched = result(out);

    cudaGraph_t graph = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    EXPECT_NO_THROW(op());
    ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    std::size_t nodes = 0;
    cudaGraphGetNodes(graph, nullptr, &nodes);
    EXPECT_EQ(nodes, 1U);
    cudaDeviceSynchronize();
    EXPECT_EQ(result(out), untouched);

    cudaGraphExec_t executable = nullptr;
    ASSERT_EQ(cudaGraphInstantiate(&executable, graph, 0), cudaSuccess);
    ASSERT_EQ(cudaGraphLaunch(executable, stream), cudaSuccess);
    EXPECT_EQ(result(out), expected);

    context.stream = nullptr;
    cudaGraphExecDestroy(executable);
    cudaGraphDestroy(graph);
    cudaStreamDestroy(stream);
    cudaSetDevice(0);
  }

  const Normalizer halving{{{"mean", host_array({0}, {1})}, {"std", host_array({2}, {1})}},
                           {.convention = Convention::kGr00t}};
};

INSTANTIATE_TEST_SUITE_P(, Capture, testing::Values("cuda"),
                         [](const auto& backend) { return backend.param; });

TEST_P(Capture, HoldLast) {
  const View x = input({1, 2, 3}, DType::kFloat32, {3});
  const View y = output(DType::kFloat32, {3});
  expect_one_launch(y, {1, 1, 3}, [&] { hold_last(x, 2, 0, y, context); });
}

TEST_P(Capture, NormalizerOnceItsTableIsPrepared) {
  const View x = input({2, 4, 6}, DType::kFloat32, {3, 1});
  halving.normalize(x, output(DType::kFloat32, x.shape), context);
  const View y = output(DType::kFloat32, x.shape);
  expect_one_launch(y, {1, 2, 3}, [&] { halving.normalize(x, y, context); });
}

TEST_P(Capture, Poses) {
  const Delta delta{.poses = {{0, Rotation::kRotvec, Rotation::kQuatXyzw}}};
  const View row = input({1, 2, 3, 0, 0, 0}, DType::kFloat32, {1, 6});
  const View frames = indices({0});
  const Chunker chunker({row, row, indices({0, 1})}, {.delta = delta}, context);
  const Chunks out{output(DType::kFloat32, {1, 1, 7}), {}, output(DType::kBool, {1, 1})};
  expect_one_launch(out.actions, {0, 0, 0, 0, 0, 0, 1}, [&] { chunker(frames, out, context); });

  const Normalizer unchanged({{"mean", host_array({0}, {1})}, {"std", host_array({1}, {1})}});
  unchanged.unnormalize(out.actions, row, delta, output(DType::kFloat32, {1, 1, 6}), context);
  const View x = output(DType::kFloat32, {1, 1, 6});
  expect_one_launch(x, {1, 2, 3, 0, 0, 0},
                    [&] { unchanged.unnormalize(out.actions, row, delta, x, context); });
}

TEST_P(Capture, InferencePath) {
  const View y = input({1, 0, 2, 0}, DType::kFloat32, {2, 2});
  const View state = input({10}, DType::kFloat32, {1});
  halving.unnormalize(y, state, {{true}}, output(DType::kFloat32, {2, 1}), context);
  const View x = output(DType::kFloat32, {2, 1});
  expect_one_launch(x, {12, 14}, [&] { halving.unnormalize(y, state, {{true}}, x, context); });
}

TEST_P(Capture, Chunker) {
  const Chunker chunker({input({2, 4, 6}, DType::kFloat32, {3, 1}), std::nullopt, indices({0, 3})},
                        {.window = {2}, .actions = halving}, context);
  const View frames = indices({2, 0});
  const Chunks out{output(DType::kFloat32, {2, 2, 1}), std::nullopt, output(DType::kBool, {2, 2})};
  expect_one_launch(out.actions, {3, 3, 1, 2}, [&] { chunker(frames, out, context); });
}

TEST_P(Capture, SurvivesTheDroppingOfArraysAndReaders) {
  const View x = input({1, 2, 3}, DType::kFloat32, {3});
  const View y = output(DType::kFloat32, {3});
  std::optional<Array> array(std::in_place, DType::kFloat32, Dims{4}, context.device);
  const std::vector<float> values(3);
  ArrowTable table(3);
  const ReadOptions options{.device = context.device};
  std::optional<EpisodeReader> reader(options);
  reader->append(table.scalars("action", "f", values.data()).stream());
  expect_one_launch(y, {1, 1, 3}, [&] {
    array.reset();
    reader.reset();
    hold_last(x, 2, 0, y, context);
  });
}

TEST_P(Capture, MemoryOutlastsTheKernelsThatAnyStreamHasQueued) {
  ASSERT_EQ(cudaSetDevice(context.device.cuda_index), cudaSuccess);
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  const View y = output(DType::kFloat32, {1});
  {
    const Array x = copy_to(host_array({6}, {1}, DType::kFloat32).view(), context.device);
    const Normalizer normalizer({{"mean", host_array({2}, {1})}, {"std", host_array({2}, {1})}},
                                {.convention = Convention::kGr00t});
    normalizer.table(Direction::kNormalize, false, 1, DType::kFloat32, context);
    normalizer.normalize(x.view(), y, {context.device, stream});
  }
  input({-1}, DType::kFloat32, {1});  // It would take the place of x, if that were free.
  release_memory(context.device);
  EXPECT_EQ(result(y), Values{2});
  cudaStreamDestroy(stream);
  cudaSetDevice(0);
}

TEST_P(Capture, RunningOutOfMemoryLeavesTheGpuUsable) {
  EXPECT_ERROR(CudaError, "out of memory", Array(DType::kFloat32, {1LL << 40}, context.device));
  EXPECT_EQ(values_of(input({1}, DType::kFloat32, {1})), Values{1});
}

}  // namespace
}  // namespace stepform::test
