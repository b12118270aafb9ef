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
#include "stepform/resample.hpp"

struct ArrowArrayStream;

namespace stepform {

/// The columns that are read when none is named: the first that a source has. LeRobot's come first.
inline constexpr std::array kActionColumns{"action", "actions"};
inline constexpr std::array kStateColumns{"observation.state", "state"};
/// Without an `episode_index`, a column such as `episode_id` takes its place, or else these flags
/// end episodes. A run of them ends one, at its last row, but every `is_last` ends one.
inline constexpr std::array kEndColumns{
    "done",         "next.done", "dones",       "terminal",       "terminals",
    "timeouts",     "is_last",   "is_terminal", "next.truncated", "terminated",
    "terminations", "truncated", "truncations"};
/// A 1 in any of these begins an episode.
inline constexpr std::array kBeginColumns{"is_first", "is_init", "first", "episode_start",
                                          "episode_starts"};

/// float32 has steps of 0.002 or more from here on. Smaller values are never refused as too coarse.
inline constexpr double kLargeValue = 16384;

/// Rates that timestamps show are the same within this factor. 25 and 30 fps, the nearest of the
/// common ones, are 1.2 apart. Each episode of g1, gr1 and franka is within 1.00001 of its `fps`.
inline constexpr double kSameRate = 1.12;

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
  /// Causes of refusal to overrule: "episodes", "incomplete", "other_fps" and "precision".
  std::vector<std::string> accept{};
  /// Doubles each row's width: after its values comes what float32 rounded off each of them.
  bool keep_rounding = false;
  /// Brings the episodes to another rate. Each frame keeps the `index` of its own source row.
  std::optional<Resampling> resampling{};
  std::optional<double> source_fps{};  ///< The rate of the sources that declare none.
};

/// The columns that a source is read through.
struct Columns {
  std::vector<std::string> actions;
  std::vector<std::string> state;
  std::vector<std::string> episodes;  ///< Those that tell episodes apart.
  std::vector<std::string> keys;      ///< Those, and any of `frame_index`, `index` and `timestamp`.
};

/// Picks among a source's columns, so that the caller can decode only those.
/// Throws `DataError`, naming `source`, if a wanted one is missing.
STEPFORM_API Columns select_columns(const std::vector<std::string>& available,
                                    const ReadOptions& options, const std::string& source);

/// The glob pattern of a LeRobot folder's files, from the `data_path` of its `meta/info.json`,
/// which may be empty. Throws `DataError`, naming `source`, if that leads out of the folder.
STEPFORM_API std::string lerobot_files(const std::string& data_path, const std::string& source);

/// Throws `DataError`, naming `place`, if float32 loses a quarter of the movement of a dimension of
/// one episode's `values` `[frames, width]`, unless "precision" is accepted.
STEPFORM_API void check_precision(const std::vector<double>& values, std::int64_t width,
                                  const std::string& place, const std::vector<std::string>& accept);

/// Where a file or stream belongs.
struct SourceOptions {
  /// Sources of one dataset share their numbering of episodes. Datasets come in ascending order.
  std::int64_t dataset = 0;
  /// Its first episode, if no column numbers them. Unset means its dataset's next number.
  std::optional<std::int64_t> number{};
  /// Whether `number` is that of all its rows, as in `ep_2.parquet`. Flags then end only chunks.
  bool is_one_episode = false;
  /// One number in two partitions is one episode only if its `frame_index` goes on.
  std::string partition{};
  std::vector<std::int64_t> left_out{};  ///< Episodes to pass over.
  /// The stored dimension that belongs in each place. Empty keeps them all, in their order.
  std::vector<std::int64_t> action_order{};
  std::vector<std::int64_t> state_order{};
  std::optional<double> fps{};  ///< The rate that it declares, if any.
};

/// The rates that the timestamps of some episodes show.
struct FrameRates {
  std::optional<double> usual;
  std::optional<double> other;  ///< That of the first episode past `kSameRate` of the usual.
  std::string place;            ///< Of that episode.
};

/// A shard: the episodes of `dataset` from number `episode` up to the next shard's.
struct ShardPlan {
  std::int64_t dataset;
  std::int64_t episode;
  std::int64_t frames;  ///< Of all of them.
};

/// Turns Arrow record batches into episodes.
///
/// The first source with rows decides the default columns, which every other one must then have.
///
/// Chunks must not cross a gap in `frame_index` or `timestamp`, so an episode with gaps comes as
/// several, which have the same `episode_index`.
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

  /// Starts a file or stream. Errors call it `name`.
  void begin_source(std::string name, SourceOptions source);
  void begin_source(std::string name, std::int64_t dataset = 0,
                    std::optional<std::int64_t> number = {});

  /// Starts the next episode of the current source. Errors call it `name`, and count rows anew.
  void begin_record(std::string name);

  /// Drains and releases `stream`, as the next rows of the current source.
  void append(ArrowArrayStream* stream);

  /// Passes over `rows` rows of the current source, so that errors still name the right row.
  void skip(std::int64_t rows);

  /// Says that `counts[i]` rows of the current source are missing before the `i`th of its next
  /// rows. They are a gap, unless a `frame_index` says otherwise.
  void drop(const std::vector<std::int64_t>& counts);

  /// The frames kept so far, and the values in each, actions and state together.
  std::int64_t frames() const;
  std::int64_t values_per_frame() const;

  /// Groups and orders the rows, and waits for the uploads.
  Episodes finish();

  /// For more rows than fit the memory, in any order. Call it before `append`, on the CPU. The rows
  /// are then sorted into `shards`, which ascend, in the open file `descriptor`. That stays the
  /// caller's, and takes 48 bytes a row beside the values. Its faults are `std::system_error`s.
  void spill(int descriptor, const std::vector<ShardPlan>& shards);

  /// In place of `finish`, after `spill`: one shard's episodes, as often as they are wanted.
  Episodes finish_shard(std::int64_t shard);

  /// The dataset of each episode that was last finished.
  const std::vector<std::int64_t>& datasets() const;

  /// For the episodes that were last finished, before any resampling: float64 `[frames]` on the
  /// host, each frame's time in seconds. That is its `timestamp`, or follows from its source's
  /// `fps`. Throws `DataError` if neither tells. If "other_fps" is accepted, such times are NaN.
  Array times() const;

  /// Of those episodes, where their sources declare no `fps`. Unless it is given, the `usual` rate
  /// is that of the first episode that shows one clearly.
  FrameRates rates(std::optional<double> usual = {}) const;

  /// Whether every row has an `index`. If not, that of a resampled frame is its source row's place.
  bool has_index() const;

  /// Whether an `index` column holds numbers, but not one whole number for every row.
  bool has_broken_index() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// What one file holds. Unless a column numbers its episodes, they count from 0.
struct FileContents {
  struct Fault {
    std::int64_t episode;
    std::string problem;
    bool is_not_finite;  ///< Whether it can be read, and only has NaN or infinity.
  };

  std::vector<std::array<std::int64_t, 2>> runs;  ///< An episode's number, and its rows.
  bool is_numbered = false;
  std::int64_t numbers = 1;          ///< How many it takes up, if it is not numbered.
  std::vector<std::int64_t> widths;  ///< Of each column that was checked.
  std::vector<Fault> faults;         ///< At most one for each episode.
};

/// Counts the rows of each episode of one file, as an `EpisodeReader` would tell them apart.
class STEPFORM_API EpisodeCounter {
 public:
  struct Options {
    /// The columns whose values are checked. With any, a frame that comes twice is refused too.
    std::vector<std::string> actions{};
    std::vector<std::string> state{};
    bool is_one_episode = false;
    bool keeps_order = false;  ///< Whether runs stay as they are stored, and are not added up.
  };

  EpisodeCounter(std::string name, Options options);
  ~EpisodeCounter();

  /// As an `EpisodeReader`'s.
  void begin_record(std::string name);
  void append(ArrowArrayStream* stream);

  FileContents finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace stepform
