#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "host/reader/arrow/episode_numbers.hpp"
#include "host/reader/arrow/text_column.hpp"
#include "host/reader/select_columns.hpp"
#include "stepform/reader.hpp"

namespace stepform::host {

using std::int64_t;

namespace {

bool says_true(std::string_view text) {
  constexpr std::array<std::string_view, 4> kWords{"true", "yes", "1", "1.0"};
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  return std::ranges::any_of(
      kWords, [&](std::string_view word) { return std::ranges::equal(text, word, {}, lower); });
}

}  // namespace

void EpisodeNumbers::bind(const BatchStream& stream, const std::string& source) {
  numbers_.reset();
  names_ = nullptr;
  flags_.clear();
  text_flags_.clear();
  for (const std::string& name : episode_columns(stream.names())) {
    const int64_t position = stream.position(name);
    const ArrowSchema* type = stream.schema().children[position];
    if (name == "episode_index") {
      numbers_.emplace(stream.schema(), position, name, source);
      is_one_episode_ = false;
    } else if (const EpisodeMark mark = mark_of(name); mark != kNoMark) {
      if (holds_text(*type)) {
        text_flags_.push_back({type, position, message(source, ": column '", name, "'"), mark});
      } else if (auto flags = Column::if_usable(stream, name, source)) {
        flags_.push_back({*std::move(flags), mark});
      }
    } else if (holds_text(*type)) {
      names_ = type;
      names_position_ = position;
      names_label_ = message(source, ": column '", name, "'");
    } else if (std::string_view(type->format) != "b") {
      numbers_ = Column::if_usable(stream, name, source);
    }
    if (numbers_ || names_ != nullptr) return;
  }
}

void EpisodeNumbers::begin_record() {
  ++count_;
  counts_by_name_.clear();
  last_marks_.reset();
}

int64_t EpisodeNumbers::shifted(int64_t count) const {
  // Unsigned, so that no number overflows.
  return static_cast<int64_t>(static_cast<std::uint64_t>(first_) + (is_one_episode_ ? 0 : count));
}

std::string EpisodeNumbers::naming(int64_t episode) const {
  const bool has_several = numbers_ || names_ != nullptr || has_flags();
  return has_several ? message(", in episode ", episode) : "";
}

const std::vector<EpisodeRows>& EpisodeNumbers::split(const BatchRows& rows) {
  values_.assign(rows.count, count_);
  if (numbers_) numbers_->read_integers(rows, values_.data());
  if (names_ != nullptr) count_by_name(rows);
  if (has_flags()) count_by_flags(rows);

  split_.clear();
  for (int64_t first = 0, end = 0; first < rows.count; first = end) {
    const int64_t value = values_[first];
    while (end < rows.count && values_[end] == value) ++end;
    split_.push_back({is_numbered() ? value : shifted(value), first, end - first,
                      is_one_episode_ && previous_.value_or(value) != value});
    previous_ = value;
  }
  return split_;
}

void EpisodeNumbers::count_by_name(const BatchRows& rows) {
  for (int64_t i = 0; i < rows.count; ++i) {
    const std::string_view name = text_at(*names_, rows.batch.children[names_position_],
                                          rows.batch.offset + rows.first + i, names_label_);
    auto known = counts_by_name_.find(name);
    if (known == counts_by_name_.end()) {
      count_ += counts_by_name_.empty() ? 0 : 1;
      known = counts_by_name_.emplace(name, count_).first;
    }
    values_[i] = known->second;
  }
}

void EpisodeNumbers::count_by_flags(const BatchRows& rows) {
  std::vector<std::uint8_t> marks(rows.count);
  bool are_scalars = true;
  for (auto& [column, mark] : flags_) {
    const int64_t width = column.width(rows);
    are_scalars = are_scalars && width < kLeastStepsInARow;
    std::vector<float> flags(rows.count * width);
    column.read(rows, flags.data(), width);
    for (int64_t i = 0; i < std::ssize(flags); ++i) {
      // A column such as `episode_start` may also hold a row's number, or a time.
      if (mark == kFirstRow ? flags[i] == 1 : flags[i] > 0) marks[i / width] |= mark;
    }
  }
  for (const auto& [type, position, label, mark] : text_flags_) {
    const ArrowArray* const array = rows.batch.children[position];
    for (int64_t row = 0; row < rows.count; ++row) {
      const int64_t index = rows.batch.offset + rows.first + row;
      if (!is_null_at(array, index) && says_true(text_at(*type, array, index, label)))
        marks[row] |= mark;
    }
  }
  for (int64_t row = 0; row < rows.count; ++row) {
    if (const auto before = std::exchange(last_marks_, marks[row])) {
      count_ += begins_episode(*before, marks[row]) ? 1 : 0;
    }
    values_[row] = count_;
  }
  has_unflagged_row_ = has_unflagged_row_ || (are_scalars && std::ranges::count(marks, 0) > 0);
}

}  // namespace stepform::host
