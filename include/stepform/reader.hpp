#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "stepform/context.hpp"
#include "stepform/episodes.hpp"
#include "stepform/export.hpp"

struct ArrowArrayStream;

namespace stepform {

/// The columns that are read when none is named: the first that a source has. LeRobot's come first.
inline constexpr std::array kActionColumns{"action", "actions"};
inline constexpr std::array kStateColumns{"observation.state", "state"};

struct ReadOptions {
  /// Columns, scalar or vector, laid side by side. Unset means one of `kActionColumns`.
  std::optional<std::vector<std::string>> actions{};
  /// Unset means one of `kStateColumns`, if there is one. Empty means no state.
  std::optional<std::vector<std::string>> state{};
  /// The values of `episode_index` to keep. Without that column, sources count from 0.
  std::optional<std::vector<std::int64_t>> episodes{};
  Device device{};
  bool require_finite = false;  ///< Refuses values that are NaN or infinite as float32.
  Allocator allocator{};  ///< Makes the actions and the state on a GPU. Unset means `Array` does.
};

/// The columns that a source is read through.
struct Columns {
  std::vector<std::string> actions;
  std::vector<std::string> state;
  std::vector<std::string> keys;  ///< Those of `episode_index`, `frame_index`, `index` it has.
};

/// Picks among a source's columns, so that the caller can decode only those.
/// Throws `DataError`, naming `source`, if a wanted one is missing.
STEPFORM_API Columns select_columns(const std::vector<std::string>& available,
                                    const ReadOptions& options, const std::string& source);

/// The glob pattern of a LeRobot folder's files, from the `data_path` of its `meta/info.json`,
/// which may be empty. Throws `DataError`, naming `source`, if that leads out of the folder.
STEPFORM_API std::string lerobot_files(const std::string& data_path, const std::string& source);

/// Something in the data that can be read, but is probably not as it was meant.
struct Doubt {
  enum class Cause : std::uint8_t {
    kMissingFrames,       ///< An episode's `frame_index` skips a number.
    kRestartedNumbering,  ///< An episode has no `frame_index`, and seems to be two recordings.
    kWrappedEpisode,      ///< An unsigned `episode_index` of 2^63 or more is given as negative.
    kUnusableIndex,       ///< `index` holds numbers, but not one whole number for every row.
  };
  Cause cause;
  std::string where;
};

/// A shard: the episodes of `dataset` from number `episode` up to the next shard's.
struct ShardPlan {
  std::int64_t dataset;
  std::int64_t episode;
  std::int64_t frames;  ///< Of all of them.
};

/// Turns Arrow record batches into episodes.
///
/// The first source with rows settles the default columns, which every other one must then have.
/// Only if neither has both usual names may one stand in for the other.
///
/// For a GPU, values are converted straight into pinned buffers, which upload on a stream of their
/// own while the caller decodes the next batch. After an exception the reader cannot be used.
class STEPFORM_API EpisodeReader {
 public:
  explicit EpisodeReader(ReadOptions options = {});
  EpisodeReader(EpisodeReader&&) noexcept;
  EpisodeReader& operator=(EpisodeReader&&) noexcept;
  ~EpisodeReader();

  /// The number of frames to expect, which saves growing a GPU allocation. Optional.
  void reserve(std::int64_t frames);

  /// Starts a file or stream; errors call it `name`. Sources of one `dataset` share their
  /// numbering of episodes, and datasets follow each other in ascending order. A source with no
  /// `episode_index` is episode `number`: by default, one more than its dataset's last source.
  void begin_source(std::string name, std::int64_t dataset = 0,
                    std::optional<std::int64_t> number = {});

  /// Drains and releases `stream`, as the next rows of the current source.
  void append(ArrowArrayStream* stream);

  /// Passes over `rows` rows of the current source, so that errors still name the right row.
  void skip(std::int64_t rows);

  /// The frames kept so far, and the values in each, actions and state together.
  std::int64_t frames() const;
  std::int64_t values_per_frame() const;

  /// Groups and orders the rows, and waits for the uploads.
  Episodes finish();

  /// For more rows than fit the memory, in any order. Call it before `append`, on the CPU. The rows
  /// are then sorted into `shards`, which ascend, in the open file `descriptor`. That stays the
  /// caller's, and takes 40 bytes a row beside the values. Its faults are `std::system_error`s.
  void spill(int descriptor, const std::vector<ShardPlan>& shards);

  /// In place of `finish`, after `spill`: one shard's episodes, as often as they are wanted.
  Episodes finish_shard(std::int64_t shard);

  /// Complete once `finish` has returned. Of the doubts about episodes, `finish_shard` leaves those
  /// of its own shard.
  const std::vector<Doubt>& doubts() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace stepform
