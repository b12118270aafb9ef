#pragma once

// Which frames a trainer gets, in which order, and how far it has come.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stepform/array.hpp"
#include "stepform/export.hpp"
#include "stepform/value.hpp"
#include "stepform/view.hpp"

namespace stepform {

/// Those parts of a source's `EpisodesView`, on the host. They are read once.
struct LoaderSource {
  ConstView offsets;
  std::optional<ConstView> starts{};
};

/// What decides an epoch's order. A saved state fits only a plan with the same options and frames.
struct OrderOptions {
  bool shuffle = true;
  std::int64_t seed = 0;
  std::int64_t drop_last_frames = 0;  ///< Of each episode.
  /// Each source of a mixture has its quota of an epoch, and is used up before it repeats.
  bool is_mixture = false;
  std::vector<double> weights{};  ///< By default the sources' sizes.
};

/// How an order is cut into batches, and whose they are. It may change when a run is resumed.
struct Batching {
  std::int64_t batch_size = 1;
  /// Keeps only full batches. Otherwise the first frames are repeated to even out the ranks.
  bool drop_last = false;
  /// Ranks take the order's frames in turn, and a rank's workers take its batches in turn.
  std::int64_t rank = 0;
  std::int64_t world_size = 1;
  std::int64_t worker = 0;
  std::int64_t workers = 1;
};

/// What one worker has to hand out of an epoch.
struct Iteration {
  Array rows;  ///< int64: each batch's frames in turn, as rows of the sources laid end to end.
  Batching batching;
  std::int64_t batches_left = 0;
  std::int64_t position = 0;
};

/// The epochs of Python's `ChunkLoader`, with the same orders and the same saved states.
///
///     Iteration epoch = plan.begin(batching);
///     for (std::int64_t first = 0; epoch.batches_left > 0; first += batching.batch_size) {
///       plan.advance(epoch);
///       train_on(epoch.rows, first);
///     }
///     plan.finish();
///
/// An order follows from the seed and the epoch's number alone, so any rank can make it, and a
/// resume needs only a position in it.
class STEPFORM_API LoaderPlan {
 public:
  LoaderPlan(const std::vector<LoaderSource>& sources, OrderOptions options);
  /// A copy of the plan that had these `frames`, `state` and `resumes`.
  LoaderPlan(const ConstView& frames, const Value& state, bool resumes);

  /// int64: the rows that begin a chunk. An epoch has as many.
  const Array& frames() const { return frames_; }
  /// The batches in a whole epoch, on each rank.
  std::int64_t batches(const Batching& batching) const;
  /// Throws `ArgumentError` unless that is at least one.
  void check(const Batching& batching) const;

  std::int64_t epoch() const { return epoch_; }
  /// Chooses the next iteration's epoch. A position that was loaded for that epoch is kept.
  void set_epoch(std::int64_t epoch);
  /// Whether the next iteration goes on from a loaded position.
  bool resumes() const { return resumes_; }

  Iteration begin(const Batching& batching);
  /// Call it just before a batch is handed out. With the last one it returns true, and the epoch
  /// ends, since a caller who counts the batches never asks for another.
  bool advance(Iteration& iteration);
  /// Says that the trainer is done with the last batch.
  void finish() { just_ended_ = false; }

  /// Plain numbers, the same on every rank, that say which batch comes next.
  Value state() const;
  /// Throws `DataError` for one that is damaged, or of a plan with another order.
  void load_state(const Value& state);

 private:
  Value::Fields order_fields() const;
  void end_epoch();

  OrderOptions options_;
  Array frames_;
  std::vector<std::int64_t> sizes_;      ///< How many of the frames each source has.
  std::optional<std::string> checksum_;  ///< Of the frames, if `starts` left out any.
  std::int64_t epoch_ = 0;
  std::int64_t position_ = 0;  ///< Frames of the order that all the ranks have been given.
  bool resumes_ = false;
  bool just_ended_ = false;  ///< The last batch of the epoch before is in the trainer's hands.
};

}  // namespace stepform
