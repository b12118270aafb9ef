#pragma once

// Where a source's episodes lie, from a look into each of its files. It lets a source be divided
// into shards of whole episodes, stop at a number of frames, and leave bad files and episodes out.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "stepform/reader.hpp"

namespace stepform::host {

/// A dataset, and an episode's number in it.
using EpisodeKey = std::pair<std::int64_t, std::int64_t>;

struct SurveyedFile {
  std::string name;
  std::int64_t dataset = 0;
  std::optional<std::int64_t> number{};  ///< Of its first episode, if its path tells.
  FileContents contents{};
  std::optional<std::string> error{};  ///< Why the whole file is bad.
};

/// Whole episodes of one dataset.
struct EpisodeSet {
  std::vector<std::int64_t> files;  ///< Those that hold them, among the files that are read.
  std::vector<std::int64_t> numbers;
  std::int64_t frames = 0;
};

/// A part of a file that can be passed over: its rows, and its least and greatest episode if known.
using RowGroup = std::pair<std::int64_t, std::optional<std::pair<std::int64_t, std::int64_t>>>;

/// The widths that most of these files have. Of two as common, the first.
STEPFORM_API std::vector<std::int64_t> usual_widths(
    const std::vector<std::vector<std::int64_t>>& of_files);

/// Takes the files in order, and then `finish`. An episode's place counts those that are read.
class STEPFORM_API Survey {
 public:
  struct Options {
    std::optional<std::vector<std::int64_t>> episodes{};
    std::optional<std::int64_t> max_frames{};
    std::map<EpisodeKey, std::string> left_out{};  ///< The bad episodes, each with its reason.
    std::vector<std::int64_t> widths{};            ///< Empty takes those of the first good file.
  };

  /// What is read of a file.
  struct Extent {
    std::int64_t first_episode = 0;
    std::int64_t rows = 0;
    std::vector<std::int64_t> left_out{};
  };

  struct Episode {
    EpisodeKey key;
    std::int64_t frames = 0;
    std::size_t first_run = 0;
  };

  /// Under `skip_bad`: the episodes that cannot be used, and those that must be read to tell.
  struct Judged {
    std::map<EpisodeKey, std::string> bad;
    std::vector<EpisodeSet> suspects;
  };

  explicit Survey(Options options);

  /// Nothing if the whole file is left out. Throws `DataError` if it is numbered otherwise than
  /// its dataset.
  std::optional<Extent> add(const SurveyedFile& file);
  /// Whether `max_frames` needs no more files.
  bool is_full() const { return frames_ == options_.max_frames; }
  void finish();

  std::int64_t frames() const { return frames_; }
  const std::vector<Episode>& episodes() const { return episodes_; }
  /// What was left out, with the reasons, in order.
  const std::vector<std::pair<std::string, std::string>>& skipped() const { return skipped_; }
  /// Of the episodes that have a fault.
  std::map<EpisodeKey, std::string> problems() const;
  /// A NaN makes an episode bad if it `reaches_chunks` for sure. Any may have a bad rotation.
  Judged judge(bool reaches_chunks, bool has_poses) const;
  /// Throws `DataError` if there are no frames, or if an episode that was asked for is absent.
  /// Where something was left out, it lists those episodes instead.
  std::string check_found(bool may_be_empty) const;
  /// The files with any frame that is read.
  std::vector<std::int64_t> holding_files() const;

  /// The episodes at these rising places, in sets. Only one alone may have over `most_frames`.
  std::vector<EpisodeSet> divide(std::int64_t most_frames,
                                 std::span<const std::int64_t> places) const;

  /// The places of runs of episodes at even distances, with about `frames` frames in all. They may
  /// cost a part of what it costs to read `worth` frames.
  std::vector<std::int64_t> stretches(std::int64_t frames, std::int64_t worth) const;

  /// The rows that would be decoded again, if each set were read from the files by itself.
  /// `groups_of` a file are none if it is always read whole.
  std::int64_t repeated_rows(
      std::span<const EpisodeSet> sets,
      const std::function<std::vector<RowGroup>(std::int64_t file)>& groups_of) const;

 private:
  struct Run {
    EpisodeKey key;
    std::int64_t file = 0;
    std::int64_t frames = 0;
  };

  struct Dataset {
    std::int64_t next_number = 0;
    std::map<bool, std::string> numbering{};  // The first file with numbers, and without.
  };

  const FileContents::Fault* fault(const EpisodeKey& key) const;
  std::optional<std::string> problem_of(const SurveyedFile& file);
  void add_runs(const SurveyedFile& file, std::int64_t first, Extent& extent);

  Options options_;
  std::int64_t frames_ = 0;
  std::map<std::int64_t, Dataset> datasets_;
  std::vector<std::int64_t> rows_;  // Of each file that is read.
  std::vector<Run> runs_;
  std::vector<Episode> episodes_;
  std::map<EpisodeKey, FileContents::Fault> faults_;
  std::vector<std::pair<std::string, std::string>> skipped_;
};

}  // namespace stepform::host
