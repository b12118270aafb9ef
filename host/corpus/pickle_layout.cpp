#include "host/corpus/pickle_layout.hpp"
#include "host/message.hpp"
#include "host/reader/episode_hints.hpp"
#include "host/reader/episode_marks.hpp"
#include "host/recipe/fields.hpp"
#include "host/recordings/optional_columns.hpp"
#include "stepform/recipe.hpp"

namespace stepform::corpus {
namespace {

using recordings::is_optional;
using recordings::is_placing;
using recordings::kPlacingColumns;

constexpr const char* kLayoutAdvice =
    R"(say which with stepform.corpus.PickleCorpus(paths, layout="frames" or "episodes"))";
constexpr int64_t kMostLikelyWidth = 128;  // A humanoid with both hands has fewer joints.
constexpr int64_t kMostChannels = 4;  // An image's first axis may match a narrow action by chance.

int64_t length_of(const ValueShape& shape) { return shape.empty() ? 0 : shape[0]; }

std::string shape_text(const ValueShape& shape) { return to_string(host::write(shape)); }

/// The first of the actions, whose rows are an episode's frames.
std::string lead_among(const Names& columns, const Names& named) {
  if (!named.empty() && contains(columns, named[0])) return named[0];
  const auto* const usual = std::ranges::find_first_of(kActionColumns, columns);
  return usual == kActionColumns.end() ? columns[0] : *usual;
}

/// One decision, with the columns that bear on it.
class LayoutJudge {
 public:
  LayoutJudge(const PickleLayout& layout, const PickledRecords& records, const Names& columns)
      : layout_(layout), records_(records) {
    for (const std::string& column : columns) {
      const bool decides = layout.beside.empty() || contains(layout.beside, column);
      if (decides && !is_placing(column) && !is_optional(column, layout.named)) {
        values_.push_back(column);
      } else if (host::mark_of(column) != host::kNoMark || host::names_an_episode(column) ||
                 is_placing(column) || column == "timestamp") {
        has_frame_keys_ = has_frame_keys_ || first(column).size() == 1;
      }
    }
  }

  /// A lone dict is one, unless it could as well be one frame and the user says that it is.
  bool is_episode() const {
    if (values_.empty()) return true;
    const ValueShape& shape = first(values_[0]);
    const bool are_alike =
        std::ranges::all_of(values_, [&](const std::string& name) { return first(name) == shape; });
    const auto has_rows = [&](const char* key) { return !first(key).empty(); };
    if (!layout_.says_episodes) refuse_stacked();
    refuse_listed_episodes();
    if (!are_alike || shape.size() != 1 || shape[0] == 1 ||
        std::ranges::any_of(kPlacingColumns, has_rows)) {
      return true;
    }
    if (!layout_.says_episodes && values_.size() > 1 && shape[0] <= kMostLikelyWidth)
      refuse_guess("its dict, of columns " + shape_text(shape) + ",", "an episode");
    return layout_.says_episodes.value_or(true);
  }

  bool are_episodes() const {
    if (layout_.says_episodes || values_.empty()) return layout_.says_episodes.value_or(false);
    const std::string action = lead_among(values_, layout_.named);
    const ValueShape& shape = first(action);
    const bool is_numbered = records_.first.contains("frame_index") && first("frame_index").empty();
    if (shape.empty() || is_numbered) return false;

    const std::string subject = "each dict, with '" + action + "' " + shape_text(shape) + ",";
    const std::vector<ValueShape> shapes = records_.shapes(action);
    if (shape.size() > 1) {
      const auto has_one_row = [](const ValueShape& own) { return length_of(own) == 1; };
      if (records_.count > 1 && std::ranges::all_of(shapes, has_one_row))
        refuse_guess(subject, "an episode");
      return true;
    }
    if (std::ranges::count(shapes, shape) < records_.count)
      return (values_.size() > 1 || has_key_of(shape)) && have_a_row_each(shapes);
    const auto is_as_long = [&](const std::string& name) { return begins_with(name, shape[0]); };
    if (!std::ranges::all_of(values_, is_as_long)) {
      if (has_last_state(shape[0]) && !records_.share_an_episode) refuse_guess(subject, "a frame");
      return false;
    }
    if (shape[0] != 1 && has_key_of(shape)) return true;
    refuse_long_frames(subject, shape[0]);
    return false;
  }

 private:
  const ValueShape& first(const std::string& column) const {
    static const ValueShape none;
    const auto found = records_.first.find(column);
    return found == records_.first.end() ? none : found->second;
  }

  bool begins_with(const std::string& column, int64_t length) const {
    return !first(column).empty() && first(column)[0] == length;
  }

  bool has_key_of(const ValueShape& shape) const {
    return std::ranges::any_of(kPlacingColumns,
                               [&](const char* key) { return first(key) == shape; });
  }

  /// Whether the columns are as long as the action, or also have the state after the last one.
  bool have_a_row_each(const std::vector<ValueShape>& actions) const {
    const auto fits = [](const ValueShape& own, const ValueShape& action) {
      return length_of(own) == length_of(action) || length_of(own) == length_of(action) + 1;
    };
    return std::ranges::all_of(values_, [&](const std::string& column) {
      return std::ranges::equal(records_.shapes(column), actions, fits);
    });
  }

  /// Whether a column looks like the states of an episode of `steps`, with the one after its end.
  bool has_last_state(int64_t steps) const {
    const bool is_long = steps > std::min(records_.count, kMostLikelyWidth);
    return std::ranges::any_of(values_, [&](const std::string& column) {
      return begins_with(column, steps + 1) && (is_long || first(column).size() > 1);
    });
  }

  /// Each column that is read could as well be a frame's values as an episode's frames.
  void refuse_long_frames(const std::string& subject, int64_t length) const {
    bool has_rows = false;
    bool reads_rows = false;
    for (const auto& [column, shape] : records_.first) {
      if (shape.size() < 2 || shape[0] != length) continue;
      has_rows = true;
      reads_rows = reads_rows || contains(values_, column);
    }
    if (length > kMostLikelyWidth || (length != 1 && reads_rows)) throw DataError(either(subject));
    const bool is_unlikely = length > records_.count || (has_rows && length > kMostChannels);
    if (is_unlikely && !records_.share_an_episode) refuse_guess(subject, "a frame");
  }

  /// Arrays of [episodes, steps, width] look like one episode of matrices.
  void refuse_stacked() const {
    const std::string action = lead_among(values_, layout_.named);
    const ValueShape& shape = first(action);
    if (has_frame_keys_ || shape.size() < 3 || shape[1] < host::kLeastStepsInARow) return;
    const auto has_steps = [&](const std::string& column) {
      const ValueShape& own = first(column);
      return own.size() > 1 && (own[1] == shape[1] || own[1] == shape[1] + 1);
    };
    if (!std::ranges::all_of(values_, has_steps)) return;
    refuse("episodes",
           host::message(layout_.name, ": '", action, "' is ", shape_text(shape),
                         ", so each row seems to be an episode, but would be read as one frame: "
                         "store a list with a dict for each episode, or add a 'frame_index'"),
           layout_.accept);
  }

  /// A replay buffer may have flat rows, and a value for each of its episodes.
  void refuse_listed_episodes() const {
    const int64_t frames = length_of(first(lead_among(values_, layout_.named)));
    std::optional<std::string> list;
    for (const auto& [column, shape] : records_.first) {
      const bool marks = host::mark_of(column) != host::kNoMark || host::names_an_episode(column);
      if (marks && length_of(shape) == frames) return;
      const bool has_several = shape.size() == 1 && shape[0] > 1 && shape[0] < frames;
      if (has_several && host::may_list_episodes(column) &&
          (host::lists_episodes(column.substr(column.rfind('.') + 1)) ||
           host::divides_rows(records_.numbers(column), frames))) {
        list = column;
      }
    }
    if (!list) return;
    refuse("episodes",
           host::message(layout_.name, ": '", *list,
                         "' seems to tell episodes apart, but the file would be read as one: store "
                         "a list with a dict for each episode, or add an 'episode_index'"),
           layout_.accept);
  }

  std::string either(const std::string& subject) const {
    return host::message(layout_.name, ": ", subject,
                         " could be a frame or an episode: ", kLayoutAdvice);
  }

  void refuse_guess(const std::string& subject, const char* guess) const {
    refuse("episodes", either(subject) + ". It would be " + guess, layout_.accept);
  }

  const PickleLayout& layout_;
  const PickledRecords& records_;
  Names values_;
  bool has_frame_keys_ = false;  // Whether an array numbers, times or ends the rows.
};

}  // namespace

Names PickleLayout::readable(Names columns, const PickledRecords& records) const {
  std::erase_if(columns, [&](const std::string& column) {
    const auto found = records.first.find(column);
    return found != records.first.end() && found->second.size() > 2 && is_optional(column, named);
  });
  return columns;
}

bool PickleLayout::are_episodes(const PickledRecords& records, const Names& columns) const {
  const LayoutJudge judge(*this, records, columns);
  return records.is_lone ? judge.is_episode() : judge.are_episodes();
}

int64_t PickleLayout::frames_of(const std::vector<std::pair<std::string, int64_t>>& lengths,
                                const std::string& place, bool is_one_of_several) const {
  Names needed;
  for (const auto& [column, length] : lengths) {
    if (!is_optional(column, named)) needed.push_back(column);
  }
  if (needed.empty()) return 1;
  const std::map<std::string, int64_t> by_name(lengths.begin(), lengths.end());
  const int64_t frames = by_name.at(lead_among(needed, named));
  const auto fits = [&](const std::string& column) {
    return by_name.at(column) == frames || by_name.at(column) == frames + 1;
  };
  if (std::ranges::all_of(needed, fits)) return frames;
  for (std::string& column : needed) column = host::message("'", column, "': ", by_name.at(column));
  host::fail<DataError>(place, ": the columns differ in length: {", listed(needed), "}",
                        is_one_of_several ? "; if a dict is not an episode, " : "",
                        is_one_of_several ? kLayoutAdvice : "");
}

}  // namespace stepform::corpus
