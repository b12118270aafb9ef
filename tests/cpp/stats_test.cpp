#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <span>
#include <utility>

#include "host/stats/one_pass.hpp"
#include "kernels/cpu/stats_sample.hpp"
#include "kernels/cuda/tuning.hpp"
#include "kernels/stats/scan.hpp"
#include "tests/cpp/backend.hpp"
#include "tests/cpp/reference.hpp"

namespace stepform::test {
namespace {

/// Float32 episodes whose columns are, in turn, of each kind that selection finds hard.
struct Data {
  std::vector<int64_t> offsets{0};
  int64_t width;
  Values actions;
  Values state;
  Values starts;  ///< Empty, or 0 or 1 for each frame.

  Data(const std::vector<int64_t>& lengths, int64_t width, int seed) : width(width) {
    for (const int64_t length : lengths) offsets.push_back(offsets.back() + length);
    std::mt19937_64 random(seed);
    const auto draw = [&](int64_t kind, int64_t frame) -> double {
      const double normal = std::normal_distribution<>()(random);
      switch (kind % 7) {
        case 0: return normal;
        case 1: return 20000 + std::round(normal);
        case 2: return std::copysign(std::round(normal) * 0x1p-149, normal);
        case 3: return 0.1;
        case 4: return normal > 1 ? 1 : 0;
        case 5: return static_cast<double>(frame);
        default: return std::copysign(std::exp(9 * normal), random() % 2 == 0 ? 1 : -1);
      }
    };
    for (int64_t i = 0; i < offsets.back() * width; ++i) {
      actions.push_back(rounded(draw(i % width + seed, i / width), DType::kFloat32));
      state.push_back(rounded(draw(i % width + seed, 0), DType::kFloat32));
    }
  }

  /// Starts that come and go in runs of about `length` frames. The third episode has none.
  Data& with_starts(int64_t length, int seed) {
    std::mt19937_64 random(seed);
    for (bool is_start = true; std::ssize(starts) < offsets.back(); is_start = !is_start)
      starts.insert(starts.end(), 1 + random() % (2 * length), is_start ? 1 : 0);
    starts.resize(offsets.back());
    if (offsets.size() > 3) std::fill(starts.begin() + offsets[2], starts.begin() + offsets[3], 0);
    return *this;
  }

  /// The values that count for a dimension, at one step or, with -1, at all.
  Values counted(const StatsOptions& options, int64_t only_step, int64_t d) const {
    const ChunkWindow& window = options.window;
    const bool is_delta = d < std::ssize(options.delta.dimensions) && options.delta.dimensions[d];
    Values values;
    for (int64_t frame = 0; frame < offsets.back(); ++frame) {
      if (!starts.empty() && starts[frame] == 0) continue;
      const bool fits = !reference_step(offsets, window, frame, 0).is_pad &&
                        !reference_step(offsets, window, frame, window.horizon - 1).is_pad;
      for (int64_t step = 0; step < window.horizon; ++step) {
        if (only_step >= 0 && step != only_step) continue;
        const auto [row, is_pad] = reference_step(offsets, window, frame, step);
        if ((options.edge == Edge::kDrop && !fits) || (options.edge == Edge::kMask && is_pad))
          continue;
        const double base = is_delta ? state[frame * width + d] : 0;
        values.push_back(static_cast<float>(actions[row * width + d] - base) + 0.0F);
      }
    }
    return values;
  }
};

void expect_fields(const NormStats& stats, const std::string& prefix, int64_t at, Values values,
                   const std::vector<double>& quantiles) {
  const auto field = [&](const std::string& name) {
    return stats.at(prefix + name).data<double>()[at];
  };
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  const long double mean = std::accumulate(values.begin(), values.end(), 0.0L) / count;
  long double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const double bound = 1e-12 * std::max(-values.front(), values.back());
  EXPECT_NEAR(field("mean"), static_cast<double>(mean), bound) << prefix << at;
  EXPECT_NEAR(field("std"), static_cast<double>(std::sqrt(squares / count)), bound) << prefix << at;
  EXPECT_TRUE(field("std") == 0 || values.front() < values.back());
  EXPECT_EQ(field("min"), values.front());
  EXPECT_EQ(field("max"), values.back());
  for (const double quantile : quantiles) {
    const double position = (count - 1) * quantile;
    const double weight = position - std::floor(position);
    const double a = values[static_cast<std::size_t>(position)];
    const double b = values[static_cast<std::size_t>(std::ceil(position))];
    const double expected = weight < 0.5 ? a + (b - a) * weight : b - (b - a) * (1 - weight);
    EXPECT_EQ(std::bit_cast<int64_t>(field(quantile_field(quantile))),
              std::bit_cast<int64_t>(expected))
        << prefix << "quantile " << quantile << " at " << at;
  }
}

void expect_exact(const Statistics& result, const Data& data, const StatsOptions& options) {
  Data state = data;
  state.actions = data.state;
  for (int64_t d = 0; d < data.width; ++d) {
    expect_fields(*result.state, "", d, state.counted({}, 0, d), options.quantiles);
    expect_fields(result.actions, "", d, data.counted(options, -1, d), options.quantiles);
    for (int64_t step = 0; step < options.window.horizon; ++step) {
      expect_fields(result.actions, kPerTimestampPrefix, step * data.width + d,
                    data.counted(options, step, d), options.quantiles);
    }
  }
  EXPECT_EQ(values_of(result.actions.at("count").view())[0], data.counted(options, -1, 0).size());
}

class Stats : public BackendTest {
 protected:
  /// Episodes `[first, last)`, on the back end.
  EpisodesView shard(const Data& data, std::size_t first = 0, std::size_t last = SIZE_MAX) {
    last = std::min(last, data.offsets.size() - 1);
    std::vector<int64_t> offsets(&data.offsets[first], &data.offsets[last] + 1);
    const int64_t begin = offsets.front();
    for (int64_t& offset : offsets) offset -= begin;
    const auto rows = [&](const Values& all) {
      const auto from = all.begin() + begin * data.width;
      return input({from, from + offsets.back() * data.width}, DType::kFloat32,
                   {offsets.back(), data.width});
    };
    EpisodesView view{rows(data.actions), rows(data.state), indices(offsets)};
    if (!data.starts.empty()) {
      const auto from = data.starts.begin() + begin;
      view.starts = input({from, from + offsets.back()}, DType::kBool, {offsets.back()});
    }
    return view;
  }

  /// With no guess, a GPU first makes histograms, and then collects keys.
  void expect_exact_both_ways(const Data& data, const StatsOptions& options) {
    const EpisodesView all = shard(data);
    expect_exact(compute_stats(all, options, context), data, options);
    if (!context.device.is_cuda()) return;
    StatsEngine engine(data.width, data.width, options, context.device);
    for (; !engine.done(); engine.end_pass(context)) engine.add(all, context);
    expect_exact(engine.result(), data, options);
  }
};

STEPFORM_BACKEND_SUITE(Stats);

TEST_P(Stats, AreExactForEveryEdgeAndWindow) {
  int seed = 0;
  for (const Edge edge : {Edge::kRepeat, Edge::kDrop, Edge::kMask}) {
    for (const ChunkWindow& window : {ChunkWindow{1}, {4}, {3, -1, 5}, {2, -6}}) {
      SCOPED_TRACE(testing::Message() << "seed " << ++seed);
      const Data data({1, 0, 300, 2, 1100, 3, 0}, 3, seed);
      const StatsOptions options{window, {{true, false, seed % 2 == 0}}, edge, {0.01, 0.5, 0.999}};
      context.threads = 1 + seed % 3;
      if (seed % 3 == 1) {  // Each window, and each edge: histograms are slow in the harness.
        expect_exact_both_ways(data, options);
      } else {
        expect_exact(compute_stats(shard(data), options, context), data, options);
      }
      forget();
    }
  }
}

TEST_P(Stats, AreExactWithAStrideAndWithStarts) {
  int seed = 0;
  for (const Edge edge : {Edge::kRepeat, Edge::kDrop, Edge::kMask}) {
    for (const auto& [window, run] : {std::pair{ChunkWindow{3, 0, 1, 2}, 0},
                                      {{4, -7, 2, 3}, 90},
                                      {{3, -1}, 2},
                                      {{2, -12, 1, 5}, 120}}) {
      SCOPED_TRACE(testing::Message() << "seed " << ++seed);
      if (context.device.is_cuda() && seed % 3 != 1) continue;  // Each window, and each edge.
      Data data({1, 0, 40, 2, 600, 4, 0}, 2, seed);
      if (run > 0) data.with_starts(run, seed);
      expect_exact_both_ways(data, {window, {{true}}, edge, {0.1}});
      forget();
    }
  }
}

TEST_P(Stats, SayWhenTooFewFramesStartAChunk) {
  Data data({2, 5}, 1, 0);
  const auto run = [&](const StatsOptions& options) {
    compute_stats(shard(data), options, context);
  };
  data.starts = {0, 0, 0, 0, 0, 0, 0};
  EXPECT_ERROR(DataError, "starts is false for all 7 frames", run({}));
  data.starts.back() = 1;
  EXPECT_ERROR(DataError, "no frame starts a chunk that reaches step 1 with edge 'mask'",
               run({.window = {2}, .edge = Edge::kMask}));
  EXPECT_ERROR(DataError, "from step 0 at stride 5, and the longest episode has 5",
               run({.window = {2, 0, 1, 5}, .edge = Edge::kDrop}));
  EpisodesView cut = shard(data);
  cut.starts = input({1}, DType::kBool, {1});
  EXPECT_ERROR(ArgumentError, "starts must have shape [7]", compute_stats(cut, {}, context));
}

TEST_P(Stats, TakeOneFrameAndTheEndsOfTheRange) {
  for (const int64_t frames : {1, 2, 26}) {
    const Data data({frames}, 7, 0);
    const StatsOptions options{.window = {2}, .quantiles = {0, 0.25, 1}};
    expect_exact(compute_stats(shard(data), options, context), data, options);
  }
}

TEST_P(Stats, CrossSlabsAndWideRows) {
  const StatsOptions options{.window = {2, -1, 3}, .delta = {{true}}, .edge = Edge::kMask};
  const int64_t slab = context.device.is_cuda() ? kernels::cuda::kMostTileFrames : 65'536;
  Data long_data({slab - 700, 5, 0, 2'000}, 1, 0);
  if (context.device.is_cuda()) long_data.with_starts(300, 0);
  for (const Data& data : {long_data, Data({30, 40}, 35, 0)}) expect_exact_both_ways(data, options);
}

TEST_P(Stats, CarryStartsAcrossSlabs) {
  if (context.device.is_cuda()) return;  // The test above has a GPU's tiles.
  Data data({kernels::cpu::kSlabFrames + 300}, 1, 0);
  data.starts.resize(kernels::cpu::kSlabFrames - 100);
  data.with_starts(20, 0);
  expect_exact_both_ways(data, {.window = {3, -20, 1, 30}, .quantiles = {0.5}});
}

TEST_P(Stats, FollowDataThatLeavesItsFirstRange) {
  if (context.device.is_cuda()) return;  // Only the CPU's loop adapts to what it has seen.
  for (const double jump : {0.0, 8.0, -1e6}) {
    Data data({9'000, 11'003}, 7, 0);
    for (double& value : std::span(data.actions).subspan(5'000 * data.width)) {
      value = rounded(value + jump, DType::kFloat32);
    }
    data.actions[15'000 * data.width] = 3e6;
    data.actions[20'002 * data.width] = -3e6;
    expect_exact(compute_stats(shard(data), {}, context), data, {});
  }
}

/// Enough frames and steps for the CPU to forecast each step's brackets from the steps before.
constexpr int64_t kForecastFrames = 4'100;
constexpr int64_t kForecastSteps = 8;

TEST_P(Stats, AreExactWhereStepsAreForecast) {
  if (context.device.is_cuda()) return;
  const Delta delta{{true, true, false, true, true, true, true}};
  const std::vector five{0.01, 0.1, 0.5, 0.9, 0.99};
  Data data({1, 0, 7, 92, kForecastFrames - 100}, 7, 0);
  for (const StatsOptions& options : {StatsOptions{{kForecastSteps}, delta, Edge::kDrop, five},
                                      {{kForecastSteps, -3, 2, 3}, delta, Edge::kRepeat}}) {
    expect_exact(compute_stats(shard(data), options, context), data, options);
    data.starts.clear();
    data.with_starts(9, 0);
  }

  // More dimensions than are taken at once, of which a later one has the first fault.
  Data wide({kForecastFrames}, 18, 0);
  wide.actions[900 * wide.width] = wide.actions[5 * wide.width + 17] = NAN;
  EXPECT_ERROR(DataError, "frame 5, dimension 17",
               compute_stats(shard(wide), {{kForecastSteps}, {std::vector(18, true)}}, context));
}

TEST_P(Stats, MendForecastsAndSamplesThatMiss) {
  if (context.device.is_cuda()) return;
  // One step leaps in chunks of 8 frames. The frames of the pooled sample are unlike the others.
  Data data(std::vector<int64_t>(kForecastFrames / kForecastSteps + 1, kForecastSteps), 1, 0);
  const int64_t frames = data.offsets.back();
  for (int64_t frame = 6; frame < frames; frame += kForecastSteps) data.actions[frame] = 50;
  const int64_t sampled = std::llround(std::pow(frames, 2.0 / 3) * std::sqrt(kForecastSteps));
  for (const int64_t frame : kernels::cpu::sample_frames(frames, sampled)) data.state[frame] = 1e3;
  const StatsOptions options{{kForecastSteps}, {{true}}, Edge::kMask, {0.5, 0.7}};
  const EpisodesView all = shard(data);
  StatsEngine engine(1, 1, options, context.device);
  engine.first_pass(all, context);
  EXPECT_FALSE(engine.done());
  for (; !engine.done(); engine.end_pass(context)) engine.add(all, context);
  expect_exact(engine.result(), data, options);
}

TEST_P(Stats, StreamAndMergeToTheSameBits) {
  const Data data({500, 3, 900, 200}, 3, 5);
  for (const int64_t workspace : {0, 40'000, 1 << 30}) {
    const StatsOptions options{.window = {2}, .delta = {{true, true}}, .workspace = workspace};
    StatsEngine engine(3, 3, options, context.device);
    while (!engine.done()) {
      StatsEngine worker = engine.fork();
      worker.add(shard(data, 3), context);
      worker.add(shard(data, 0, 1), context);
      engine.add(shard(data, 1, 3), context);
      StatsEngine restored(3, 3, options, context.device);
      restored.load(worker.save());
      engine.merge(restored);
      engine.end_pass(context);
      EXPECT_ERROR(ArgumentError, "same pass", engine.merge(worker));
      forget();
    }
    expect_exact(engine.result(), data, options);
  }
}

TEST_P(Stats, SurviveAnyGuess) {
  // The guesses come from other data, so brackets miss on both sides and overflow.
  const Data data({700, 800}, 7, 0);
  for (const int64_t workspace : {2'000, 1 << 30}) {
    for (const int other : {1, 6, 7}) {
      const StatsOptions options{.quantiles = {0.01, 0.5, 0.99}, .workspace = workspace};
      StatsEngine engine(7, 7, options, context.device);
      engine.guess(shard(Data({other == 7 ? 9 : 3000}, 7, other)), context);
      for (; !engine.done(); engine.end_pass(context)) engine.add(shard(data), context);
      expect_exact(engine.result(), data, options);
    }
  }
}

TEST_P(Stats, NarrowAndShareKeysFromAPartOfTheData) {
  for (const int seed : {0, 4}) {  // The second has a column that drifts.
    const Data data({2'000, 3, 20'000, 9'000, 1, 9'000}, 2, seed);
    const StatsOptions options{{3, -1}, {{seed == 0, seed != 0}}, Edge::kRepeat, {0.01, 0.5}};
    StatsEngine engine(2, 2, options, context.device);
    engine.guess_from(shard(Data({300}, 2, seed + 7)), data.offsets.back(), context);
    for (; !engine.done(); engine.end_pass(context)) {
      StatsEngine worker = engine.fork();
      worker.add(shard(data, 3), context);
      engine.add(shard(data, 0, 3), context);
      StatsEngine restored(2, 2, options, context.device);
      restored.load(worker.save());
      engine.merge(restored);
    }
    expect_exact(engine.result(), data, options);
  }
}

TEST_P(Stats, WeighAMixturesSourcesWhateverTheirSizes) {
  // With weights 1 and 2, each frame of the small source counts as ten of the large one's.
  const Data large({150, 3, 47}, 3, 0);
  const Data small({40}, 3, 4);
  for (const int64_t workspace : {40'000, 1 << 20}) {
    const StatsOptions options{.window = {2},
                               .delta = {{true}},
                               .quantiles = {0, 0.01, 0.5},
                               .workspace = workspace,
                               .mixture = {{1}, {0, "unread"}, {2}}};
    const NormStats stats =
        compute_mixture_stats({shard(large), {}, shard(small)}, options, context).actions;
    for (int64_t at = 0; at < 9; ++at) {
      const int64_t step = at / 3 - 1;
      Values values = large.counted(options, step, at % 3);
      for (const double value : small.counted(options, step, at % 3))
        values.insert(values.end(), 10, value);
      std::ranges::sort(values);
      const auto field = [&](const std::string& name) {
        return step < 0 ? stats.at(name).data<double>()[at]
                        : stats.at(kPerTimestampPrefix + name).data<double>()[at - 3];
      };
      EXPECT_EQ(field("q00"), values.front());
      EXPECT_EQ(field("q01"), values[values.size() / 100 - 1]);
      EXPECT_EQ(field("q50"), values[values.size() / 2 - 1]);
      EXPECT_NEAR(field("mean"),
                  std::reduce(values.begin(), values.end()) / static_cast<double>(values.size()),
                  1e-12 * std::max(-values.front(), values.back()));
    }
  }
}

TEST_P(Stats, NameTheSourceOfAMixtureThatFails) {
  const auto run = [&](const Data& second, const std::vector<SourceWeight>& mixture) {
    const StatsOptions options{
        .window = {4}, .edge = Edge::kDrop, .quantiles = {}, .mixture = mixture};
    compute_mixture_stats({shard(Data({9}, 2, 0)), shard(second)}, options, context);
  };
  const Data data({9}, 2, 1);
  EXPECT_ERROR(ArgumentError, "weight of source 1 must be", run(data, {{1}, {-1}}));
  EXPECT_ERROR(ArgumentError, "every weight is 0", run(data, {{0}, {0}}));
  EXPECT_ERROR(ArgumentError, "1 source(s), and the call has 2", run(data, {{1}}));
  EXPECT_ERROR(DataError, "arm: some episodes have", run(Data({9}, 3, 1), {{1}, {1, "arm"}}));
  EXPECT_ERROR(DataError, "source 1: no chunk reaches", run(Data({3}, 2, 1), {{1}, {1}}));
}

TEST_P(Stats, SayWhereTheDataFails) {
  Data data({3, 200}, 2, 0);
  const std::vector<int64_t> numbers{17, 40};
  const auto run = [&](const StatsOptions& options) {
    compute_stats(shard(data), options, context, {numbers.data()});
  };
  data.state[150 * data.width + 1] = INFINITY;
  EXPECT_ERROR(DataError, "the state has NaN or infinity in episode 40, frame 147, dimension 1",
               run({}));
  data.actions[2 * data.width] = NAN;
  EXPECT_ERROR(DataError, "the actions have NaN or infinity in episode 17, frame 2, dimension 0",
               run({}));

  data = Data({2, 3}, 1, 0);
  EXPECT_ERROR(DataError, "reaches step 3 with edge 'mask'",
               run({.window = {4}, .edge = Edge::kMask}));
  EXPECT_ERROR(DataError, "longest episode has 3", run({.window = {4}, .edge = Edge::kDrop}));
  data.actions[0] = 3e38;
  data.state[0] = -3e38;
  EXPECT_ERROR(DataError, "overflows float32 at step 0", run({.delta = {{true}}}));
  EXPECT_ERROR(ArgumentError, "given twice", run({.quantiles = {0.5, 0.5}}));
}

TEST_P(Stats, NoticeDataThatChangesBetweenPasses) {
  StatsEngine engine(1, 1, {}, context.device);
  engine.add(shard(Data({500}, 1, 0)), context);
  engine.end_pass(context);
  engine.add(shard(Data({500}, 1, 3)), context);
  EXPECT_ERROR(DataError, "the data changed", engine.end_pass(context));
}

/// The first pass of a GPU that has all the data.
class OnePass : public Stats {
 protected:
  /// Expects exact results, also through a saved state. Returns whether one pass gave them.
  bool settles(const Data& data, const StatsOptions& options) {
    const EpisodesView all = shard(data);
    StatsEngine first(data.width, data.width, options, context.device);
    first.first_pass(all, context);
    EXPECT_ERROR(ArgumentError, "has begun", first.first_pass(all, context));
    StatsEngine engine(data.width, data.width, options, context.device);
    engine.load(first.save());
    for (; !engine.done(); engine.end_pass(context)) engine.add(all, context);
    expect_exact(engine.result(), data, options);
    forget();
    return first.done();
  }

  /// One normal column, with `change` applied to the frames that the sample takes.
  static Data misleading(double (*change)(double)) {
    Data data({4'000}, 1, 0);
    for (const kernels::Pick& pick : host::pick_frames(4'000, 1, INT64_MAX)) {
      data.actions[pick.frame] = rounded(change(data.actions[pick.frame]), DType::kFloat32);
    }
    return data;
  }
};

INSTANTIATE_TEST_SUITE_P(, OnePass, testing::Values("cuda"),
                         [](const auto& backend) { return backend.param; });

TEST_P(OnePass, SettlesEveryKindOfColumn) {
  Data data({1'500, 2, 0, 1'100}, 7, 0);
  for (int64_t frame = 0; frame < data.offsets.back(); ++frame) {  // The first column drifts.
    double& value = data.actions[frame * data.width];
    value = rounded(value + static_cast<double>(frame) / 50, DType::kFloat32);
  }
  EXPECT_TRUE(settles(data, {{2}, {{true, true}}, Edge::kMask, {0.01, 0.1, 0.5, 0.9, 0.99}}));
  EXPECT_TRUE(settles(data, {.window = {2}, .quantiles = {}}));
}

TEST_P(OnePass, TakesHorizonsAndRowsThatExceedAPatch) {
  constexpr int64_t kLong = kernels::cuda::kPatchCells + 3;
  const Data data({3, 0, kLong + 70, 1, 40}, 1, 0);
  for (const auto& [window, edge] : {std::pair{ChunkWindow{kLong}, Edge::kRepeat},
                                     {{kLong, -100, 3}, Edge::kMask},
                                     {{kLong, -1}, Edge::kDrop},
                                     {{3, -200}, Edge::kRepeat},
                                     {{12, -77, 1, 70}, Edge::kRepeat}}) {
    EXPECT_TRUE(settles(data, {window, {{true}}, edge, {0.4}}));
  }
  const Data wide({5, 120}, kernels::cuda::kPatchDimensions + 1, 0);
  EXPECT_TRUE(settles(wide, {.delta = {std::vector(wide.width, true)}, .quantiles = {0.4}}));
}

TEST_P(OnePass, LeavesMissesAndOverflowsToLaterPasses) {
  const StatsOptions options{.quantiles = {0.5}};
  EXPECT_TRUE(settles(misleading([](double x) { return x; }), options));
  EXPECT_FALSE(settles(misleading([](double x) { return x + 3; }), options));
  EXPECT_FALSE(settles(misleading([](double x) { return x - 3; }), options));
  // This bracket holds the median, and nearly everything else.
  EXPECT_FALSE(settles(misleading([](double x) { return x * 100; }), options));
  // Room for the sample but not for the keys, and then for neither.
  const Data data({4'000}, 1, 0);
  EXPECT_FALSE(settles(data, {.quantiles = {0.5}, .workspace = 2'400}));
  EXPECT_FALSE(settles(data, {.quantiles = {0.5}, .workspace = 1'000}));
}

TEST_P(OnePass, TakesShardsWhoseKeysOutgrowTheirRoom) {
  const Data data({40'000, 30'000, 50'000}, 1, 0);
  // The sample's bracket holds some 2,500 of the values, and there is room for 1,875 keys.
  const StatsOptions options{.quantiles = {0.01}, .with_state = false, .workspace = 20'000};
  StatsEngine engine(1, 1, options, context.device);
  engine.guess_from(shard(Data({3'000}, 1, 7)), data.offsets.back(), context);
  engine.add(shard(data, 0, 1), context);
  // The keys leave the GPU for a saved state, and come back.
  StatsEngine restored(1, 1, options, context.device);
  restored.load(engine.save());
  for (StatsEngine* own : {&engine, &restored}) {
    own->add(shard(data, 1), context);
    own->end_pass(context);
    ASSERT_TRUE(own->done());
    expect_fields(own->result().actions, "", 0, data.counted(options, 0, 0), options.quantiles);
  }
}

TEST_P(OnePass, TakesAMixtureWithShardsOnTheHostToo) {
  const std::vector<Data> sources{{{700, 3, 500}, 2, 0}, {{150, 200}, 2, 4}};
  const StatsOptions options{
      .window = {3}, .delta = {{true}}, .edge = Edge::kMask, .mixture = {{1}, {2}}};
  const Context gpu = context;
  StatsEngine engine(2, 2, options, gpu.device);
  engine.guess_from({{shard(sources[0])}, {shard(sources[1])}}, gpu);
  engine.add_to(0, shard(sources[0], 0, 1), gpu);
  context = {};
  engine.add_to(0, shard(sources[0], 1, 2));
  const NormStats expected =
      compute_mixture_stats({shard(sources[0]), shard(sources[1])}, options).actions;
  context = gpu;
  engine.add_to(0, shard(sources[0], 2), gpu);
  engine.add_to(1, shard(sources[1]), gpu);
  engine.end_pass(gpu);
  ASSERT_TRUE(engine.done());
  const NormStats found = engine.result().actions;
  for (const std::string name : {"count", "min", "max", "q01", "q99"}) {
    for (const std::string& field : {name, kPerTimestampPrefix + name})
      EXPECT_EQ(values_of(found.at(field).view()), values_of(expected.at(field).view())) << field;
  }
}

TEST_P(OnePass, RefusesASavedPassThatSharesKeys) {
  const Device gpu = std::exchange(context, {}).device;
  const StatsOptions options{.window = {2}};
  StatsEngine engine(1, 1, options);
  engine.guess(shard(Data({9}, 1, 0)));
  EXPECT_ERROR(DataError, "only the CPU can finish",
               StatsEngine(1, 1, options, gpu).load(engine.save()));
  context.device = gpu;
}

TEST_P(OnePass, GivesTheSameMomentsAgain) {
  const EpisodesView all = shard(Data({900, 2'000}, 2, 6));
  const StatsOptions options{.window = {3}, .delta = {{true}}, .with_state = false};
  const NormStats first = compute_stats(all, options, context).actions;
  for (const auto& [name, values] : compute_stats(all, options, context).actions) {
    EXPECT_EQ(values_of(values.view()), values_of(first.at(name).view())) << name;
  }
}

TEST_P(OnePass, ChecksRowsThatNoChunkReaches) {
  Data data({9}, 1, 0);
  data.actions.back() = NAN;
  EXPECT_ERROR(DataError, "episode 0, frame 8",
               compute_stats(shard(data), {.window = {2, -4}}, context));
  // The two steps are patches of their own, and reach only the first row and the last.
  data = Data({9}, 1, 0);
  data.actions[4] = NAN;
  EXPECT_ERROR(DataError, "episode 0, frame 4",
               compute_stats(shard(data), {.window = {2, -5'000, 1, 10'000}}, context));
}

TEST(SavedStats, AreRefusedIfCutShortOrOfOtherOptions) {
  const std::vector<float> actions{1, 2, 3, 4};
  const std::vector<int64_t> offsets{0, 4};
  const StatsOptions options{.workspace = 0};
  StatsEngine engine(1, 0, options);
  engine.add({{actions.data(), {4, 1}}, std::nullopt, {offsets.data(), {2}}});
  const std::string state = engine.save();
  for (std::size_t size = 0; size < state.size(); ++size) {
    EXPECT_ERROR(DataError, "damaged", StatsEngine(1, 0, options).load(state.substr(0, size)));
  }
  EXPECT_ERROR(DataError, "other options", StatsEngine(1, 0, {.edge = Edge::kDrop}).load(state));
  EXPECT_ERROR(DataError, "other options",
               StatsEngine(1, 0, {.window = {1, 0, 1, 2}, .workspace = 0}).load(state));
  EXPECT_ERROR(DataError, "version 3", StatsEngine(1, 0, options).load("\3" + state.substr(1)));
}

void damage_each_byte(const StatsOptions& options, bool guesses) {
  const std::vector<float> actions{1, 2, 3, 4};
  const std::vector<int64_t> offsets{0, 4};
  const EpisodesView episodes{{actions.data(), {4, 1}}, std::nullopt, {offsets.data(), {2}}};
  StatsEngine engine(1, 0, options);
  if (guesses) engine.guess_from(episodes, 8);
  engine.add(episodes);
  const std::string state = engine.save();
  std::size_t refused = 0;
  for (std::size_t at = 0; at < state.size(); ++at) {
    std::string damaged = state;
    damaged[at] = static_cast<char>(~damaged[at]);
    StatsEngine loaded(1, 0, options);
    const std::string error = error_of<DataError>([&] {
      loaded.load(damaged);
      for (loaded.end_pass(); !loaded.done(); loaded.end_pass()) loaded.add(episodes);
    });
    refused += error == "no error" ? 0 : 1;
  }
  EXPECT_GT(refused, state.size() / (guesses ? 4 : 2));
}

TEST(SavedStats, AreRefusedOrFinishWhateverByteIsDamaged) {
  damage_each_byte({.quantiles = {0.5}, .workspace = 0}, false);
  damage_each_byte({.quantiles = {0.5}, .workspace = 1'000}, true);                 // It narrows.
  damage_each_byte({.window = {2}, .quantiles = {0.5}, .workspace = 1'000}, true);  // It shares.
}

TEST(CountBetween, CountsEachCellInclusively) {
  const std::vector<float> actions{1, 2, 3, 4};
  const std::vector<int64_t> offsets{0, 4};
  const std::vector<float> low{2, 2, 9, -INFINITY};
  const std::vector<float> high{3, 2, 0, INFINITY};
  const Array counts = count_between(
      {{actions.data(), {4, 1}}, std::nullopt, {offsets.data(), {2}}},
      {.window = {2}, .edge = Edge::kMask}, {low.data(), {2, 2, 1}}, {high.data(), {2, 2, 1}});
  EXPECT_EQ(values_of(counts.view()), (Values{2, 1, 0, 3}));
}

}  // namespace
}  // namespace stepform::test
