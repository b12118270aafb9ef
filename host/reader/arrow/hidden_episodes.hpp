#pragma once

// Signs that rows hold several episodes, or have gaps, though no column marks them.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/reader/arrow/column.hpp"
#include "host/reader/arrow/column_group.hpp"
#include "host/reader/arrow/episode_numbers.hpp"
#include "host/reader/arrow/stream.hpp"
#include "host/reader/episode_hints.hpp"
#include "stepform/reader.hpp"

namespace stepform::host {

/// Follows one column that has a `Hint` through the consecutive rows of each episode.
class HintColumn {
 public:
  /// If `marking` columns tell episodes apart, it takes a clearer sign to doubt them. An
  /// `episode_index` is never doubted.
  void bind(const BatchStream& stream, const std::string& name, const std::string& source,
            const std::vector<std::string>& marking);
  void unbind();

  /// Says where it contradicts the `episodes` of these rows. Raises each of `skipped` to the number
  /// of frames that it shows to be missing before that row.
  std::optional<std::string> follow(const BatchRows& rows, std::span<const EpisodeRows> episodes,
                                    std::vector<std::int64_t>& skipped);

  /// Whether it has gone up by 1 from row to row, as only a frame's number does.
  bool counts_rows() const;

 private:
  struct Course {
    std::int64_t episode;
    double first;
    double last;
    bool is_text;
    std::int64_t steps = 0;
    std::int64_t changes = 0;
    std::int64_t falls = 0;
    std::int64_t rises = 0;  // Since it last fell.
    std::int64_t ones = 0;   // The last steps that were all of 1, but for gaps.
  };

  /// Text is numbered, so that each change is a fall. Empty if it is no such column after all.
  std::vector<double> values_in(const BatchRows& rows);
  /// What going on to `value` shows. Null if nothing.
  const char* sign_of(double value) const;
  std::int64_t skipped_before(double value) const;
  void go_on_to(double value);

  Hint hint_ = Hint::kNone;
  bool is_marked_ = false;
  bool may_contradict_ = false;
  bool may_wrap_ = false;
  std::string label_;
  std::optional<Column> numbers_;
  const ArrowSchema* text_ = nullptr;
  std::int64_t text_position_ = 0;
  std::string last_text_;
  double texts_ = 0;
  std::optional<Course> course_;
};

/// Watches the columns of one source, or of one record of it, that have a `Hint`.
class EpisodeHints {
 public:
  /// The stream must outlive the calls of `follow`.
  void bind(const BatchStream& stream, const Columns& columns, const std::string& source);

  /// As `HintColumn`'s. `skipped` is left empty if no frame is missing.
  std::optional<std::string> follow(const BatchRows& rows, std::span<const EpisodeRows> episodes,
                                    std::vector<std::int64_t>& skipped);
  bool counts_rows() const;

 private:
  std::map<std::string, HintColumn> columns_;
};

/// The length of a first axis that all the columns share, as they would if each row were an
/// episode. 0 if there is none, if it is short, if no column is a matrix, or if the type of one
/// declares it a tensor.
std::int64_t steps_in_a_row(const ColumnGroup& actions, const ColumnGroup& state);

}  // namespace stepform::host
