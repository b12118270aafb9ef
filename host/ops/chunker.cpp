#include <array>
#include <utility>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "runtime/gpu.hpp"
#include "stepform/chunker.hpp"

namespace stepform {
namespace {

/// Prepares and checks a table now, so that statistics that do not fit fail before any batch.
ConstView prepare_table(const char* key, const Normalizer& normalizer, std::int64_t steps,
                        std::int64_t width, DType dtype, const Context& context) {
  try {
    const View& table =
        normalizer.table(Direction::kNormalize, steps >= 0, width, dtype, context).view();
    host::check_table(key, table, dtype, steps, width, context);
    return table;
  } catch (const ArgumentError& error) {
    host::fail("the statistics do not fit the ", key, ": ", error.what());
  }
}

std::vector<bool> real_columns(std::int64_t width, const std::vector<std::int64_t>& slots,
                               std::int64_t padded) {
  std::vector<bool> mask(padded);
  for (std::int64_t d = 0; d < width; ++d) mask[slots.empty() ? d : slots[d]] = true;
  return mask;
}

}  // namespace

Chunker::Chunker(const EpisodesView& episodes, ChunkerOptions options, const Context& context)
    : episodes_(episodes), options_(std::move(options)) {
  host::check_episodes(episodes, context);
  if (!is_floating(options_.dtype)) {
    host::fail<DTypeError>("chunks must have a floating dtype, not ", options_.dtype);
  }
  const std::int64_t state_width = episodes.state ? episodes.state->shape[1] : 0;
  const Delta& delta = options_.delta;
  const std::int64_t width = model_width(delta, episodes.actions.shape[1], state_width);
  const std::int64_t pad_to = options_.pad_to.value_or(1);
  if (pad_to < 1) host::fail("pad_to must be at least 1, not ", pad_to);
  const Delta& state_parts = options_.state_relative;
  const std::int64_t state_dimensions = model_state_width(state_parts, state_width);
  padded_width(width, options_.slots);
  padded_width(state_dimensions, options_.state_slots, 0, "state_slots");

  if (!options_.slots.empty()) transform_.slots.emplace(options_.slots, context);
  if (!options_.state_slots.empty()) transform_.state_slots.emplace(options_.state_slots, context);
  if (state_parts.changes_rows())
    transform_.state_plan.emplace(state_parts, state_width, state_width, context);
  if (!delta.is_plain() || (transform_.state_plan && context.device.is_cuda())) {
    transform_.plan.emplace(delta, episodes.actions.shape[1], state_width, context);
  } else if (const auto columns = delta_columns(delta, width, state_width); !columns.empty()) {
    delta_columns_ = copy_to({columns.data(), {width}}, context.device, context.stream);
    transform_.delta_columns = delta_columns_.view();
  }
  shapes_ = chunk_shapes(episodes, 0, options_.window, transform_, pad_to, options_.state_pad_to);
  actions_mask_ = real_columns(width, options_.slots, action_width());
  state_mask_ = real_columns(state_dimensions, options_.state_slots, this->state_width());
  const DType compute = compute_dtype(episodes.actions.dtype, options_.dtype);
  if (options_.actions) {
    transform_.action_table = prepare_table("actions", *options_.actions, options_.window.horizon,
                                            width, compute, context);
  }
  if (options_.state) {
    if (!episodes.state) host::fail("there is a state normalizer, but the episodes have no state");
    transform_.state_table =
        prepare_table("state", *options_.state, -1, state_dimensions, compute, context);
  }
  if (context.device.is_cuda()) {
    const std::array<std::int64_t, 2> none{};
    faults_ = copy_to({none.data(), {2}}, context.device, context.stream);
  }
}

ChunkShapes Chunker::shapes(std::int64_t batch) const {
  ChunkShapes shapes = shapes_;
  shapes.actions[0] = shapes.is_pad[0] = batch;
  if (shapes.state) (*shapes.state)[0] = batch;
  if (shapes.state_is_pad) (*shapes.state_is_pad)[0] = batch;
  return shapes;
}

void Chunker::operator()(const ConstView& frames, Chunks out, const Context& context) const {
  const std::int64_t batch = out.row_count(frames.size());
  const auto check_output = [&](const char* name, const View& view, Dims shape) {
    shape[0] = batch;
    host::check_dense(name, view, options_.dtype, shape, context);
  };
  check_output("the actions output", out.actions, shapes_.actions);
  if (out.state && shapes_.state) check_output("the state output", *out.state, *shapes_.state);
  out.faults = faults_ ? std::optional(faults_->view()) : std::nullopt;
  gather_chunks(episodes_, frames, options_.window, transform_, out, context);
}

void Chunker::check() const {
  if (!faults_) return;
  const Context context{faults_->view().device};
  runtime::synchronize_device(context.device);  // Batches may be on any stream.
  const Array record = copy_to(faults_->view(), Device::cpu());
  const std::int64_t* faults = record.data<std::int64_t>();
  if (faults[0] == 0) return;
  runtime::zero(faults_->data<void>(), 2 * sizeof(std::int64_t), context);
  runtime::synchronize(context);
  host::fail<FrameError>("the GPU was given ", faults[0], " frame(s) out of range, such as ",
                         faults[1], ", but the episodes have ", episodes_.actions.shape[0],
                         " frames");
}

}  // namespace stepform
