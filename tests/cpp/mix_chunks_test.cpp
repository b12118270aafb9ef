#include <algorithm>
#include <deque>
#include <numeric>
#include <random>

#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

constexpr int64_t kFrames = 40;

class MixChunks : public BackendTest {
 protected:
  /// Each has other values and another width, and some a delta or an angle.
  MixedSource add_source(int64_t count, int64_t horizon, int64_t pad_to, DType dtype) {
    const int seed = static_cast<int>(chunkers_.size());
    const Dims shape{kFrames, 1 + seed % 3};
    const auto rows = [&](int own) {
      return input(random_values(count_of(shape), DType::kFloat32, -4, 4, own), DType::kFloat32,
                   shape);
    };
    ChunkerOptions options{.window = {.horizon = horizon, .state_steps = {-3, -1, 0}},
                           .pad_to = pad_to,
                           .dtype = dtype};
    options.delta.dimensions = {seed % 2 == 1};
    if (seed % 4 == 0) options.delta.angles = {Angle{}};
    chunkers_.emplace_back(
        EpisodesView{rows(2 * seed), rows(2 * seed + 1), indices({0, 9, kFrames})}, options,
        context);
    return {&chunkers_.back(), count};
  }

  Chunks outputs(const Chunker& chunker, int64_t batch, int64_t shift = 0) {
    const ChunkShapes shapes = chunker.shapes(batch);
    const DType dtype = chunker.options().dtype;
    return {.actions = output(dtype, shapes.actions, shift),
            .state = output(dtype, shapes.state.value_or(Dims{})),
            .is_pad = output(DType::kBool, shapes.is_pad),
            .state_is_pad = output(DType::kBool, shapes.state_is_pad.value_or(Dims{}))};
  }

  std::vector<Values> results(const Chunks& out) {
    return {result(out.actions), result(out.state.value_or(View{})), result(out.is_pad),
            result(out.state_is_pad.value_or(View{}))};
  }

  void expect_own_chunks(const std::vector<MixedSource>& sources, int64_t shift) {
    std::mt19937 random(1);
    std::vector<int64_t> frames;
    std::vector<Values> in_turn(4);
    for (const auto& [chunker, count] : sources) {
      std::vector<int64_t> own(count);
      for (int64_t& frame : own) frame = static_cast<int64_t>(random() % kFrames);
      frames.insert(frames.end(), own.begin(), own.end());
      const Chunks out = outputs(*chunker, count);
      (*chunker)(indices(own), out, context);
      auto all = in_turn.begin();
      for (const Values& values : results(out)) {
        all->insert(all->end(), values.begin(), values.end());
        ++all;
      }
    }
    std::vector<int64_t> rows(frames.size());
    std::iota(rows.begin(), rows.end(), 0);
    std::ranges::shuffle(rows, random);
    std::vector<Values> expected = in_turn;
    for (std::size_t key = 0; key < expected.size(); ++key) {
      const int64_t size = std::ssize(in_turn[key]) / std::ssize(rows);
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        std::copy_n(&in_turn[key][i * size], size, &expected[key][rows[i] * size]);
      }
    }
    const Chunks out = outputs(*sources[0].chunker, std::ssize(rows), shift);
    mix_chunks(sources, indices(frames), indices(rows), out, context);
    EXPECT_EQ(results(out), expected);
  }

 private:
  std::deque<Chunker> chunkers_;
};
STEPFORM_BACKEND_SUITE(MixChunks);

TEST_P(MixChunks, EachRowIsItsOwnChunkersChunk) {
  for (const auto& [dtype, pad_to, shift] :
       {std::tuple{DType::kFloat32, 4, 0}, {DType::kFloat32, 4, 1}, {DType::kBFloat16, 3, 0}}) {
    std::vector<MixedSource> sources;
    for (const int64_t count : {0, 5, 1, 0, 14}) {
      sources.push_back(add_source(count, 5, pad_to, dtype));
    }
    expect_own_chunks(sources, shift);
  }
}

TEST_P(MixChunks, ThreadsShareABatchWithinASource) {
  context.threads = 2;
  const int64_t pad_to = context.device.is_cuda() ? 32 : 3000;
  expect_own_chunks(
      {add_source(13, 8, pad_to, DType::kFloat32), add_source(6, 8, pad_to, DType::kFloat32)}, 0);
}

TEST_P(MixChunks, RefusesWhatDoesNotFit) {
  const MixedSource source = add_source(1, 2, 4, DType::kFloat32);
  const Chunks out = outputs(*source.chunker, 2);
  const auto mix = [&](const std::vector<MixedSource>& sources, const std::vector<int64_t>& rows) {
    mix_chunks(sources, indices({0, 1}), indices(rows), out, context);
  };
  EXPECT_ERROR(ArgumentError, "add up to the 2 frames", mix({source}, {0, 1}));
  EXPECT_ERROR(ArgumentError, "the actions output",
               mix({source, add_source(1, 2, 5, DType::kFloat32)}, {0, 1}));
  if (context.device.is_cuda()) {
    const std::vector<Values> untouched = results(out);
    mix({source, source}, {-1, 2});
    EXPECT_EQ(results(out), untouched);
  } else {
    EXPECT_ERROR(ArgumentError, "has 1 twice", mix({source, source}, {1, 1}));
    EXPECT_ERROR(ArgumentError, "but has 2", mix({source, source}, {0, 2}));
  }
}

}  // namespace
}  // namespace stepform::test
