#include <algorithm>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/ops/delta_plan.hpp"
#include "host/stats/shard.hpp"

namespace stepform::host {

using std::int64_t;

Shard::Shard(const EpisodesView& episodes, const StatsOptions& options, const Context& context)
    : episodes_(episodes) {
  check_episodes(episodes, context);
  if (episodes.actions.dtype != DType::kFloat32) {
    fail<DTypeError>("statistics need float32 episodes, not ", episodes.actions.dtype);
  }
  actions_.values = kernels::Matrix::of(episodes.actions);
  if (episodes.state) actions_.state = kernels::Matrix::of(*episodes.state);
  actions_.relative = {.width = actions_.values.width, .state_width = actions_.state.width};
  if (!options.delta.is_plain()) {
    refuse_sincos(!options.delta.sincos.empty());
    plan_.emplace(options.delta, actions_.values.width, actions_.state.width, context);
    actions_.parts = check_plan(*plan_, actions_.state.width, context);
    actions_.relative.width = plan_->model_width();
  }
  actions_.offsets = static_cast<const int64_t*>(episodes.offsets.data);
  actions_.episode_count = episodes.offsets.size() - 1;
  actions_.frame_count = episodes.actions.shape[0];
  actions_.rows = check_window(options.window, actions_.relative.width);
  actions_.edge = options.edge;
  if (episodes.starts) actions_.starts = static_cast<const std::uint8_t*>(episodes.starts->data);

  host_offsets_ = copy_to(episodes.offsets, Device::cpu(), context.stream);
  const int64_t* first = host_offsets_.data<int64_t>();
  const int64_t* last = first + actions_.episode_count;
  if (*first != 0 || *last != actions_.frame_count || !std::is_sorted(first, last + 1)) {
    fail("offsets must rise from 0 to the ", actions_.frame_count, " frames");
  }
  for (; first != last; ++first) longest_episode_ = std::max(longest_episode_, first[1] - first[0]);

  const auto columns = delta_columns(options.delta, actions_.values.width, actions_.state.width);
  if (columns.empty() || plan_) return;
  if (context.device.is_cuda()) {
    actions_.relative.delta_columns = gpu_delta_columns_.emplace(columns, context).data();
  } else {
    delta_columns_ =
        copy_to({columns.data(), {std::ssize(columns)}}, context.device, context.stream);
    actions_.relative.delta_columns = delta_columns_->data<int64_t>();
  }
}

kernels::Series Shard::state() const {
  return {actions_.state,
          {},
          {.width = actions_.state.width},
          actions_.offsets,
          actions_.episode_count,
          actions_.frame_count,
          {1, 0, {}},
          Edge::kRepeat,
          {},
          actions_.starts};
}

void Shard::report(kernels::Fault fault, bool is_state_series,
                   const StatsObserver& observer) const {
  if (fault == kernels::kNoFault) return;
  const auto place = kernels::FaultPlace::of(fault);
  const int64_t row = place.row;
  const bool in_state = is_state_series || place.in_state;
  const int64_t* offsets = host_offsets_.data<int64_t>();
  const int64_t episode = kernels::find_episode(offsets, actions_.episode_count, row);
  fail<DataError>(
      in_state ? "the state has" : "the actions have",
      place.is_rotation ? " a rotation that cannot be read" : " NaN or infinity", " in episode ",
      observer.episode_index == nullptr ? episode : observer.episode_index[episode], ", frame ",
      row - offsets[episode], ", dimension ", place.column,
      place.is_rotation ? ": a zero quaternion, parallel vectors, or a huge angle" : "");
}

}  // namespace stepform::host
