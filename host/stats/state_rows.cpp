#include <algorithm>
#include <array>
#include <vector>

#include "host/stats/state_rows.hpp"

namespace stepform::host {
namespace {

/// The chunks of just one action, since only their states are wanted.
Chunker state_chunker(EpisodesView episodes, const StatsOptions& options, const Context& context) {
  episodes.actions.shape[1] = 1;
  ChunkerOptions own{.state_relative = options.state_relative};
  if (pools_history(options.state_relative)) own.window.state_steps = options.window.state_steps;
  return {episodes, own, context};
}

}  // namespace

StateRows::StateRows(const EpisodesView& episodes, const StatsOptions& options,
                     const Context& context)
    : context_(context),
      frame_count_(episodes.actions.shape[0]),
      chunker_(state_chunker(episodes, options, context)) {
  constexpr std::int64_t kBlockValues = std::int64_t{1} << 22;
  const auto steps = std::max<std::int64_t>(std::ssize(chunker_.options().window.state_steps), 1);
  block_frames_ = kBlockValues / (steps * chunker_.state_width());
  if (episodes.starts) starts_ = copy_to(*episodes.starts, Device::cpu(), context.stream);
}

kernels::Series StateRows::make(std::int64_t begin, std::int64_t end, std::int64_t stride) {
  std::vector<std::int64_t> frames;
  for (std::int64_t frame = begin; frame < std::min(end, frame_count_); frame += stride) {
    if (!starts_ || starts_->data<std::uint8_t>()[frame] != 0) frames.push_back(frame);
  }
  const Device device = context_.device;
  const ChunkShapes shapes = chunker_.shapes(std::ssize(frames));
  rows_ = Array(DType::kFloat32, shapes.state.value_or(Dims{}), device);
  const Array actions(DType::kFloat32, shapes.actions, device);
  const Array is_pad(DType::kBool, shapes.is_pad, device);
  const Array placed = copy_to({frames.data(), {std::ssize(frames)}}, device, context_.stream);
  chunker_(placed.view(), {actions.view(), rows_.view(), is_pad.view()}, context_);

  const std::int64_t width = chunker_.state_width();
  const std::array<std::int64_t, 2> ends{0, rows_.view().size() / width};
  offsets_ = copy_to({ends.data(), {2}}, device, context_.stream);
  return {{rows_.data<float>(), DType::kFloat32, width, width},
          {},
          {.width = width},
          offsets_.data<std::int64_t>(),
          1,
          ends[1],
          {1, 0, {}},
          Edge::kRepeat};
}

GuessSource StateRows::sample(std::int64_t all_frames) {
  const std::int64_t stride = kernels::ceil_div(frame_count_, block_frames_);
  const kernels::Series series = make(0, frame_count_, stride);
  const double times = static_cast<double>(all_frames) /
                       static_cast<double>(kernels::ceil_div(frame_count_, stride));
  return {series, static_cast<std::int64_t>(static_cast<double>(series.frame_count) * times)};
}

}  // namespace stepform::host
