#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "stepform/array.hpp"
#include "stepform/context.hpp"
#include "stepform/delta.hpp"
#include "stepform/episodes.hpp"
#include "stepform/export.hpp"
#include "stepform/gather_chunks.hpp"
#include "stepform/normalizer.hpp"

namespace stepform {

struct ChunkerOptions {
  ChunkWindow window{};
  Delta delta{};
  std::optional<Normalizer> actions{};
  std::optional<Normalizer> state{};
  std::optional<std::int64_t> pad_to{};  ///< Widens the actions and the state; never cuts.
  DType dtype = DType::kFloat32;
  Delta state_relative{};  ///< Of each state, against that of the chunk's own frame.
  std::optional<std::int64_t> state_pad_to{};  ///< By default `pad_to`.
  std::vector<std::int64_t>
      slots{};  ///< The padded row's column for each dimension, if not its own.
  std::vector<std::int64_t> state_slots{};
};

/// `gather_chunks` with its tables prepared. The episodes must outlive it.
class STEPFORM_API Chunker {
 public:
  /// Checks the options against the episodes, and uploads the tables on the context's stream.
  Chunker(const EpisodesView& episodes, ChunkerOptions options, const Context& context = {});

  const ChunkerOptions& options() const { return options_; }
  std::int64_t action_width() const { return shapes_.actions[-1]; }
  /// 0 for episodes without a state.
  std::int64_t state_width() const { return shapes_.state ? (*shapes_.state)[-1] : 0; }
  /// For each column of a padded row, whether it holds a dimension.
  const std::vector<bool>& actions_mask() const { return actions_mask_; }
  const std::vector<bool>& state_mask() const { return state_mask_; }
  /// Those of the outputs for `batch` frames.
  ChunkShapes shapes(std::int64_t batch) const;

  /// One launch. `out.faults` is ignored: the chunker keeps its own record for `check`.
  void operator()(const ConstView& frames, Chunks out, const Context& context = {}) const;

  /// Waits for the GPU, and throws `FrameError` if it met a bad frame since the last check.
  void check() const;

 private:
  EpisodesView episodes_;
  ChunkerOptions options_;
  ChunkTransform transform_;
  Array delta_columns_;
  std::optional<Array> faults_;
  ChunkShapes shapes_;
  std::vector<bool> actions_mask_;
  std::vector<bool> state_mask_;
};

}  // namespace stepform
