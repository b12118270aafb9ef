#include <algorithm>
#include <span>
#include <utility>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/ops/delta_plan.hpp"
#include "kernels/gather_chunks.hpp"
#include "stepform/gather_chunks.hpp"

namespace stepform {
namespace {

/// Checks an output whose last axis may be wider than `shape`'s, and returns its extent.
std::int64_t check_padded(const char* name, const View& out, DType dtype, Dims shape,
                          const Context& context) {
  if (out.rank() > 0) shape[-1] = std::max(shape[-1], out.shape[-1]);
  host::check_dense(name, out, dtype, shape, context);
  return shape[-1];
}

const std::int64_t* check_rows(const ConstView& rows, std::int64_t batch, std::int64_t count,
                               const Context& context) {
  if (context.device.is_cuda()) host::fail("on a GPU, only mix_chunks puts chunks in given rows");
  host::check_dense("rows", rows, DType::kInt64, {batch}, context);
  const auto* values = static_cast<const std::int64_t*>(rows.data);
  for (const std::int64_t row : std::span(values, batch)) {
    if (row < 0 || row >= count) host::fail("there is no row ", row, " in outputs of ", count);
  }
  return values;
}

void check_outputs_apart(const EpisodesView& episodes, const ConstView& frames,
                         const ChunkTransform& transform, const Chunks& out) {
  const auto given = [](const auto& view) -> const ConstView* { return view ? &*view : nullptr; };
  constexpr std::size_t kOutputs = 5;
  const std::pair<const char*, const ConstView*> views[]{
      {"the actions output", &out.actions},
      {"the state output", given(out.state)},
      {"the padding output", &out.is_pad},
      {"the state's padding output", given(out.state_is_pad)},
      {"faults", given(out.faults)},
      {"actions", &episodes.actions},
      {"state", given(episodes.state)},
      {"offsets", &episodes.offsets},
      {"frames", &frames},
      {"rows", given(out.rows)},
      {"delta_columns", given(transform.delta_columns)},
      {"action_table", given(transform.action_table)},
      {"state_table", given(transform.state_table)}};
  for (std::size_t output = 0; output < kOutputs; ++output) {
    for (const auto& [name, view] : std::span(views).subspan(output + 1)) {
      if (views[output].second == nullptr || view == nullptr) continue;
      host::check_apart(views[output].first, *views[output].second, name, *view);
    }
  }
}

std::int64_t state_dimensions(const ChunkTransform& transform,
                              const kernels::GatherChunksArgs& args) {
  return transform.state_plan ? transform.state_plan->model_width() : args.state.width;
}

void take_state_plans(const ChunkTransform& transform, kernels::GatherChunksArgs& args,
                      const Context& context) {
  if (const auto& plan = transform.state_plan) {
    if (plan->width() != args.state.width)
      host::fail("state_plan is for a state of width ", plan->width(), ", not ", args.state.width);
    if (context.device.is_cuda() && !transform.plan)
      host::fail("on a GPU, a state_plan needs a plan for the actions too");
    args.state_parts = host::check_plan(*plan, args.state.width, context);
  }
  if (transform.state_slots) {
    args.state_slots = host::check_slots(*transform.state_slots, state_dimensions(transform, args),
                                         args.out_state_width, context);
  }
}

}  // namespace

void check_window(const ChunkWindow& window) {
  const auto check_range = [](const char* name, std::int64_t value, std::int64_t least,
                              std::int64_t most) {
    if (value < least || value > most) {
      host::fail(name, " must be from ", least, " to ", most, ", not ", value);
    }
  };
  check_range("horizon", window.horizon, 1, kMaxHorizon);
  check_range("first_step", window.first_step, -kMaxHorizon, kMaxHorizon - 1);
  check_range("stride", window.stride, 1, kMaxHorizon);
  // So every step is within kMaxHorizon of its frame, and the kernels may count rows in 32 bits.
  if (const std::int64_t span = (window.horizon - 1) * window.stride + 1; span > kMaxHorizon) {
    host::fail("a chunk may span at most ", kMaxHorizon, " frames, but a horizon of ",
               window.horizon, " with a stride of ", window.stride, " spans ", span);
  }
  if (const std::int64_t last = window.first_step + (window.horizon - 1) * window.stride;
      last >= kMaxHorizon) {
    host::fail("a chunk's last step must be less than ", kMaxHorizon, " frames ahead, not ", last);
  }
  if (std::ssize(window.state_steps) > kMaxStateSteps) {
    host::fail("there may be at most ", kMaxStateSteps, " state_steps, not ",
               window.state_steps.size());
  }
  for (const std::int64_t step : window.state_steps) {
    check_range("each of state_steps", step, -kMaxHorizon, kMaxHorizon);
  }
}

ChunkShapes chunk_shapes(const EpisodesView& episodes, std::int64_t batch,
                         const ChunkWindow& window, const ChunkTransform& transform,
                         std::int64_t pad_to, std::optional<std::int64_t> state_pad_to) {
  if (episodes.actions.rank() != 2 || (episodes.state && episodes.state->rank() != 2)) {
    host::fail("actions and state must be [frames, width]");
  }
  const auto width_of = [](const ConstView& rows, const std::optional<DeltaPlan>& plan,
                           const std::optional<SlotPlan>& slots) {
    if (slots) return slots->least_width();
    return plan ? plan->model_width() : rows.shape[1];
  };
  const std::int64_t width =
      std::max(width_of(episodes.actions, transform.plan, transform.slots), pad_to);
  host::check_window(window, width);
  ChunkShapes shapes{{batch, window.horizon, width}, {}, {batch, window.horizon}, {}};
  if (!window.state_steps.empty()) {
    if (!episodes.state) host::fail("there are state_steps, but the episodes have no state");
    shapes.state_is_pad = {batch, std::ssize(window.state_steps)};
  }
  if (episodes.state) {
    shapes.state = shapes.state_is_pad.value_or(Dims{batch});
    shapes.state->push_back(
        std::max(width_of(*episodes.state, transform.state_plan, transform.state_slots),
                 state_pad_to.value_or(pad_to)));
  }
  return shapes;
}

void check_frames(const ConstView& frames, std::int64_t count) {
  const std::int64_t batch = frames.size();
  host::check_dense("frames", frames, DType::kInt64, {batch}, {});
  const auto* values = static_cast<const std::int64_t*>(frames.data);
  for (std::int64_t i = 0; i < batch; ++i) {
    if (values[i] < 0 || values[i] >= count) {
      host::fail<FrameError>("frames[", i, "] is ", values[i], ", but the episodes have ", count,
                             " frames");
    }
  }
}

void gather_chunks(const EpisodesView& episodes, const ConstView& frames, const ChunkWindow& window,
                   const ChunkTransform& transform, const Chunks& out, const Context& context) {
  host::check_episodes(episodes, context);
  const std::int64_t batch = frames.size();
  host::check_dense("frames", frames, DType::kInt64, {batch}, context);
  if (!is_floating(out.actions.dtype)) {
    host::fail<DTypeError>("chunks must have a floating dtype, not ", out.actions.dtype);
  }

  kernels::GatherChunksArgs args{};
  args.actions = kernels::Matrix::of(episodes.actions);
  if (episodes.state) args.state = kernels::Matrix::of(*episodes.state);
  args.relative = {.width = args.actions.width, .state_width = args.state.width};
  if (transform.plan) {
    if (transform.delta_columns)
      host::fail("a plan has its own deltas, and takes no delta_columns");
    if (transform.plan->width() != args.actions.width) {
      host::fail("the plan is for actions of width ", transform.plan->width(), ", not ",
                 args.actions.width);
    }
    host::refuse_sincos(transform.plan->has_sincos());
    args.parts = host::check_plan(*transform.plan, args.state.width, context);
    args.relative.width = args.parts.model_width;
  }
  args.frame_count = episodes.actions.shape[0];
  args.offsets = static_cast<const std::int64_t*>(episodes.offsets.data);
  args.episode_count = episodes.offsets.size() - 1;
  args.frames = static_cast<const std::int64_t*>(frames.data);
  args.batch = batch;

  const ChunkShapes shapes = chunk_shapes(episodes, out.row_count(batch), window, transform);
  args.out_dtype = out.actions.dtype;
  args.out_actions = out.actions.mutable_data();
  args.out_action_width =
      check_padded("the actions output", out.actions, args.out_dtype, shapes.actions, context);
  args.rows = host::check_window(window, args.out_action_width);
  args.state_steps.count = std::max(static_cast<int>(window.state_steps.size()), 1);
  std::ranges::transform(window.state_steps, args.state_steps.offsets,
                         [](std::int64_t step) { return static_cast<int>(step); });
  for (const std::int64_t step : window.state_steps)
    args.state_steps.latest = std::max(args.state_steps.latest, static_cast<int>(step));
  if (transform.slots)
    args.slots =
        host::check_slots(*transform.slots, args.relative.width, args.out_action_width, context);
  if (out.state) {
    if (!shapes.state) host::fail("there is a state output, but the episodes have no state");
    args.out_state = out.state->mutable_data();
    args.out_state_width =
        check_padded("the state output", *out.state, args.out_dtype, *shapes.state, context);
    host::check_window({}, args.out_state_width);
    take_state_plans(transform, args, context);
  }
  host::check_dense("the padding output", out.is_pad, DType::kBool, shapes.is_pad, context);
  args.out_is_pad = static_cast<std::uint8_t*>(out.is_pad.mutable_data());
  if (out.state_is_pad) {
    if (!shapes.state_is_pad || !out.state) {
      host::fail("the state's padding output needs state_steps and a state output");
    }
    host::check_dense("the state's padding output", *out.state_is_pad, DType::kBool,
                      *shapes.state_is_pad, context);
    args.out_state_is_pad = static_cast<std::uint8_t*>(out.state_is_pad->mutable_data());
  }
  if (out.rows) args.out_rows = check_rows(*out.rows, batch, shapes.actions[0], context);
  if (out.faults) {
    host::check_dense("faults", *out.faults, DType::kInt64, {2}, context);
    args.faults = static_cast<std::int64_t*>(out.faults->mutable_data());
  }

  const DType compute = compute_dtype(episodes.actions.dtype, args.out_dtype);
  if (transform.delta_columns) {
    args.relative.delta_columns = host::check_delta_columns(
        *transform.delta_columns, args.actions.width, args.state.width, context);
  }
  if (transform.action_table) {
    args.action_table = host::check_table("action_table", *transform.action_table, compute,
                                          window.horizon, args.relative.width, context);
  }
  if (transform.state_table) {
    if (!episodes.state) host::fail("there is a state table, but the episodes have no state");
    args.state_table = host::check_table("state_table", *transform.state_table, compute, -1,
                                         state_dimensions(transform, args), context);
  }

  check_outputs_apart(episodes, frames, transform, out);
  if (batch == 0) return;
  if (args.frame_count == 0) host::fail<FrameError>("the episodes have no frames");
  if (context.device.is_cuda()) return kernels::cuda::gather_chunks(args, context);
  check_frames(frames, args.frame_count);
  kernels::cpu::gather_chunks(args, context);
}

}  // namespace stepform
