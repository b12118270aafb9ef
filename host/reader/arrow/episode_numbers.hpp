#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/reader/arrow/column.hpp"
#include "host/reader/arrow/stream.hpp"
#include "host/reader/episode_marks.hpp"

namespace stepform::host {

/// Consecutive rows of a batch that are of one episode.
struct EpisodeRows {
  std::int64_t episode;
  std::int64_t first;
  std::int64_t count;
  bool follows_end;  ///< Whether a recording of the same number ends before them.
};

/// Says which episode each row of one source belongs to: by a column that numbers or names them, by
/// flags that begin or end them, or by the source's own records.
class EpisodeNumbers {
 public:
  EpisodeNumbers() = default;
  /// `first` and `is_one_episode` are as in `SourceOptions`.
  EpisodeNumbers(std::int64_t first, bool is_one_episode)
      : first_(first), is_one_episode_(is_one_episode) {}

  /// The stream must outlive the calls of `split`.
  void bind(const BatchStream& stream, const std::string& source);
  void begin_record();

  /// Valid until the next call.
  const std::vector<EpisodeRows>& split(const BatchRows& rows);

  /// Whether the numbers are those of a column, and are not counted.
  bool is_numbered() const { return numbers_ && !is_one_episode_; }
  bool is_one_episode() const { return is_one_episode_; }
  /// Whether a column has told episodes apart in a way that a row for each episode could not:
  /// by numbers or names, which may then repeat, or by a flag in each row, not all of them set.
  bool marks_frames() const { return numbers_ || names_ != nullptr || has_unflagged_row_; }
  /// What an error adds to name an episode, if the source has several.
  std::string naming(std::int64_t episode) const;
  /// The last number that has been counted.
  std::int64_t last() const { return shifted(count_); }

 private:
  struct Flags {
    Column column;
    EpisodeMark mark;
  };

  struct TextFlags {
    const ArrowSchema* type;
    std::int64_t position;
    std::string label;
    EpisodeMark mark;
  };

  bool has_flags() const { return !flags_.empty() || !text_flags_.empty(); }
  std::int64_t shifted(std::int64_t count) const;
  void count_by_name(const BatchRows& rows);
  void count_by_flags(const BatchRows& rows);

  std::int64_t first_ = 0;
  bool is_one_episode_ = false;

  std::optional<Column> numbers_;
  const ArrowSchema* names_ = nullptr;
  std::int64_t names_position_ = 0;
  std::string names_label_;
  std::vector<Flags> flags_;
  std::vector<TextFlags> text_flags_;
  bool has_unflagged_row_ = false;

  std::int64_t count_ = 0;  // The episodes before the newest one.
  std::map<std::string, std::int64_t, std::less<>> counts_by_name_;
  std::optional<std::uint8_t> last_marks_;  // Those of the record's last row so far.
  std::optional<std::int64_t> previous_;    // What `values_` had for the last row.
  std::vector<std::int64_t> values_;
  std::vector<EpisodeRows> split_;
};

}  // namespace stepform::host
