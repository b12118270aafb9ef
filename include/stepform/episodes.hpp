#pragma once

#include <optional>

#include "stepform/array.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// Episodes laid end to end: episode `e` is rows `offsets[e]` to `offsets[e + 1]`.
struct EpisodesView {
  ConstView actions;               ///< `[frames, D]`
  std::optional<ConstView> state;  ///< `[frames, S]`, in the dtype of the actions
  ConstView offsets;               ///< int64 `[episodes + 1]`, dense, from 0 up to `frames`
  /// bool `[frames]`, dense: the frames that begin a chunk, which alone count in statistics.
  std::optional<ConstView> starts{};
};

/// Episodes that own their memory, as the reader gives them.
struct Episodes {
  Array actions;               ///< float32 `[frames, D]`
  std::optional<Array> state;  ///< float32 `[frames, S]`
  Array offsets;               ///< int64 `[episodes + 1]`
  Array episode_index;         ///< int64 `[episodes]`, on the host
  std::optional<Array> index;  ///< int64 `[frames]`, on the host: the dataset's `index` column

  EpisodesView view() const {
    EpisodesView result{actions.view(), std::nullopt, offsets.view()};
    if (state) result.state = state->view();
    return result;
  }
};

}  // namespace stepform
