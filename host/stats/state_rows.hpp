#pragma once

#include <cstdint>
#include <optional>

#include "host/stats/brackets.hpp"
#include "stepform/chunker.hpp"
#include "stepform/stats.hpp"

namespace stepform::host {

/// The rows that a state's parts make, at the frames that start a chunk. The chunker's own kernel
/// writes them a block at a time, and they are scanned as plain data.
class StateRows {
 public:
  /// The episodes have been checked, and must outlive it.
  StateRows(const EpisodesView& episodes, const StatsOptions& options, const Context& context);

  /// How many frames to ask for at a time.
  std::int64_t block_frames() const { return block_frames_; }

  /// Of every `stride`th frame from `begin` to `end`. They last until the next call.
  kernels::Series make(std::int64_t begin, std::int64_t end, std::int64_t stride = 1);

  /// Of a block's worth of frames from all over the episodes, which stand for `all_frames`.
  GuessSource sample(std::int64_t all_frames);

 private:
  Context context_;
  std::int64_t frame_count_;
  Chunker chunker_;
  std::int64_t block_frames_;
  std::optional<Array> starts_;  // On the host.
  Array rows_;
  Array offsets_;
};

}  // namespace stepform::host
