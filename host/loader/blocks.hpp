#pragma once

// What a loader cuts, and what it tells of each row.
//
// For a GPU, a batch is all launch and overhead, so a block of batches is cut at once and then
// split. On the host a block is one batch, which the trainer then finds in the cache.

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "stepform/chunker.hpp"
#include "stepform/export.hpp"

namespace stepform::host {

/// One of a batch's arrays, with the shape of a row.
struct BatchField {
  const char* name;
  std::vector<std::int64_t> shape;
  DType dtype;
};

/// All but the tokens.
STEPFORM_API std::vector<BatchField> batch_fields(const Chunker& chunker);

/// Throws `ArgumentError`, naming the source, unless their rows can share a batch.
STEPFORM_API void check_alike(const std::vector<const Chunker*>& chunkers);

/// The views are dense int64 on the host, and must outlive the planner. The chunker need not.
struct LabelledSource {
  const Chunker* chunker = nullptr;
  ConstView offsets;
  std::optional<ConstView> index{};          ///< For each frame. By default it is its row.
  std::optional<ConstView> dataset_index{};  ///< For each episode. By default 0.
};

struct Block {
  std::int64_t first = 0;
  std::int64_t size = 0;
  std::vector<std::int64_t> counts{};  ///< In a mixture, the rows that each source has.
};

/// The arrays have a row for each row of the blocks, on the host.
struct Blocks {
  std::vector<Block> blocks;
  /// What a chunker takes, or for a mixture the frames and rows of `mix_chunks`, block by block.
  Array frames;
  std::optional<Array> places;
  /// What the batches get beside their chunks, such as "frames" and "index".
  std::vector<std::pair<const char*, Array>> labels;
};

class STEPFORM_API BlockPlanner {
 public:
  /// The sources are alike. A block has at most `most_batches`.
  BlockPlanner(const std::vector<LabelledSource>& sources, bool is_mixture, std::int64_t batch_size,
               std::int64_t most_batches);

  std::int64_t batches_per_block() const { return batches_per_block_; }
  /// The rows from the start of a batch to that of the next. Its last frame fills the gap.
  std::int64_t pitch() const { return pitch_; }

  /// `rows` are those of the batches in turn, and count the sources laid end to end.
  Blocks plan(const ConstView& rows) const;

 private:
  /// The flags of each source's padded row, side by side.
  struct Masks {
    const char* name;
    std::vector<std::uint8_t> flags;
  };

  void add_source(const LabelledSource& source);
  Array spaced(std::span<const std::int64_t> rows) const;
  void add_labels(Blocks& made, const Array& frames, const std::optional<Array>& sources) const;

  bool is_mixture_;
  std::int64_t batch_size_;
  std::int64_t pitch_;
  std::int64_t batches_per_block_ = 1;
  std::vector<std::int64_t> first_rows_{0};  ///< Of each source, and then the end.
  std::vector<const std::int64_t*> indices_;
  bool has_index_ = false;
  bool has_datasets_ = false;
  /// Each run of rows from one dataset: its first row, and which that is.
  std::vector<std::int64_t> run_rows_;
  std::vector<std::int64_t> run_datasets_;
  std::vector<Masks> masks_;
};

}  // namespace stepform::host
