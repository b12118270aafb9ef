#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "kernels/cuda/tuning.hpp"
#include "tests/cpp/backend.hpp"
#include "tests/cpp/reference.hpp"

namespace stepform::test {
namespace {

struct Case {
  std::vector<int64_t> offsets{0, 1, 1, 4, 34, 90};
  std::vector<int64_t> frames{0, 1, 3, 4, 20, 33, 34, 89};
  int64_t width = 7;
  int64_t pad_to = 0;
  ChunkWindow window{10};
  DType in = DType::kFloat32;
  DType out = DType::kFloat32;
  int64_t shift = 0;
  bool transposed = false;
  bool clamps = false;
  int64_t row_gap = 0;  ///< Elements between one row of the actions and the next.
};

class GatherChunks : public BackendTest {
 protected:
  /// Runs a case with delta on two dimensions in three, and with both tables.
  void check(const Case& c) {
    constexpr int64_t kStateWidth = 5;
    const int64_t frames = c.offsets.back();
    const int64_t batch = std::ssize(c.frames);
    const int64_t horizon = c.window.horizon;
    const int64_t width = std::max(c.width, c.pad_to);
    const int64_t state_width = std::max(kStateWidth, c.pad_to);
    const Values base = random_values(frames * (c.width + c.row_gap) - c.row_gap, c.in, 0, 8);
    const Dims strides = c.transposed ? Dims{1, frames} : Dims{c.width + c.row_gap, 1};
    const Values actions = strided_values(base, 0, {frames, c.width}, strides);
    const Values state = random_values(frames * kStateWidth, c.in, 0, 8, 1);
    std::vector<int64_t> columns(c.width);
    for (int64_t d = 0; d < c.width; ++d) columns[d] = d % 3 == 1 ? -1 : d % kStateWidth;
    const ReferenceTable action_table(c.shift % 2 == 0 ? horizon + 1 : 0, c.width + c.shift,
                                      c.clamps);
    const ReferenceTable state_table(0, kStateWidth);
    const DType compute = compute_dtype(c.in, c.out);

    const bool has_history = !c.window.state_steps.empty();
    const int64_t states = has_history ? std::ssize(c.window.state_steps) : 1;
    const View out_state =
        output(c.out, has_history ? Dims{batch, states, state_width} : Dims{batch, state_width});
    Chunks out{output(c.out, {batch, horizon, width}, c.shift), out_state,
               output(DType::kBool, {batch, horizon})};
    if (has_history) out.state_is_pad = output(DType::kBool, {batch, states});
    gather_chunks({strided_view(input(base, c.in, {std::ssize(base)}, c.shift), 0,
                                {frames, c.width}, strides),
                   input(state, c.in, {frames, kStateWidth}), indices(c.offsets)},
                  indices(c.frames), c.window,
                  {indices(columns), input(action_table.cells, compute, action_table.shape),
                   input(state_table.cells, compute, state_table.shape)},
                  out, context);

    Values expected(batch * horizon * width);
    Values expected_state(batch * states * state_width);
    Values expected_state_pad;
    Values expected_pad;
    for (int64_t chunk = 0; chunk < batch; ++chunk) {
      if (c.frames[chunk] < 0 || c.frames[chunk] >= frames) {
        std::fill_n(&expected[chunk * horizon * width], horizon * width, NAN);
        std::fill_n(&expected_state[chunk * states * state_width], states * state_width, NAN);
        expected_state_pad.insert(expected_state_pad.end(), states, 1);
        expected_pad.insert(expected_pad.end(), horizon, 1);
        continue;
      }
      const double* now = &state[c.frames[chunk] * kStateWidth];
      for (const auto [row, is_pad] : reference_history(c.offsets, c.window, c.frames[chunk])) {
        double* values = &expected_state[expected_state_pad.size() * state_width];
        for (int64_t s = 0; s < kStateWidth; ++s)
          values[s] = state_table.apply(state[row * kStateWidth + s], 0, s);
        expected_state_pad.push_back(is_pad ? 1 : 0);
      }
      for (int64_t step = 0; step < horizon; ++step) {
        const auto [row, is_pad] = reference_step(c.offsets, c.window, c.frames[chunk], step);
        expected_pad.push_back(is_pad ? 1 : 0);
        for (int64_t d = 0; d < c.width; ++d) {
          const double delta = actions[row * c.width + d] - (columns[d] < 0 ? 0 : now[columns[d]]);
          expected[(chunk * horizon + step) * width + d] =
              action_table.apply(rounded(delta, compute_dtype(c.in, c.in)), step, d);
        }
      }
    }
    EXPECT_TRUE(close(result(out.actions), expected, c.out));
    EXPECT_TRUE(close(result(out_state), expected_state, c.out));
    EXPECT_EQ(result(out.is_pad), expected_pad);
    if (out.state_is_pad) {
      EXPECT_EQ(result(*out.state_is_pad), expected_state_pad);
    }
    forget();
  }

  EpisodesView one_two_three() {
    return {input({1, 2, 3}, DType::kFloat32, {3, 1}), std::nullopt, indices({0, 3})};
  }

  Chunks chunks(int64_t batch, int64_t horizon) {
    return {output(DType::kFloat32, {batch, horizon, 1}), std::nullopt,
            output(DType::kBool, {batch, horizon})};
  }
};

STEPFORM_BACKEND_SUITE(GatherChunks);

TEST_P(GatherChunks, SweepsWidthsWindowsAndMisalignment) {
  int turn = 0;
  for (const int64_t width : {1, 3, 7, 8, 14, 23, 32, 300}) {
    for (const ChunkWindow& window :
         {ChunkWindow{1}, {50}, {9, -4}, {16, 0, 10}, {3, -7, 4}, {70, -30, 60}}) {
      SCOPED_TRACE(testing::Message() << "width " << width << ", turn " << ++turn);
      check({.width = width,
             .pad_to = turn % 4 == 0 ? 32 : 0,
             .window = window,
             .shift = turn % 5,
             .transposed = turn % 7 == 0,
             .clamps = turn % 5 == 2});
    }
  }
}

TEST_P(GatherChunks, TakesStridesAndHistories) {
  int turn = 0;
  for (const int64_t width : {1, 7, 32, 129}) {
    for (const ChunkWindow& window : {ChunkWindow{16, 0, 1, 2},
                                      {23, -5, 1, 3, {-4, -2, 0}},
                                      {9, -4, 4, 3, {0}},
                                      {3, -70, 1, 7, {-1, -60, -1}},
                                      {1, 0, 1, 1, std::vector<int64_t>(kMaxStateSteps, -3)},
                                      {2, -kMaxHorizon, 1, kMaxHorizon - 1, {-kMaxHorizon, 0}}}) {
      SCOPED_TRACE(testing::Message() << "width " << width << ", turn " << ++turn);
      check({.frames = {0, 1, 3, 4, 5, 20, 33, 34, 36, 40, 58, 59, 60, 89},
             .width = width,
             .pad_to = turn % 5 == 0 ? 32 : 0,
             .window = window,
             .in = turn % 11 == 0 ? DType::kFloat64 : DType::kFloat32,
             .out = turn % 7 == 0 ? DType::kBFloat16 : DType::kFloat32,
             .shift = turn % 4,
             .transposed = turn % 13 == 0});
    }
  }
}

TEST_P(GatherChunks, ReachesAsFarBackAsTheLimitInALongerEpisode) {
  constexpr int64_t kFrames = kMaxHorizon + 9;
  Values numbers(kFrames);
  std::iota(numbers.begin(), numbers.end(), 0);
  const View rows = input(numbers, DType::kFloat32, {kFrames, 1});
  Chunks out = chunks(2, 2);
  out.state = output(DType::kFloat32, {2, 1, 1});
  out.state_is_pad = output(DType::kBool, {2, 1});
  gather_chunks({rows, rows, indices({0, 3, kFrames})}, indices({kMaxHorizon + 2, kMaxHorizon + 8}),
                {2, 0, 1, 5, {-kMaxHorizon}}, {}, out, context);
  EXPECT_EQ(result(out.actions),
            (Values{kMaxHorizon + 2, kMaxHorizon + 7, kMaxHorizon + 8, kMaxHorizon + 8}));
  EXPECT_EQ(result(*out.state), (Values{3, 8}));
  EXPECT_EQ(result(*out.state_is_pad), (Values{1, 0}));
}

TEST_P(GatherChunks, CutsDenseRowsIntoTilesOfEverySize) {
  int turn = 0;
  for (const int64_t width : {2, 5, 14, 25, 127, 128, 129}) {
    for (const int64_t horizon : {20, 45, 130}) {
      SCOPED_TRACE(testing::Message() << "width " << width << ", horizon " << horizon);
      ++turn;
      check({.offsets = {0, 1, 200, 400},
             .frames = {0, 1, 9, 30, 210, 250, 399},
             .width = width,
             .pad_to = turn % 4 == 0 ? width + 3 : 0,
             .window = {horizon, turn % 2 == 0 ? -7 : 0, 1, turn % 4 == 1 ? 3 : 1},
             .out = turn % 5 == 0 ? DType::kBFloat16 : DType::kFloat32,
             .shift = turn % 4,
             .clamps = turn % 3 == 0});
    }
  }
}

TEST_P(GatherChunks, ConvertsBetweenDTypes) {
  for (const DType in : {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16,
                         DType::kInt32, DType::kBool}) {
    for (const DType out : kFloatingDTypes) {
      SCOPED_TRACE(testing::Message() << to_string(in) << " to " << to_string(out));
      check({.pad_to = 9, .in = in, .out = out, .shift = 3});
    }
  }
}

TEST_P(GatherChunks, FindsTheEpisodeAmongMany) {
  Case c{.offsets = {0}, .frames = {}, .width = 2, .window = {4, -1}};
  for (int episode = 0; episode < 17000; ++episode)
    c.offsets.push_back(c.offsets.back() + episode % 4);
  for (int64_t frame = 0; frame < c.offsets.back(); frame += 199) c.frames.push_back(frame);
  c.frames.push_back(c.offsets.back() - 1);
  check(c);
}

TEST_P(GatherChunks, SplitsALargeBatch) {
  Case c{.frames = std::vector<int64_t>(90), .width = 23, .pad_to = 32, .window = {100}};
  std::iota(c.frames.begin(), c.frames.end(), 0);
  context.threads = 3;
  check(c);
}

/// Frames of the default episodes, in no order.
std::vector<int64_t> scattered_frames(int64_t batch) {
  std::vector<int64_t> frames(batch);
  for (int64_t i = 0; i < batch; ++i) frames[i] = i * 37 % 90;
  return frames;
}

TEST_P(GatherChunks, TakesManyChunksInABlock) {
  using kernels::cuda::kBlocksToFill;
  using kernels::cuda::kDenseBlocks;
  int turn = 0;
  for (const auto& [width, pad_to] : {std::pair{7, 0}, {7, 32}, {14, 15}, {23, 0}, {45, 47}}) {
    for (const DType out : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
      SCOPED_TRACE(testing::Message() << "width " << width << ", turn " << ++turn);
      // On a GPU the small batch has rounds that are not full, and the large one several full ones.
      const int64_t batch =
          turn % 4 == 0 ? 2 * kBlocksToFill + 1 : 300 / std::max(width, pad_to) * kDenseBlocks + 2;
      check({.frames = scattered_frames(context.device.is_cuda() ? batch : 11),
             .width = width,
             .pad_to = pad_to,
             .window = {turn % 2 == 0 ? 50 : 49, turn % 5 == 0 ? -3 : 0, 1, turn % 4 == 1 ? 2 : 1,
                        turn % 4 == 2 ? std::vector<int64_t>{-9, -1, 0} : std::vector<int64_t>{}},
             .out = out,
             .shift = turn % 4,
             .clamps = turn % 5 == 1,
             .row_gap = turn % 7 == 0 ? 3 : 0});
    }
  }
}

TEST_P(GatherChunks, CutsTheSmallestAndTheMostPaddedChunks) {
  const int64_t batch = context.device.is_cuda() ? 130 * kernels::cuda::kBlocksToFill : 9;
  check({.frames = scattered_frames(batch), .width = 1, .window = {1}});
  check({.width = 3, .pad_to = 700, .window = {5, -20}, .shift = 1});
  check({.width = 3, .pad_to = 2100, .window = {2}});
}

TEST_P(GatherChunks, FlagsBadFramesAmongGoodOnes) {
  if (!context.device.is_cuda()) GTEST_SKIP() << "the CPU throws instead";
  for (const int64_t width : {7, 45, 300}) {
    Case c{.frames = scattered_frames(width > 100 ? 14 : 7 * kernels::cuda::kDenseBlocks),
           .width = width,
           .pad_to = width + 2,
           .window = width == 45 ? ChunkWindow{49} : ChunkWindow{49, 0, 1, 2, {-2, 0}},
           .out = DType::kBFloat16};
    for (std::size_t i = 2; i < c.frames.size(); i += 5) c.frames[i] = i % 2 == 0 ? -1 : 90;
    check(c);
  }
}

TEST_P(GatherChunks, KeepsTheSignOfZeroWithoutATable) {
  const Chunks out = chunks(1, 2);
  gather_chunks({input({-0.0, 0.0}, DType::kFloat32, {2, 1}), std::nullopt, indices({0, 2})},
                indices({0}), {2}, {}, out, context);
  const Values values = result(out.actions);
  EXPECT_TRUE(std::signbit(values[0]));
  EXPECT_FALSE(std::signbit(values[1]));
}

TEST_P(GatherChunks, AcceptsAnEmptyBatch) { check({.frames = {}}); }

TEST_P(GatherChunks, FlagsRepeatedActions) {
  const Chunks out = chunks(1, 3);
  gather_chunks(one_two_three(), indices({2}), {3}, {}, out, context);
  EXPECT_EQ(result(out.actions), (Values{3, 3, 3}));
  EXPECT_EQ(result(out.is_pad), (Values{0, 1, 1}));
}

TEST_P(GatherChunks, ReportsFramesOutOfRange) {
  const Chunker chunker(one_two_three(), {.window = {2}}, context);
  const Chunks out = chunks(4, 2);
  const View frames = indices({0, 3, INT64_MIN, INT64_MAX});
  if (!context.device.is_cuda()) {
    const Values untouched = result(out.actions);
    EXPECT_ERROR(FrameError, "frames[1] is 3, but the episodes have 3", chunker(frames, out));
    EXPECT_EQ(result(out.actions), untouched);
    return;
  }
  chunker(frames, out, context);
  EXPECT_ERROR(FrameError, "3 frame(s) out of range", chunker.check());
  EXPECT_NO_THROW(chunker.check());
  EXPECT_TRUE(close(result(out.actions), {1, 2, NAN, NAN, NAN, NAN, NAN, NAN}, DType::kFloat32));
  EXPECT_EQ(result(out.is_pad), (Values{0, 0, 1, 1, 1, 1, 1, 1}));
}

TEST_P(GatherChunks, StaysInsideTheArraysWhateverTheOffsets) {
  EpisodesView episodes = one_two_three();
  episodes.offsets = indices({-50, 1000});
  const Chunks out = chunks(1, 5);
  gather_chunks(episodes, indices({1}), {5, -2}, {}, out, context);
  EXPECT_EQ(result(out.actions), (Values{1, 1, 2, 3, 3}));
}

/// Ones, with memory after them that cannot be read.
std::shared_ptr<float> fenced_ones(int64_t count) {
  constexpr std::size_t kBytes = 1 << 16;  // A whole number of any system's pages.
  void* pages =
      mmap(nullptr, 2 * kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  float* end = reinterpret_cast<float*>(static_cast<char*>(pages) + kBytes);
  EXPECT_EQ(mprotect(end, kBytes, PROT_NONE), 0);
  std::fill(end - count, end, 1.0F);
  return {end - count, [pages](float* /*ones*/) { munmap(pages, 2 * kBytes); }};
}

TEST(GatherChunksOnTheCpu, ReadsNothingPastTheActionsOrTheTable) {
  constexpr int64_t kFrames = 40;
  constexpr int64_t kSteps = 10;
  const std::vector<int64_t> offsets{0, kFrames};
  for (int64_t width = 1; width <= 41; ++width) {
    const auto actions = fenced_ones(kFrames * width);
    const auto table = fenced_ones(3 * kSteps * width);
    const float* pooled = table.get() + 3 * (kSteps - 1) * width;
    for (const ConstView& cells :
         {ConstView(table.get(), {3, kSteps, width}), ConstView(pooled, {3, width})}) {
      for (int64_t frame = 0; frame < kFrames; ++frame) {
        const std::vector<int64_t> frames{0, frame};
        const Array out(DType::kFloat32, {2, kSteps, width});
        const Array is_pad(DType::kBool, {2, kSteps});
        gather_chunks({{actions.get(), {kFrames, width}}, std::nullopt, {offsets.data(), {2}}},
                      {frames.data(), {2}}, {kSteps}, {std::nullopt, cells, std::nullopt},
                      {out.view(), std::nullopt, is_pad.view()}, {});
        const int64_t size = out.view().size();
        ASSERT_EQ(std::count(out.data<float>(), out.data<float>() + size, 1.0F), size);
      }
    }
  }
}

TEST_P(GatherChunks, RefusesOptionsThatDoNotFit) {
  EpisodesView episodes = one_two_three();
  const auto make = [&](const ChunkerOptions& options) {
    return Chunker(episodes, options, context);
  };
  EXPECT_ERROR(ArgumentError, "horizon must be from 1", make({.window = {0}}));
  EXPECT_ERROR(ArgumentError, "first_step", make({.window = {2, kMaxHorizon + 1}}));
  EXPECT_ERROR(ArgumentError, "stride must be from 1", make({.window = {2, 0, 1, 0}}));
  EXPECT_ERROR(ArgumentError, "stride must be from 1", make({.window = {3, 0, 1, INT64_MAX}}));
  EXPECT_ERROR(ArgumentError, "spans 1048577", make({.window = {1025, 0, 1, 1024}}));
  EXPECT_ERROR(ArgumentError, "not 1048577", make({.window = {2, 0, 1, 1, {0, kMaxHorizon + 1}}}));
  EXPECT_ERROR(ArgumentError, "episodes have no state", make({.window = {2, 0, 1, 1, {0}}}));
  EXPECT_ERROR(ArgumentError, "delta needs a state", make({.delta = {{true}}}));
  episodes.state = episodes.actions;
  EXPECT_ERROR(ArgumentError, "dimension 1, but the actions have width 1",
               make({.delta = {{true, true}}}));
  EXPECT_ERROR(ArgumentError, "state column 4", make({.delta = {{true}, {4}}}));
  const Array two_steps = host_array({1, 1}, {2, 1});
  const Normalizer normalizer({{"per_timestamp_mean", two_steps}, {"per_timestamp_std", two_steps}},
                              {.per_timestamp = true});
  EXPECT_ERROR(ArgumentError, "3 steps, but the per-timestamp statistics have 2",
               make({.window = {3}, .actions = normalizer}));
}

}  // namespace
}  // namespace stepform::test
