// Each kernel on more than 2^31 elements. `make test-large` runs these, with 10 GB of memory.

#include "kernels/scalar.hpp"
#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

constexpr int64_t kWidth = 7;
constexpr int64_t kSteps = 50;
constexpr int64_t kChunks = (int64_t{1} << 31) / (kSteps * kWidth) + 1001;
constexpr int64_t kRows = kChunks * kSteps;
/// Values repeat with a prime period, so an index that wraps at 2^31 or 2^32 meets another one.
constexpr int kPeriod = 251;

class Large : public BackendTest {
 protected:
  template <class T>
  Array counting(const Dims& shape) {
    Array array(dtype_of<T>(), shape);
    for (int64_t i = 0, size = array.view().size(); i < size; ++i) {
      array.data<T>()[i] = kernels::convert<T>(static_cast<int>(i % kPeriod));
    }
    return context.device.is_cuda() ? copy_to(array.view(), context.device) : array;
  }

  /// Compares the start, the middle, and the end, which reaches to either side of element 2^31.
  void expect_each(const Array& array, const std::function<int64_t(int64_t)>& expected) {
    constexpr int64_t kCount = 400'000;
    const View& all = array.view();
    ASSERT_GT(all.size(), int64_t{1} << 31);
    for (const int64_t first : {int64_t{0}, all.size() / 2, all.size() - kCount}) {
      const auto* data = static_cast<const char*>(all.data) + first * size_of(all.dtype);
      const Values values = values_of({data, all.dtype, {kCount}, all.device});
      for (int64_t i = 0; i < kCount; ++i) ASSERT_EQ(values[i], expected(first + i)) << first + i;
    }
  }

  /// Subtracts each cell's dimension.
  View table() {
    Values cells(3 * kWidth);
    for (int64_t d = 0; d < kWidth; ++d) {
      cells[d] = static_cast<double>(d);
      cells[kWidth + d] = 1;
    }
    return input(cells, DType::kFloat32, {3, kWidth});
  }

  /// One chunk at each `kSteps`-th row of a single episode, or round and round a short one.
  void gather(const Array& actions) {
    const int64_t rows = actions.shape()[0];
    std::vector<int64_t> frames(kChunks);
    for (int64_t i = 0; i < kChunks; ++i) frames[i] = i * kSteps % rows;
    const Array out(DType::kBFloat16, {kChunks, kSteps, kWidth}, context.device);
    const Array is_pad(DType::kBool, {kChunks, kSteps}, context.device);
    gather_chunks({actions.view(), std::nullopt, indices({0, rows})}, indices(frames), {kSteps},
                  {std::nullopt, table(), std::nullopt}, {out.view(), std::nullopt, is_pad.view()},
                  context);
    expect_each(out, [&](int64_t i) { return i % (rows * kWidth) % kPeriod - i % kWidth; });
  }
};

STEPFORM_BACKEND_SUITE(Large);

TEST_P(Large, DISABLED_AffineDense) {
  const Array x = counting<BFloat16>({kChunks, kSteps, kWidth});
  affine(x.view(), table(), x.view(), context);
  expect_each(x, [](int64_t i) { return i % kPeriod - i % kWidth; });
}

TEST_P(Large, DISABLED_AffineStrided) {
  const Array x = counting<BFloat16>({kRows + kWidth});
  const Array y(DType::kBFloat16, {kRows, kWidth}, context.device);
  affine(strided_view(x.view(), 0, y.shape(), {1, 1}), table(), y.view(), context);
  expect_each(y, [](int64_t i) { return (i / kWidth + i % kWidth) % kPeriod - i % kWidth; });
}

TEST_P(Large, DISABLED_HoldLast) {
  const Array x = counting<std::uint8_t>({kChunks, kSteps, kWidth});
  const Array y(DType::kUInt8, x.shape(), context.device);
  const auto held = [](int64_t i) { return i - i / kWidth % kSteps % 8 * kWidth; };
  hold_last(x.view(), 8, 1, y.view(), context);
  expect_each(y, [&](int64_t i) { return held(i) % kPeriod; });

  const int64_t last = x.view().size() - 1;
  hold_last(strided_view(x.view(), last, x.shape(), {-kSteps * kWidth, -kWidth, -1}), 8, 1,
            y.view(), context);
  expect_each(y, [&](int64_t i) { return (last - held(i)) % kPeriod; });
}

TEST_P(Large, DISABLED_GatherDenseChunks) { gather(counting<float>({1000 * kSteps, kWidth})); }

TEST_P(Large, DISABLED_GatherChunksOfAnyDType) { gather(counting<std::uint8_t>({kRows, kWidth})); }

TEST_P(Large, DISABLED_MixChunks) {
  // The rows are reversed, so the first chunks that are cut go past element 2^31.
  constexpr int64_t kShort = 1000;
  const Array actions = counting<float>({kShort * kSteps, kWidth});
  const Chunker chunker({actions.view(), std::nullopt, indices({0, kShort * kSteps})},
                        {.window = {kSteps}, .dtype = DType::kBFloat16}, context);
  std::vector<int64_t> frames(kChunks);
  std::vector<int64_t> rows(kChunks);
  for (int64_t i = 0; i < kChunks; ++i) {
    rows[i] = kChunks - 1 - i;
    frames[i] = rows[i] % kShort * kSteps;
  }
  const Array out(DType::kBFloat16, {kChunks, kSteps, kWidth}, context.device);
  const Array is_pad(DType::kBool, {kChunks, kSteps}, context.device);
  mix_chunks({{&chunker, kChunks / 3}, {&chunker, kChunks - kChunks / 3}}, indices(frames),
             indices(rows), {out.view(), std::nullopt, is_pad.view()}, context);
  expect_each(out, [&](int64_t i) { return i % actions.view().size() % kPeriod; });
}

TEST_P(Large, DISABLED_Stats) {
  // Every step sees 0 to 250 equally often, but for the few at the episode's end that repeat 250.
  constexpr int64_t kFrames = int64_t{kPeriod} * 9'000;
  constexpr int64_t kHorizon = 1024;
  const Array actions = counting<float>({kFrames, 1});
  const NormStats stats = compute_stats({actions.view(), std::nullopt, indices({0, kFrames})},
                                        {.window = {kHorizon}, .quantiles = {0.5, 0.99}}, context)
                              .actions;
  static_assert(kFrames * kHorizon * 99 / 100 > int64_t{1} << 31);
  EXPECT_EQ(values_of(stats.at("count").view()), Values{kFrames * kHorizon});
  EXPECT_EQ(values_of(stats.at("q50").view()), Values{125});
  EXPECT_EQ(values_of(stats.at("q99").view()), Values{248});
  int64_t sum = 125 * kFrames * kHorizon;
  for (int64_t frame = 0; frame < kHorizon; ++frame)
    sum += (kHorizon - 1 - frame) * (250 - frame % kPeriod);
  EXPECT_NEAR(values_of(stats.at("mean").view())[0],
              static_cast<double>(sum) / (kFrames * kHorizon), 250e-12);
}

}  // namespace
}  // namespace stepform::test
