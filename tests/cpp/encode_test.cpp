// `Normalizer::encode` and `decode`, on chunks that a caller already has.

#include <array>
#include <cmath>

#include "tests/cpp/backend.hpp"

namespace stepform::test {
namespace {

constexpr int64_t kHorizon = 45;
constexpr int64_t kChunks = 4;
constexpr int64_t kStateWidth = 9;

std::vector<Delta> deltas() {
  return {{},
          {{true, false, true}, {4, 0, 1}},
          {.dimensions = {false, false, false, false, false, false, false, true},
           .poses = {{0, Rotation::kRotvec, Rotation::kQuatWxyz, PoseFrame::kBody, 2}},
           .angles = {{6, 0.75}}}};
}

Normalizer per_step(int64_t width, const NormalizerOptions& options) {
  const auto field = [&](double low, double high) {
    return host_array(random_values(kHorizon * width, DType::kFloat64, low, high),
                      {kHorizon, width});
  };
  NormalizerOptions own = options;
  own.mode = Mode::kMinMax;
  own.per_timestamp = true;
  return Normalizer({{"per_timestamp_min", field(-3, -1)}, {"per_timestamp_max", field(1, 3)}},
                    own);
}

ConstView from_step(const View& chunks, int64_t step) {
  ConstView rest = chunks;
  rest.data = static_cast<const char*>(rest.data) + step * rest.strides[1] * size_of(rest.dtype);
  rest.shape[1] -= step;
  return rest;
}

ConstView first_chunk(ConstView batch) {
  batch.shape[0] = 1;
  return batch;
}

using Encode = BackendTest;
STEPFORM_BACKEND_SUITE(Encode);

// Rows of 150 columns are too wide for a tile on the stack.
TEST_P(Encode, GivesAChunkersBitsFromAnyStepAndComesBack) {
  int turn = 0;
  for (const Delta& delta : deltas()) {
    for (const int64_t width : {9, 150, 300}) {
      SCOPED_TRACE(turn);
      const DType dtype = kFloatingDTypes[turn++ % 4];
      const int64_t frames = kChunks * kHorizon;
      const int64_t model = model_width(delta, width, kStateWidth);
      const int64_t padded = model + int64_t{11} * (turn % 2);
      const Normalizer normalizer = per_step(model, {.clip = turn % 3 == 0 ? 1.0 : 100.0});
      const Values actions = random_values(frames * width, dtype, -1, 1);
      const View state =
          input(random_values(frames * kStateWidth, dtype, -1, 1, 1), dtype, {frames, kStateWidth});
      const Chunker chunker({input(actions, dtype, {frames, width}), state, indices({0, frames})},
                            {.window = {kHorizon},
                             .delta = delta,
                             .actions = normalizer,
                             .pad_to = padded,
                             .dtype = dtype},
                            context);
      const Chunks cut{output(dtype, {kChunks, kHorizon, padded}),
                       {},
                       output(DType::kBool, {kChunks, kHorizon})};
      chunker(indices({0, kHorizon, 2 * kHorizon, 3 * kHorizon}), cut, context);
      const Values expected = result(cut.actions);

      const View chunks = input(actions, dtype, {kChunks, kHorizon, width});
      const View own_state =
          strided_view(state, 0, {kChunks, kStateWidth}, {kHorizon * kStateWidth, 1});
      const View y = output(dtype, cut.actions.shape);
      normalizer.encode(chunks, own_state, delta, y, 0, context);
      EXPECT_EQ(result(y), expected);
      const View x = output(dtype, chunks.shape);
      normalizer.decode(y, own_state, delta, x, 0, context);
      const Values back = result(x);
      for (int64_t i = 0; i < frames * width && turn % 3 != 0 && size_of(dtype) >= 4; ++i) {
        if (i % width != 6) {  // That may be an angle.
          ASSERT_NEAR(back[i], actions[i], 1e-5) << i;
        }
      }

      const View late = output(dtype, {1, kHorizon - 5, padded});
      normalizer.encode(first_chunk(from_step(chunks, 5)), first_chunk(own_state), delta, late, 5,
                        context);
      EXPECT_EQ(result(late), Values(&expected[5 * padded], &expected[kHorizon * padded]));
      const View few = output(dtype, {1, 3, width});
      normalizer.decode(late, first_chunk(own_state), delta, few, 5, context);
      EXPECT_EQ(result(few), Values(&back[5 * width], &back[8 * width]));
      EXPECT_ERROR(ArgumentError, "46 steps",
                   normalizer.encode(chunks, own_state, delta, y, 1, context));
      forget();
    }
  }
}

TEST_P(Encode, AnInfiniteOutputIsNoCommand) {
  for (const Delta& delta : deltas()) {
    for (const Convention convention : {Convention::kOpenpi, Convention::kGr00t}) {
      for (const DType dtype : kFloatingDTypes) {
        const int64_t model = model_width(delta, 9, kStateWidth);
        Values y(kHorizon * model, 0.5);
        for (int64_t step = 0; step < kHorizon; ++step) {
          y[step * model + model - 1] = std::array{HUGE_VAL, -HUGE_VAL, std::nan("")}[step % 3];
        }
        const View x = output(dtype, {kHorizon, 9});
        per_step(model, {.convention = convention})
            .decode(input(y, dtype, {kHorizon, model}),
                    input(Values(kStateWidth), dtype, {kStateWidth}), delta, x, 0, context);
        const Values commands = result(x);
        for (int64_t i = 0; i < std::ssize(commands); ++i)
          ASSERT_EQ(std::isnan(commands[i]), i % 9 == 8) << i;
      }
    }
  }
}

}  // namespace
}  // namespace stepform::test
