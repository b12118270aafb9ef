#include <numeric>
#include <random>

#include "bench/measure.hpp"

namespace stepform::bench {
namespace {

/// Random chunks from 1M frames or more, in episodes of 500, with delta and a per-timestamp table.
/// Calls take different frames, as a trainer's do, so the rows come from memory and not from the
/// cache. With `kPoses`, every seven columns are a pose in Euler angles, which the model sees as
/// `rot6d_rows`, and a gripper.
template <bool kPoses>
void gather_chunks(benchmark::State& state) {
  constexpr int64_t kDraws = int64_t{1} << 18;
  const Context context = context_of(state);
  const int64_t width = state.range(1);
  const int64_t batch = state.range(2);
  const int64_t count = 1'000'000 * turns(context, 1'000'000 * width * 4);
  const auto upload = [&](const std::vector<int64_t>& values) {
    return copy_to({values.data(), {std::ssize(values)}}, context.device);
  };

  std::vector<int64_t> values(width);
  std::iota(values.begin(), values.end(), 0);
  const Array columns = upload(values);
  Delta delta;
  for (int64_t at = 0; kPoses && at + 7 <= width; at += 7) {
    delta.poses.push_back({at, Rotation::kExtrinsicXyz, Rotation::kRot6dRows});
  }
  const int64_t out_width = model_width(delta, width, width);
  const Array offsets = episode_offsets(count, context.device);
  std::mt19937_64 engine(batch);
  values.resize(kDraws);
  for (int64_t& frame : values) frame = static_cast<int64_t>(engine() % count);
  const Array frames = upload(values);

  const Array actions = filled(DType::kFloat32, {count, width}, context.device);
  const Array states = filled(DType::kFloat32, {count, width}, context.device);
  const Array table = filled(DType::kFloat32, {3, kHorizon, out_width}, context.device);
  const Array out(DType::kFloat32,
                  {turns(context, batch * kHorizon * out_width * 4), batch, kHorizon, out_width},
                  context.device);
  const Array out_state(DType::kFloat32, {batch, width}, context.device);
  const Array is_pad(DType::kBool, {batch, kHorizon}, context.device);

  ChunkTransform transform{std::nullopt, table.view(), std::nullopt};
  if constexpr (kPoses) {
    transform.plan.emplace(delta, width, width, context);
  } else {
    transform.delta_columns = columns.view();
  }

  const int64_t bytes = batch * (4 * kHorizon * (width + out_width) + 8 * width + kHorizon);
  measure(state, bytes, Baseline::kCopy, actions, out, [&](int64_t call, const Context& on) {
    const int64_t first = call * batch % kDraws;
    stepform::gather_chunks({actions.view(), states.view(), offsets.view()},
                            {frames.data<int64_t>() + first, {batch}, context.device}, {kHorizon},
                            transform, {turn_of(out, call), out_state.view(), is_pad.view()}, on);
  });
}

[[maybe_unused]] const bool kRegistered = [] {
  register_sweep("gather_chunks", gather_chunks<false>, "chunks", {256, 65536});
  register_sweep("gather_poses", gather_chunks<true>, "chunks", {256, 65536});
  return true;
}();

}  // namespace
}  // namespace stepform::bench
