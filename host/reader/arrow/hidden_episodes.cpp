#include <algorithm>
#include <cmath>

#include "host/message.hpp"
#include "host/reader/arrow/hidden_episodes.hpp"
#include "host/reader/arrow/text_column.hpp"
#include "host/reader/episode_marks.hpp"
#include "host/reader/gaps.hpp"
#include "host/reader/select_columns.hpp"

namespace stepform::host {

namespace {

using std::int64_t;

/// After so many steps of 1, a column surely counts frames.
constexpr int64_t kCountingSteps = 4;
/// A larger leap is a gap all the same, and no sum of these overflows.
constexpr double kMostSkipped = 1 << 20;

/// Whether a device's counter of 8, 16 or 32 bits has run over.
bool runs_over(double last, double value) {
  return value == 0 && (last == 0xff || last == 0xffff || last == 0xffffffff);
}

}  // namespace

void HintColumn::bind(const BatchStream& stream, const std::string& name, const std::string& source,
                      const std::vector<std::string>& marking) {
  hint_ = hint_of(name);
  is_marked_ = !marking.empty();
  may_contradict_ =
      !is_marked_ || (hint_ != Hint::kOrder && std::ranges::count(marking, "episode_index") == 0);
  // Simulators end episodes after 256 steps, and number those in a column such as `step`.
  may_wrap_ = hint_ == Hint::kStep && (is_marked_ || !names_a_step(name));
  label_ = message(source, ": column '", name, "'");
  numbers_ = Column::if_usable(stream, name, source, /*may_be_time=*/true);
  text_position_ = stream.position(name);
  const ArrowSchema* const type = stream.schema().children[text_position_];
  if (hint_ == Hint::kLabel && std::string_view(type->format) == "b") numbers_.reset();
  text_ = hint_ == Hint::kLabel && holds_text(*type) ? type : nullptr;
}

void HintColumn::unbind() {
  numbers_.reset();
  text_ = nullptr;
}

std::vector<double> HintColumn::values_in(const BatchRows& rows) try {
  std::vector<double> values(numbers_ || text_ != nullptr ? rows.count : 0);
  if (numbers_) {
    numbers_->expect_width(1);
    numbers_->read(rows, values.data(), 1);
    const auto fits = [&](double x) {
      return hint_ == Hint::kFlag ? x == 0 || x == 1 : x == std::floor(x);
    };
    if (hint_ != Hint::kOrder && !std::ranges::all_of(values, fits)) return {};
  }
  for (int64_t row = 0; text_ != nullptr && row < rows.count; ++row) {
    const std::string_view text = text_at(*text_, rows.batch.children[text_position_],
                                          rows.batch.offset + rows.first + row, label_);
    if (text != last_text_) {
      last_text_ = text;
      ++texts_;
    }
    values[row] = -texts_;
  }
  return values;
} catch (const DataError&) {  // It has nulls or vectors.
  return {};
}

const char* HintColumn::sign_of(double value) const {
  constexpr const char* kBegins = "as if an episode began";
  const Course& so_far = *course_;
  if (!may_contradict_ || (may_wrap_ && runs_over(so_far.last, value))) return nullptr;
  const bool falls = value < so_far.last;
  const bool changes = falls || value > so_far.last;
  // A flag may change once in an episode, and a label that rises in every row is a counter.
  if (hint_ == Hint::kFlag) return changes && so_far.changes > 0 ? kBegins : nullptr;
  if (hint_ == Hint::kLabel)
    return falls || (changes && so_far.rises < so_far.steps) ? kBegins : nullptr;
  if (!falls) return nullptr;
  const bool has_counted = is_marked_ ? so_far.ones >= kCountingSteps : so_far.rises > 1;
  if (has_counted && (value == 0 || value == 1 || value == so_far.first)) return kBegins;
  // A few values that come again and again are of something else, such as a gait's steps.
  const bool is_shuffled = hint_ == Hint::kStep && so_far.changes == so_far.steps &&
                           is_out_of_order(so_far.falls + 1, so_far.steps + 1);
  return is_shuffled ? "as if the rows were out of order" : nullptr;
}

int64_t HintColumn::skipped_before(double value) const {
  const double missing = value - course_->last - 1;
  const bool counts = hint_ == Hint::kStep || hint_ == Hint::kRow;
  if (!counts || course_->ones < kCountingSteps || !(missing >= 1)) return 0;
  return static_cast<int64_t>(std::min(missing, kMostSkipped));
}

void HintColumn::go_on_to(double value) {
  Course& own = *course_;
  const double step = value - own.last;
  ++own.steps;
  own.changes += static_cast<int64_t>(std::abs(step) > 0);
  own.falls += static_cast<int64_t>(step < 0);
  own.rises = step < 0 ? 0 : own.rises + static_cast<int64_t>(step > 0);
  if (skipped_before(value) == 0) own.ones = step == 1 ? own.ones + 1 : 0;
  own.last = value;
}

std::optional<std::string> HintColumn::follow(const BatchRows& rows,
                                              std::span<const EpisodeRows> episodes,
                                              std::vector<int64_t>& skipped) {
  const std::vector<double> values = values_in(rows);
  const bool is_text = text_ != nullptr;
  if (values.empty() || (course_ && course_->is_text != is_text)) course_.reset();
  if (values.empty()) return std::nullopt;
  for (const EpisodeRows& run : episodes) {
    int64_t row = run.first;
    if (!course_ || course_->episode != run.episode || run.follows_end) {
      course_ = {run.episode, values[row], values[row], is_text};
      ++row;
    }
    for (; row < run.first + run.count; ++row) {
      if (const char* const sign = sign_of(values[row])) {
        const char* const way = values[row] < course_->last ? "back " : "";
        return message(label_, ", row ", rows.source_row + row, ": it ",
                       is_text ? std::string("changes")
                               : message("goes ", way, "from ", course_->last, " to ", values[row]),
                       ", ", sign);
      }
      if (const int64_t missing = skipped_before(values[row]); missing > 0) {
        skipped.resize(rows.count);
        skipped[row] = std::max(skipped[row], missing);
      }
      go_on_to(values[row]);
    }
  }
  return std::nullopt;
}

bool HintColumn::counts_rows() const {
  return (hint_ == Hint::kStep || hint_ == Hint::kOrder) && course_ && course_->rises > 1 &&
         course_->last - course_->first == static_cast<double>(course_->rises);
}

void EpisodeHints::bind(const BatchStream& stream, const Columns& columns,
                        const std::string& source) {
  for (auto& [name, column] : columns_) column.unbind();
  for (const std::string& name : hint_columns(stream.names(), columns.episodes))
    columns_[name].bind(stream, name, source, columns.episodes);
}

std::optional<std::string> EpisodeHints::follow(const BatchRows& rows,
                                                std::span<const EpisodeRows> episodes,
                                                std::vector<int64_t>& skipped) {
  for (auto& [name, column] : columns_) {
    if (auto sign = column.follow(rows, episodes, skipped)) return sign;
  }
  return std::nullopt;
}

bool EpisodeHints::counts_rows() const {
  return std::ranges::any_of(columns_, [](const auto& named) {
    return named.first != "index" && named.second.counts_rows();  // That numbers any rows.
  });
}

int64_t steps_in_a_row(const ColumnGroup& actions, const ColumnGroup& state) {
  int64_t steps = 0;
  bool has_matrix = false;
  for (const ColumnGroup* group : {&actions, &state}) {
    for (const Column& column : group->columns()) {
      const std::vector<int64_t> shape = column.shape();
      if (shape.empty() || column.is_tensor()) return 0;
      if (steps == 0) steps = shape[0];
      if (shape[0] != steps && shape[0] != steps + 1) return 0;  // The state after the last step.
      has_matrix = has_matrix || shape.size() > 1;
    }
  }
  return has_matrix && steps >= kLeastStepsInARow ? steps : 0;
}

}  // namespace stepform::host
