#include <algorithm>
#include <functional>
#include <numeric>

#include "host/message.hpp"
#include "kernels/scalar.hpp"
#include "stepform/add_products.hpp"
#include "stepform/affine.hpp"
#include "stepform/chunker.hpp"
#include "stepform/hold_last.hpp"
#include "stepform/mix_chunks.hpp"
#include "stepform/self_check.hpp"
#include "stepform/stats.hpp"
#include "stepform/tokens.hpp"

namespace stepform {
namespace {

using std::int64_t;
using enum DType;

// Odd sizes reach the kernels' edge handling.
constexpr int64_t kChunks = 9;
constexpr int64_t kSteps = 50;
constexpr int64_t kWidth = 23;
constexpr int64_t kFrames = kChunks * kSteps;
constexpr int64_t kDeltas = 14;

/// A check's run on one device. Its inputs are the same on each, and it keeps the outputs.
class Trial {
 public:
  explicit Trial(Device device) : context{device} {}

  /// On the host.
  Array random(DType dtype, const Dims& shape, double low = -2, double high = 2) {
    Array values(dtype, shape);
    kernels::with_floating_type(dtype, [&]<class T>(T /*tag*/) {
      std::generate_n(values.data<T>(), values.view().size(), [&] {
        state_ = state_ * 6364136223846793005 + 1442695040888963407;
        const double share = static_cast<double>(state_ >> 11) * 0x1p-53;
        return kernels::convert<T>(low + (high - low) * share);
      });
    });
    return values;
  }

  View put(const ConstView& values) {
    return inputs_.emplace_back(copy_to(values, context.device)).view();
  }

  View input(DType dtype, const Dims& shape) { return put(random(dtype, shape).view()); }

  View integers(const std::vector<int64_t>& values) {
    return put({values.data(), {std::ssize(values)}});
  }

  /// Flags in runs, with gaps between them.
  View flags(const Dims& shape) {
    std::vector<std::uint8_t> values(ConstView(nullptr, kBool, shape).size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = i % 7 < 4 ? 1 : 0;
    return put({values.data(), kBool, shape});
  }

  EpisodesView episodes(int64_t width, const std::vector<int64_t>& offsets) {
    const Dims shape{offsets.back(), width};
    return {input(kFloat32, shape), input(kFloat32, shape), integers(offsets)};
  }

  /// It begins as zeros.
  View output(DType dtype, const Dims& shape) {
    const Array zeros(dtype, shape);
    std::fill_n(zeros.data<char>(), zeros.view().size() * size_of(dtype), 0);
    return outputs_.emplace_back(copy_to(zeros.view(), context.device)).view();
  }

  Chunks outputs(const Chunker& chunker, int64_t batch) {
    const ChunkShapes shapes = chunker.shapes(batch);
    const DType dtype = chunker.options().dtype;
    Chunks out{output(dtype, shapes.actions), output(dtype, *shapes.state),
               output(kBool, shapes.is_pad)};
    if (shapes.state_is_pad) out.state_is_pad = output(kBool, *shapes.state_is_pad);
    return out;
  }

  /// Those of the statistics that are exact.
  void keep(const Statistics& statistics) {
    for (const char* field : {"q01", "max", "per_timestamp_q99"}) {
      outputs_.push_back(statistics.actions.at(field));
    }
  }

  std::vector<double> results() const {
    std::vector<double> values;
    for (const Array& output : outputs_) {
      const Array copy = copy_to(output.view(), Device::cpu());
      const View& view = copy.view();
      for (int64_t i = 0, size = view.size(); i < size; ++i) {
        values.push_back(kernels::load_as<double>(view.data, view.dtype, i));
      }
    }
    return values;
  }

  const Context context;

 private:
  std::uint64_t state_ = 0;
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
};

Delta plain_delta(int64_t count = kDeltas) {
  return {.dimensions = std::vector<bool>(count, true)};
}

/// With every family of rotation, and as wide for the model as it is stored.
Delta every_rotation() {
  return {.poses = {{.at = 0, .rotation = Rotation::kExtrinsicXyz, .to = Rotation::kRot6dRows},
                    {.at = 6,
                     .rotation = Rotation::kRot6dCols,
                     .to = Rotation::kRotvec,
                     .frame = PoseFrame::kWorld,
                     .state_rotation = Rotation::kQuatWxyz}},
          .angles = {{.at = 15}}};
}

Normalizer scaling_by_step(Trial& trial) {
  NormStats stats;
  stats["per_timestamp_mean"] = trial.random(kFloat64, {kSteps, kWidth});
  stats["per_timestamp_std"] = trial.random(kFloat64, {kSteps, kWidth}, 0.5, 2);
  return Normalizer(stats, {.per_timestamp = true});
}

/// `count` frames, 7 apart.
std::vector<int64_t> some_frames(int64_t count) {
  std::vector<int64_t> frames(count);
  for (int64_t i = 0; i < count; ++i) frames[i] = 7 * i % kFrames;
  return frames;
}

void try_hold_last(Trial& trial) {
  for (const DType dtype : {kFloat32, kFloat16}) {
    const View x = trial.input(dtype, {kChunks, kSteps, kWidth});
    hold_last(x, 10, 1, trial.output(dtype, x.shape), trial.context);
  }
}

void try_strided_hold_last(Trial& trial) {
  View x = trial.input(kFloat32, {kChunks, kSteps, kWidth});
  std::swap(x.shape[1], x.shape[2]);
  std::swap(x.strides[1], x.strides[2]);
  hold_last(x, 10, 1, trial.output(kFloat32, x.shape), trial.context);
}

void try_affine(Trial& trial, DType dtype) {
  const View x = trial.input(dtype, {kChunks, kSteps, kWidth});
  scaling_by_step(trial).normalize(x, trial.output(dtype, x.shape), trial.context);
}

void try_decoding(Trial& trial, DType dtype, const Delta& delta, int64_t width) {
  const View y = trial.input(dtype, {kChunks, kSteps, kWidth});
  const View state = trial.input(kFloat32, {kChunks, kWidth});
  const View x = trial.output(dtype, {kChunks, kSteps, width});
  scaling_by_step(trial).unnormalize(y, state, delta, x, trial.context);
}

void try_strided_affine(Trial& trial, DType dtype) {
  try_decoding(trial, dtype, plain_delta(), kDeltas);
}

void try_gather(Trial& trial, ChunkerOptions options) {
  options.actions = scaling_by_step(trial);
  const Chunker chunker(trial.episodes(kWidth, {0, 30, 200, kFrames}), options, trial.context);
  chunker(trial.integers(some_frames(65)), trial.outputs(chunker, 65), trial.context);
}

void try_padded_gather(Trial& trial, DType dtype, int64_t hold_window) {
  try_gather(trial, {.window = {.horizon = kSteps, .hold_window = hold_window},
                     .delta = plain_delta(),
                     .pad_to = 32,
                     .dtype = dtype});
}

void try_dense_gather(Trial& trial, DType dtype) { try_padded_gather(trial, dtype, 1); }
void try_general_gather(Trial& trial, DType dtype) { try_padded_gather(trial, dtype, 3); }

void try_poses(Trial& trial, DType dtype) {
  try_gather(trial, {.window = {.horizon = kSteps}, .delta = every_rotation(), .dtype = dtype});
  try_decoding(trial, dtype, every_rotation(), kWidth);
  const View rotations = trial.input(dtype, {kFrames, 4});
  convert_rotation(rotations, Rotation::kQuatXyzw, Rotation::kIntrinsicZyx, false,
                   trial.output(dtype, {kFrames, 3}), trial.context);
}

/// In the dense kernel, the one for poses, and the general one.
void try_strides_and_history(Trial& trial) {
  ChunkWindow window{.horizon = 20, .first_step = -3, .stride = 3, .state_steps = {-4, -2, 0}};
  try_gather(trial, {.window = window});
  try_gather(trial, {.window = window, .delta = every_rotation()});
  window.hold_window = 2;
  try_gather(trial, {.window = window});
}

/// Their actions, state and flags have rows that move 16, 4 and 1 bytes at a time.
void try_mixed_batch(Trial& trial) {
  const EpisodesView episodes = trial.episodes(kWidth, {0, 30, 200, kFrames});
  const ChunkWindow window{.horizon = 4, .state_steps = {-2, -1, 0}};
  const Chunker first(episodes, {.window = window}, trial.context);
  const Chunker second(episodes, {.window = window, .delta = plain_delta()}, trial.context);
  std::vector<int64_t> rows(301);
  std::iota(rows.rbegin(), rows.rend(), 0);
  const View frames = trial.integers(some_frames(301));
  const View places = trial.integers(rows);
  mix_chunks({{&first, 100}, {&second, 201}}, frames, places, trial.outputs(first, 301),
             trial.context);
}

void try_statistics(Trial& trial) {
  trial.keep(compute_stats(trial.episodes(kWidth, {0, 30, 200, kFrames}),
                           {.window = {.horizon = 8}, .delta = plain_delta()}, trial.context));
}

void try_starts_and_mixtures(Trial& trial) {
  EpisodesView gapped = trial.episodes(3, {0, 30, kFrames});
  gapped.starts = trial.flags({kFrames});
  StatsOptions options{.window = {.horizon = 2}, .delta = plain_delta(2)};
  trial.keep(compute_stats(gapped, options, trial.context));
  options.mixture = {{1}, {2}};
  trial.keep(compute_mixture_stats({gapped, trial.episodes(3, {0, 90})}, options, trial.context));
}

void try_pose_statistics(Trial& trial) {
  const Delta one_pose{.poses = {every_rotation().poses[0]}};
  trial.keep(compute_stats(trial.episodes(6, {0, 20, 50}),
                           {.window = {.horizon = 2}, .delta = one_pose}, trial.context));
}

/// With no guess, a GPU takes shards by histograms.
void try_statistics_in_shards(Trial& trial) {
  EpisodesView shard = trial.episodes(3, {0, 30, kFrames});
  shard.state.reset();
  StatsEngine engine(3, 0, {.window = {.horizon = 2}, .workspace = 1 << 20}, trial.context.device);
  for (; !engine.done(); engine.end_pass(trial.context)) engine.add(shard, trial.context);
  trial.keep(engine.result());
}

void try_pose_gradient(Trial& trial) {
  const DeltaPlan plan(every_rotation(), kWidth, kWidth, trial.context);
  const View values = trial.input(kFloat32, {kChunks, kSteps, kWidth});
  const View state = trial.input(kFloat32, {kChunks, kWidth});
  const View to_y = trial.input(kFloat32, values.shape);
  plan_gradient(values, plan, state, to_y, trial.output(kFloat32, values.shape), trial.context);
}

void try_correlation(Trial& trial) {
  const View chunks = trial.input(kFloat64, {kChunks, 3, kWidth});
  const View mean = trial.input(kFloat64, {3, kWidth});
  const View products = trial.output(kFloat64, {3 * kWidth, 3 * kWidth});
  add_products(chunks, mean, trial.flags({kChunks, 3}), products, trial.context);
}

void try_bins(Trial& trial) {
  const BinTokenizer bins(Bins::kOpenvla);
  for (const DType dtype : {kFloat32, kFloat16, kFloat64}) {
    const View x = trial.input(dtype, {kChunks, kSteps, kWidth});
    const View ids = trial.output(kInt32, x.shape);
    bins.encode(x, ids, trial.context);
    bins.decode(ids, trial.output(kFloat32, x.shape), trial.context);
  }
}

void try_tables(Trial& trial) {
  const View mean = trial.input(kFloat64, {kSteps, kWidth});
  const View spread = trial.put(trial.random(kFloat64, mean.shape, 0.5, 2).view());
  const View table = trial.output(kFloat32, table_shape({}, mean.shape, kWidth));
  make_table({}, mean, spread, nullptr, table, trial.context);
}

struct SelfCheck {
  std::string name;
  std::function<void(Trial&)> run;
};

std::vector<SelfCheck> every_check() {
  std::vector<SelfCheck> checks{{"hold_last", try_hold_last},
                                {"strided hold_last", try_strided_hold_last}};
  const auto add = [&](const char* name, void (*run)(Trial&, DType),
                       const std::vector<DType>& dtypes) {
    for (const DType dtype : dtypes) {
      checks.push_back(
          {host::message(name, ", ", dtype), [=](Trial& trial) { run(trial, dtype); }});
    }
  };
  const std::vector floats{kFloat32, kFloat16, kBFloat16, kFloat64};
  add("affine", try_affine, floats);
  add("strided affine", try_strided_affine, floats);
  add("dense gather", try_dense_gather, {kFloat32, kFloat16, kBFloat16});  // It has no float64.
  add("general gather", try_general_gather, floats);
  add("poses", try_poses, {kFloat32, kFloat64});
  checks.insert(checks.end(), {{"strides and state history", try_strides_and_history},
                               {"batches of a mixture", try_mixed_batch},
                               {"statistics", try_statistics},
                               {"statistics of starts and mixtures", try_starts_and_mixtures},
                               {"pose statistics", try_pose_statistics},
                               {"statistics in shards", try_statistics_in_shards},
                               {"pose gradient", try_pose_gradient},
                               {"correlation", try_correlation},
                               {"bins", try_bins},
                               {"tables", try_tables}});
  return checks;
}

}  // namespace

std::vector<std::string> self_checks() {
  std::vector<std::string> names;
  for (SelfCheck& check : every_check()) names.push_back(std::move(check.name));
  return names;
}

bool matches_cpu(std::string_view check, Device device) {
  const std::vector<SelfCheck> checks = every_check();
  const auto found = std::ranges::find(checks, check, &SelfCheck::name);
  if (found == checks.end()) host::fail("there is no self-check '", check, "'");
  const auto results_on = [&](Device own) {
    Trial trial(own);
    found->run(trial);
    return trial.results();
  };
  return results_on(device) == results_on(Device::cpu());
}

}  // namespace stepform
