// Poses and angles in chunks, in statistics, and on the way back.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/cpp/reference.hpp"
#include "tests/cpp/reference_rotation.hpp"

namespace stepform::test {
namespace {

constexpr int64_t kWidth = 27;
constexpr int64_t kStateWidth = 25;
constexpr int64_t kAngle = 24;

/// Two arms, of which the first changes its width; then an angle, a delta and a column left alone.
/// Between them, the variants have every form in every role, and every frame.
Delta two_arms(int variant) {
  const auto form = [&](int shift) { return static_cast<Rotation>((variant + shift) % kForms); };
  const auto frame = [&](int shift) { return static_cast<PoseFrame>((variant + shift) % 4); };
  Delta delta{std::vector<bool>(kWidth),
              std::vector<int64_t>(kWidth, 3),
              {{12, form(3), {}, frame(1), 0, form(11), variant % 3 == 0},
               {0, form(0), form(7), frame(0), 12}},
              {{kAngle, variant % 2 == 0 ? 2 * kPi : 0.75}}};
  delta.dimensions[kAngle + 1] = true;
  return delta;
}

/// Any numbers are a rotation, in any form.
struct Recording {
  std::vector<int64_t> offsets;
  DType dtype;
  Values actions;
  Values state;

  explicit Recording(DType dtype = DType::kFloat32, std::vector<int64_t> ends = {0, 1, 40, 40, 75})
      : offsets(std::move(ends)),
        dtype(dtype),
        actions(random_values(offsets.back() * kWidth, dtype, -4, 4, 1)),
        state(random_values(offsets.back() * kStateWidth, dtype, -4, 4, 2)) {}
};

struct ReferencePose {
  Triple position;
  ReferenceRotation rotation;

  ReferencePose(const double* x, Rotation form, bool degrees)
      : position{x[0], x[1], x[2]}, rotation(ReferenceRotation::read(x + 3, form, degrees)) {}

  void make_relative(PoseFrame frame, const ReferencePose& base) {
    if (frame == PoseFrame::kAbsolute) return;
    for (int i = 0; i < 3; ++i) position[i] -= base.position[i];
    if (frame == PoseFrame::kBody) position = base.rotation.inverse() * position;
    rotation = frame == PoseFrame::kWorld ? rotation * base.rotation.inverse()
                                          : base.rotation.inverse() * rotation;
  }

  void expect_near(const ReferencePose& expected, double bound, double magnitude = 1) const {
    EXPECT_LE(rotation.distance(expected.rotation), bound);
    const Triple& p = expected.position;
    EXPECT_LE(length({position[0] - p[0], position[1] - p[1], position[2] - p[2]}),
              bound * std::max(magnitude, length(p)));
  }
};

void expect_model_row(const double* found, const Delta& delta, const double* action,
                      const double* state, DType dtype) {
  const double bound = rotation_bound(dtype);
  for (int64_t at = 0; at < kWidth; ++at, ++found) {
    if (const auto pose = std::ranges::find(delta.poses, at, &Pose::at);
        pose != delta.poses.end()) {
      const Rotation to = pose->to.value_or(pose->rotation);
      ReferencePose expected(action + at, pose->rotation, pose->degrees);
      expected.make_relative(
          pose->frame,
          {state + *pose->state_at, pose->state_rotation.value_or(pose->rotation), pose->degrees});
      ReferencePose(found, to, pose->degrees).expect_near(expected, bound);
      at += 2 + rotation_width(pose->rotation);
      found += 2 + rotation_width(to);
    } else if (at == kAngle) {
      const double period = delta.angles[0].period;
      EXPECT_NEAR(std::remainder(*found - (action[at] - state[at]), period), 0, bound);
      EXPECT_TRUE(-period / 2 <= *found && *found < period / 2);
    } else {
      EXPECT_EQ(*found, rounded(action[at] - (delta.dimensions[at] ? state[3] : 0), dtype));
    }
  }
}

class Poses : public SameBitsTest {
 protected:
  EpisodesView episodes_of(const Recording& data) {
    const int64_t frames = data.offsets.back();
    return {input(data.actions, data.dtype, {frames, kWidth}),
            input(data.state, data.dtype, {frames, kStateWidth}), indices(data.offsets)};
  }

  Values chunks(const Recording& data, const std::vector<int64_t>& frames,
                const ChunkerOptions& options) {
    return same_as_cpu([&] {
      const Chunker chunker(episodes_of(data), options, context);
      const Dims steps{std::ssize(frames), options.window.horizon};
      const Chunks out{output(options.dtype, {steps[0], steps[1], chunker.action_width()}, 1),
                       {},
                       output(DType::kBool, steps)};
      chunker(indices(frames), out, context);
      return result(out.actions);
    });
  }

  /// Undoes `delta` on `[chunks, steps, width]`, with a state for each chunk.
  Values restored(const Values& y, const Values& state, const Delta& delta, int64_t steps,
                  DType dtype) {
    const int64_t width = model_width(delta, kWidth, kStateWidth);
    const int64_t count = std::ssize(state) / kStateWidth;
    const Normalizer unchanged({{"mean", host_array(Values(width), {width})},
                                {"std", host_array(Values(width, 1), {width})}},
                               {.convention = Convention::kGr00t});
    const View x = output(dtype, {count, steps, kWidth}, 1);
    unchanged.unnormalize(input(y, dtype, {count, steps, width}),
                          input(state, dtype, {count, kStateWidth}), delta, x, context);
    return result(x);
  }
};

STEPFORM_BACKEND_SUITE(Poses);

TEST_P(Poses, ChunksMatchTheDefinitionAndComeBack) {
  const std::vector<int64_t> frames{0, 39, 5, 74, 41, 20, 1, 60, 33};
  for (int variant = 0; variant < kForms + 4; ++variant) {
    SCOPED_TRACE(variant);
    const Recording data(variant < kForms ? DType::kFloat32 : DType::kFloat64);
    const Delta delta = two_arms(variant);
    const ChunkWindow window{1 + variant % 10, -(variant % 3), variant % 5 == 0 ? 3 : 1,
                             variant % 2 == 0 ? 1 : 1 + variant % 7};
    const Values y = chunks(data, frames, {.window = window, .delta = delta, .dtype = data.dtype});
    Values states;
    for (const int64_t frame : frames)
      std::copy_n(&data.state[frame * kStateWidth], kStateWidth, std::back_inserter(states));
    const Values x =
        same_as_cpu([&] { return restored(y, states, delta, window.horizon, data.dtype); });

    const double bound = rotation_bound(data.dtype);
    for (int64_t row = 0; row < std::ssize(frames) * window.horizon; ++row) {
      const int64_t frame = frames[row / window.horizon];
      const double* action =
          &data.actions[reference_step(data.offsets, window, frame, row % window.horizon).row *
                        kWidth];
      expect_model_row(&y[row * model_width(delta, kWidth, kStateWidth)], delta, action,
                       &data.state[frame * kStateWidth], data.dtype);
      const double* back = &x[row * kWidth];
      for (const Pose& pose : delta.poses) {
        ReferencePose(back + pose.at, pose.rotation, pose.degrees)
            .expect_near({action + pose.at, pose.rotation, pose.degrees}, bound, 4);
      }
      EXPECT_NEAR(std::remainder(back[kAngle] - action[kAngle], delta.angles[0].period), 0, bound);
      EXPECT_NEAR(back[kAngle + 1], action[kAngle + 1], bound);
      EXPECT_EQ(back[kAngle + 2], action[kAngle + 2]);
    }
    forget();
  }
}

TEST_P(Poses, TheTableThePaddingAndTheCastFollow) {
  const Recording data;
  const Delta delta = two_arms(15);
  const int64_t width = model_width(delta, kWidth, kStateWidth);
  int variant = 0;
  for (const auto& [batch, horizon] : {std::pair{1, 1}, {70, 2}, {19, 13}, {8, 50}, {2, 600}}) {
    std::vector<int64_t> frames(batch);
    std::iota(frames.begin(), frames.end(), 0);
    const Values plain = chunks(data, frames, {.window = {horizon}, .delta = delta});
    const DType dtype = kFloatingDTypes[variant % 4];
    const int64_t padded = width + int64_t{5} * (variant % 3);
    const ReferenceTable table(variant < 2 ? 0 : horizon, width, variant % 2 == 0);
    ++variant;
    Values expected(int64_t{batch} * horizon * padded);
    for (int64_t i = 0; i < std::ssize(plain); ++i) {
      expected[i / width * padded + i % width] =
          table.apply(plain[i], i / width % horizon, i % width);
    }
    const Values found = same_as_cpu([&, batch = batch, horizon = horizon] {
      const Chunks out{output(dtype, {batch, horizon, padded}, 3),
                       output(dtype, {batch, kStateWidth}), output(DType::kBool, {batch, horizon})};
      gather_chunks(
          episodes_of(data), indices(frames), {horizon},
          {.delta_columns = {},
           .action_table = input(table.cells, compute_dtype(data.dtype, dtype), table.shape),
           .state_table = {},
           .plan = DeltaPlan(delta, kWidth, kStateWidth, context)},
          out, context);
      EXPECT_TRUE(close(result(*out.state),
                        {data.state.begin(), data.state.begin() + batch * kStateWidth}, dtype));
      const Values is_pad = result(out.is_pad);
      for (int64_t i = 0; i < std::ssize(is_pad); ++i) {
        EXPECT_EQ(is_pad[i] != 0,
                  reference_step(data.offsets, {horizon}, i / horizon, i % horizon).is_pad);
      }
      return result(out.actions);
    });
    EXPECT_TRUE(close(found, expected, dtype));
  }
}

TEST_P(Poses, ABlockOfAGpuTakesSeveralGroupsOfShortChunks) {
  const Recording data;
  // The harness needs few chunks to fill its GPU. The last group is not full.
  std::vector<int64_t> frames(backends().cuda_architectures == "harness" ? 91 : 4203);
  for (int64_t i = 0; i < std::ssize(frames); ++i) frames[i] = i * 7 % 75;
  const ChunkerOptions options{.window = {2}, .delta = two_arms(4)};
  const Values found = chunks(data, frames, options);
  const Values last = chunks(data, {frames.back()}, options);
  EXPECT_TRUE(std::equal(last.rbegin(), last.rend(), found.rbegin()));
}

TEST_P(Poses, AStrideAndAHistoryPickRowsAndChangeNone) {
  const Recording data;
  const ChunkWindow window{35, -4, 1, 2, {-6, -1}};
  const Chunker chunker(episodes_of(data), {.window = window, .delta = two_arms(3)}, context);
  const std::vector<int64_t> frames{0, 1, 2, 7, 39, 40, 45, 46, 74};
  const ChunkShapes shapes = chunker.shapes(std::ssize(frames));
  const Chunks out{output(DType::kFloat32, shapes.actions),
                   output(DType::kFloat32, shapes.state.value_or(Dims{})),
                   output(DType::kBool, shapes.is_pad),
                   {},
                   output(DType::kBool, shapes.state_is_pad.value_or(Dims{}))};
  chunker(indices(frames), out, context);

  const Values every_step = chunks(data, frames, {.window = {70, -4}, .delta = two_arms(3)});
  const int64_t width = chunker.action_width();
  Values actions;
  Values is_pad;
  Values state;
  Values state_is_pad;
  for (const int64_t frame : frames) {
    for (int64_t step = 0; step < window.horizon; ++step) {
      std::copy_n(&every_step[2 * is_pad.size() * width], width, std::back_inserter(actions));
      is_pad.push_back(reference_step(data.offsets, window, frame, step).is_pad ? 1 : 0);
    }
    for (const ReferenceStep step : reference_history(data.offsets, window, frame)) {
      std::copy_n(&data.state[step.row * kStateWidth], kStateWidth, std::back_inserter(state));
      state_is_pad.push_back(step.is_pad ? 1 : 0);
    }
  }
  EXPECT_EQ(result(out.actions), actions);
  EXPECT_EQ(result(out.is_pad), is_pad);
  EXPECT_EQ(result(*out.state), state);
  EXPECT_EQ(result(*out.state_is_pad), state_is_pad);
}

TEST_P(Poses, AnyDTypeAndTheWidestRows) {
  Recording data(DType::kInt16);
  const ChunkerOptions options{.window = {3}, .delta = two_arms(2)};
  const Values found = chunks(data, {2, 50}, options);
  data.dtype = DType::kFloat32;
  EXPECT_TRUE(close(found, chunks(data, {2, 50}, options), DType::kFloat64));

  Delta many;
  for (int64_t at = 0; at + 6 <= kMaxRelativeWidth; at += 6)
    many.poses.push_back({at, Rotation::kRotvec});
  const Values rows = random_values(kMaxRelativeWidth, DType::kFloat64);
  const View all = input(rows, DType::kFloat64, {1, kMaxRelativeWidth});
  const Chunks out{
      output(DType::kFloat64, {1, 2, kMaxRelativeWidth}), {}, output(DType::kBool, {1, 2})};
  Chunker({all, all, indices({0, 1})}, {.window = {2}, .delta = many, .dtype = DType::kFloat64},
          context)(indices({0}), out, context);
  // A pose that is the state's own gives exactly 0. Two columns of each row are left over.
  EXPECT_EQ(std::ranges::count(result(out.actions), 0.0), 2 * (kMaxRelativeWidth - 2));
}

TEST_P(Poses, AFrameOutsideTheEpisodesIsRefusedOrGivesNan) {
  const Chunker chunker(episodes_of(Recording()), {.window = {2}, .delta = two_arms(0)}, context);
  const Chunks out{
      output(DType::kFloat32, {4, 2, chunker.action_width()}), {}, output(DType::kBool, {4, 2})};
  EXPECT_ERROR(FrameError, "75 frames", chunker(indices({3, -1, 75, 9}), out, context);
               chunker.check());
  if (!context.device.is_cuda()) return;
  const Values y = result(out.actions);
  for (int64_t i = 0; i < std::ssize(y); ++i)
    EXPECT_EQ(std::isnan(y[i]), i >= std::ssize(y) / 4 && i < std::ssize(y) / 4 * 3);
  EXPECT_EQ(result(out.is_pad), (Values{0, 0, 1, 1, 1, 1, 0, 0}));
}

TEST_P(Poses, AnAngleIsHalfOpenAndExactFarFromZero) {
  const Values actions{180, -180, 540, 179.5, 7200000.5, 0, NAN};
  const Chunks out{output(DType::kFloat32, {1, 7, 1}), {}, output(DType::kBool, {1, 7})};
  Chunker({input(actions, DType::kFloat32, {7, 1}), input(Values(7), DType::kFloat32, {7, 1}),
           indices({0, 7})},
          {.window = {7}, .delta = {.angles = {{0, 360}}}}, context)(indices({0}), out, context);
  EXPECT_TRUE(close(result(out.actions), {-180, -180, -180, 179.5, 0.5, 0, NAN}, DType::kFloat64));
}

TEST_P(Poses, TheInverseAppliesTheTableAndMayOverwriteItsInput) {
  // One pose grows by as much as the other shrinks.
  const Delta delta{.poses = {{0, Rotation::kRotvec, Rotation::kRot6dRows},
                              {6, Rotation::kRot6dCols, Rotation::kIntrinsicXyz}}};
  const Dims shape{3, 100, kWidth};
  const Values y = random_values(count_of(shape), DType::kFloat64);
  const Values state = random_values(3 * kStateWidth, DType::kFloat64, -4, 4, 1);
  const ReferenceTable table(100, kWidth, true);
  const View x = input(y, DType::kFloat64, shape);
  affine(x, input(table.cells, DType::kFloat64, table.shape),
         DeltaPlan(delta, kWidth, kStateWidth, context),
         input(state, DType::kFloat64, {3, kStateWidth}), x, context);
  EXPECT_TRUE(close(values_of(x),
                    restored(table.apply(y, shape), state, delta, 100, DType::kFloat64),
                    DType::kFloat32));
}

TEST_P(Poses, TheGradientMatchesFiniteDifferences) {
  constexpr double kStep = 1e-7;
  for (int variant = 0; variant < kForms; ++variant) {
    const Delta delta = two_arms(variant);
    const int64_t width = model_width(delta, kWidth, kStateWidth);
    const Values y = random_values(width, DType::kFloat32, -2, 2, variant);
    const Values state = random_values(kStateWidth, DType::kFloat32, -2, 2, 99);
    const Values weights = random_values(kWidth, DType::kFloat32, -1, 1, 98);
    const auto gradient = [&](DType dtype) {
      return same_as_cpu([&] {
        const View out = output(dtype, {width});
        plan_gradient(input(y, dtype, {width}), DeltaPlan(delta, kWidth, kStateWidth, context),
                      input(state, dtype, {kStateWidth}), input(weights, dtype, {kWidth}), out,
                      context);
        return result(out);
      });
    };
    Values nudged;
    for (int64_t row = 0; row < 2 * width; ++row) {
      nudged.insert(nudged.end(), y.begin(), y.end());
      nudged[row * width + row / 2] += row % 2 == 0 ? kStep : -kStep;
    }
    const Values x = restored(nudged, state, delta, 2 * width, DType::kFloat64);
    const Values wide = gradient(DType::kFloat64);
    const Values narrow = gradient(DType::kFloat32);
    for (int64_t column = 0; column < width; ++column) {
      const auto loss = [&](int64_t row) {
        return std::inner_product(weights.begin(), weights.end(), &x[row * kWidth], 0.0);
      };
      const double expected = (loss(2 * column) - loss(2 * column + 1)) / (2 * kStep);
      EXPECT_NEAR(wide[column], expected, 1e-5 * std::max(1.0, std::abs(expected)))
          << variant << ", column " << column;
      EXPECT_NEAR(narrow[column], expected, 1e-3 * std::max(1.0, std::abs(expected)))
          << variant << ", column " << column;
    }
    forget();
  }
}

TEST_P(Poses, StatisticsAreThoseOfTheChunks) {
  // The quartile is then one of the values. On the CPU they are made in more than one stretch.
  const int64_t count = context.device.is_cuda() ? 101 : 8401;
  const Recording data(DType::kFloat32, {0, 2, 60, count});
  std::vector<int64_t> frames(count);
  std::iota(frames.begin(), frames.end(), 0);
  // Every family is written, and every frame used.
  for (const auto& [variant, at_once] :
       {std::pair{18, true}, {18, false}, {32, true}, {32, false}}) {
    const StatsOptions options{.window = variant == 18 ? ChunkWindow{2} : ChunkWindow{2, -1, 2},
                               .delta = two_arms(variant),
                               .quantiles = {0.25},
                               .with_state = false};
    const Values y = chunks(data, frames, {options.window, options.delta});
    // All at once, or as a shard with no guess.
    const EpisodesView episodes = episodes_of(data);
    StatsEngine engine(kWidth, kStateWidth, options, context.device);
    if (at_once) engine.first_pass(episodes, context);
    for (; !engine.done(); engine.end_pass(context)) engine.add(episodes, context);
    const NormStats stats = engine.result().actions;
    const int64_t cells = std::ssize(y) / count;
    const auto field = [&](const std::string& name) {
      return stats.at(kPerTimestampPrefix + name).data<double>();
    };
    ASSERT_EQ(stats.at("mean").shape(), Dims{cells / 2});
    for (int64_t cell = 0; cell < cells; ++cell) {
      Values values = strided_values(y, cell, {count}, {cells});
      std::ranges::sort(values);
      EXPECT_EQ((Values{field("min")[cell], field("q25")[cell], field("max")[cell]}),
                (Values{values[0], values[count / 4], values.back()}));
      EXPECT_NEAR(field("mean")[cell],
                  std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(count),
                  1e-12);
    }
  }
}

TEST_P(Poses, StatisticsCountTheChunksThatStart) {
  const int64_t count = context.device.is_cuda() ? 90 : 9'000;
  const Recording data(DType::kFloat32, {0, 2, 60, count});
  Values starts(count);
  std::vector<int64_t> frames;
  for (int64_t frame = 0; frame < count; ++frame) {
    if (frame % 7 == 3 || frame % 500 > 450) continue;
    starts[frame] = 1;
    frames.push_back(frame);
  }
  const StatsOptions options{{2, -1, 1, 3}, two_arms(32), Edge::kRepeat, {}, false};
  const Values y = chunks(data, frames, {options.window, options.delta});
  const int64_t cells = std::ssize(y) / std::ssize(frames);
  EpisodesView episodes = episodes_of(data);
  episodes.starts = input(starts, DType::kBool, {count});
  StatsEngine in_shards(kWidth, kStateWidth, options, context.device);
  for (; !in_shards.done(); in_shards.end_pass(context)) in_shards.add(episodes, context);
  for (const Statistics& found : {compute_stats(episodes, options, context), in_shards.result()}) {
    const Values means = values_of(found.actions.at("per_timestamp_mean").view());
    const Values least = values_of(found.actions.at("per_timestamp_min").view());
    for (int64_t cell = 0; cell < cells; ++cell) {
      const Values values = strided_values(y, cell, {std::ssize(frames)}, {cells});
      const double sum = std::accumulate(values.begin(), values.end(), 0.0);
      EXPECT_NEAR(means[cell], sum / static_cast<double>(frames.size()), 1e-12);
      EXPECT_EQ(least[cell], std::ranges::min(values));
    }
  }
}

TEST_P(Poses, StatisticsOfLongChunksAreTheCpus) {
  if (!context.device.is_cuda()) return;
  // At this horizon a GPU's block takes one dimension of a pose.
  const Recording data(DType::kFloat32, {0, 2, 270, 300});
  const StatsOptions options{{50, -3}, two_arms(7), Edge::kMask, {0.02}, false};
  const EpisodesView episodes = episodes_of(data);
  StatsEngine engine(kWidth, kStateWidth, options, context.device);
  engine.first_pass(episodes, context);
  ASSERT_TRUE(engine.done());  // The sample had the same values as the scan.
  const NormStats found = engine.result().actions;
  context = {};
  const NormStats expected = compute_stats(episodes_of(data), options, context).actions;
  for (const std::string name : {"count", "min", "max", "q02"}) {
    for (const std::string& field : {name, kPerTimestampPrefix + name}) {
      EXPECT_EQ(values_of(found.at(field).view()), values_of(expected.at(field).view())) << field;
    }
  }
}

TEST_P(Poses, StatisticsSayWhereARotationCannotBeRead) {
  const StatsOptions options{.delta = {.poses = {{2, Rotation::kQuatWxyz}}}, .quantiles = {}};
  Recording data;
  std::fill_n(&data.state[43 * kStateWidth + 5], 4, 0);
  EXPECT_ERROR(DataError,
               "the state has a rotation that cannot be read in episode 3, frame 3, dimension 5",
               compute_stats(episodes_of(data), options, context));
  data.actions[9 * kWidth + 7] = NAN;
  EXPECT_ERROR(DataError, "the actions have NaN or infinity in episode 1, frame 8, dimension 7",
               compute_stats(episodes_of(data), options, context));
}

TEST(DeltaPlan, ASavedEngineIsOnlyForTheSamePoses) {
  const auto engine = [](const Delta& delta) {
    return StatsEngine(kWidth, kStateWidth, {.delta = delta});
  };
  const Delta delta{.poses = {{0, Rotation::kRotvec}, {6, Rotation::kRotvec}}};
  const std::string saved = engine(delta).save();
  engine({.poses = {delta.poses[1], delta.poses[0]}}).load(saved);
  Delta other = delta;
  other.poses[1].frame = PoseFrame::kWorld;
  EXPECT_ERROR(DataError, "of other options", engine(other).load(saved));
  EXPECT_ERROR(DataError, "of other options", engine({}).load(saved));
  EXPECT_ERROR(DataError, "of other options", engine(delta).load(engine({}).save()));
}

TEST(DeltaPlan, RefusesWhatDoesNotFit) {
  const Pose pose{1, Rotation::kRotvec, Rotation::kMatrix};
  EXPECT_EQ(model_width({.poses = {pose}}, 8, 7), 14);
  EXPECT_EQ(stored_width({.poses = {pose}}, 14), 8);
  EXPECT_ERROR(ArgumentError, "needs the model's columns 1 to 12, but the data has width 12",
               stored_width({.poses = {pose}}, 12));
  EXPECT_ERROR(ArgumentError, "needs action columns 1 to 6, but the actions have width 6",
               model_width({.poses = {pose}}, 6, 7));
  EXPECT_ERROR(ArgumentError, "needs state columns 1 to 6, but the state has width 6",
               model_width({.poses = {pose}}, 7, 6));
  EXPECT_ERROR(ArgumentError, "the angle at column 0 needs a state",
               model_width({.angles = {{0}}}, 7, 0));
  EXPECT_ERROR(ArgumentError, "the pose at column 1 and the angle at column 6 overlap",
               model_width({.poses = {pose}, .angles = {{6}}}, 7, 7));
  EXPECT_ERROR(ArgumentError, "delta dimension 1 and the pose at column 1 overlap",
               model_width({{false, true}, {}, {pose}}, 7, 7));
  EXPECT_ERROR(ArgumentError, "period must be", model_width({.angles = {{0, NAN}}}, 7, 7));
  EXPECT_ERROR(ArgumentError, "at must be from 0", model_width({.angles = {{-1}}}, 7, 7));
  EXPECT_ERROR(ArgumentError, "may have 2048 columns, not 2054",
               model_width({.poses = {pose}}, 2048, 7));
  EXPECT_ERROR(ArgumentError, "the frames are body", parse_pose_frame("tool"));
}

TEST(DeltaPlan, CodesAreAStoredFormat) {
  const std::vector<int64_t> codes{2, 0, 1, 7, 3, 1, 2, 1, 0, 6, 8, 1, 7, 9, 0x4076800000000000};
  const Delta delta{{false, false, false, false, false, false, true},
                    std::vector<int64_t>(7, 8),
                    {{0, Rotation::kExtrinsicXyz, Rotation::kRot6dRows, PoseFrame::kMixed, 1,
                      Rotation::kQuatWxyz, true}},
                    {{7, 360, 9}}};
  EXPECT_EQ(to_codes(delta), codes);
  EXPECT_EQ(to_codes(from_codes(codes)), codes);
  EXPECT_ERROR(ArgumentError, "end inside a record", from_codes({2, 0, 0}));
  EXPECT_ERROR(ArgumentError, "code 3 of relative must be from 0 to 18", from_codes({2, 0, 0, 19}));
}

}  // namespace
}  // namespace stepform::test
