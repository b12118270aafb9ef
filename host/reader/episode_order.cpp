#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "host/message.hpp"
#include "host/reader/episode_order.hpp"
#include "host/reader/gaps.hpp"
#include "stepform/recipe.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

int64_t last_row(const Run& run) { return run.first + run.count - 1; }

/// Calls `visit` with each stretch of the runs. `breaks(before, run)` says where one begins.
template <class Breaks, class Visit>
void for_each_stretch(std::span<Run> runs, const Breaks& breaks, const Visit& visit) {
  for (std::size_t first = 0, end = 1; first < runs.size(); first = end++) {
    while (end < runs.size() && !breaks(runs[end - 1], runs[end])) ++end;
    visit(runs.subspan(first, end - first));
  }
}

class Orderer {
 public:
  Orderer(RowKeys& keys, std::span<const Source> sources, const std::vector<std::string>& accept)
      : keys_(keys), sources_(sources), accept_(accept) {}

  /// Appends the runs of one episode.
  void add(std::span<Run> runs) {
    const bool has_frames = std::ranges::all_of(runs, &Run::has_frame_index);
    list_rows(runs);
    const std::optional<int64_t> twice = has_frames ? sort_by_frame() : std::nullopt;
    if ((!has_frames || twice) && add_by_partition(runs, has_frames)) return;
    if (twice) {
      fail_repeated_frame(runs[0].episode, keys_.frame_index[rows_[*twice]],
                          locate(rows_[*twice + 1], runs), locate(rows_[*twice], runs));
    }
    if (!has_frames) check_goes_on(runs);
    place_rows();
    const int64_t begin = order_.offsets.back();
    for (const int64_t end : ends_of_pieces(runs, has_frames)) {
      order_.offsets.push_back(begin + end);
      order_.episode_index.push_back(runs[0].episode);
      order_.datasets.push_back(runs[0].dataset);
      order_.sources.push_back(runs[0].source);
    }
  }

  EpisodeOrder finish() { return std::move(order_); }

 private:
  std::string locate(int64_t row, std::span<const Run> runs) const {
    const Run& run = *std::ranges::find_if(runs, [&](const Run& candidate) {
      return candidate.first <= row && row <= last_row(candidate);
    });
    return message(sources_[run.source].name, ", row ", run.source_row + row - run.first);
  }

  void list_rows(std::span<const Run> runs) {
    rows_.clear();
    for (const Run& run : runs) {
      rows_.resize(rows_.size() + run.count);
      std::iota(rows_.end() - run.count, rows_.end(), run.first);
    }
    lie_together_ = rows_.back() - rows_.front() + 1 == std::ssize(rows_);
  }

  /// Returns the place of a frame that appears twice.
  std::optional<int64_t> sort_by_frame() {
    const auto frame_of = [&](int64_t row) { return keys_.frame_index[row]; };
    if (std::ranges::adjacent_find(rows_, std::greater_equal(), frame_of) == rows_.end()) return {};
    std::ranges::stable_sort(rows_, {}, frame_of);
    lie_together_ = false;
    const auto twice = std::ranges::adjacent_find(rows_, {}, frame_of);
    return twice == rows_.end() ? std::nullopt : std::optional(twice - rows_.begin());
  }

  /// Appends each partition's rows as an episode of their own, if there are several partitions.
  bool add_by_partition(std::span<Run> runs, bool has_frames) {
    const auto partition = [&](const Run& run) -> const std::string& {
      return sources_[run.source].partition;
    };
    const auto differ = [&](const Run& a, const Run& b) { return partition(a) != partition(b); };
    const auto other = std::ranges::adjacent_find(runs, differ);
    if (other == runs.end()) return false;
    if (!has_frames) {
      refuse("episodes",
             message(sources_[other[0].source].name, " and ", sources_[other[1].source].name,
                     " are both episode ", runs[0].episode,
                     ", and would be read as two: if they are parts of one, add a frame_index"),
             accept_);
    }
    std::ranges::stable_sort(runs, {}, partition);
    for_each_stretch(runs, differ, [&](std::span<Run> some) { add(some); });
    return true;
  }

  /// Whether `run` goes on at the start of a file where `before` ended the last one, and something
  /// shows that a table was cut there. An episode that begins its dataset, or that has files to
  /// itself, looks just like a number that is used twice.
  bool was_cut(std::span<const Run> runs, const Run& before, const Run& run) const {
    const Source& from = sources_[before.source];
    const Source& to = sources_[run.source];
    if (from.is_one_episode && to.is_one_episode) return true;
    if (run.source_row > 0 || before.source_row + before.count < from.rows ||
        to.number - 1 != from.number) {
      return false;
    }
    const auto rises = [&](const auto& key) {
      return !key.empty() && key[run.first] > key[last_row(before)];
    };
    const Run& last = runs.back();
    const bool ends_early = sources_[last.source].rows > last.source_row + last.count;
    const bool is_timed = !from.clock.only_shows_pauses && !to.clock.only_shows_pauses;
    return rises(keys_.index) || (is_timed && rises(keys_.timestamp)) || runs[0].source_row > 0 ||
           (sources_[runs[0].source].number > 0 && ends_early);
  }

  /// Refuses an episode with no `frame_index` that goes on after a break. Two kinds of break are
  /// ordinary: environments that take turns row by row, and a table that was cut into files.
  void check_goes_on(std::span<const Run> runs) const {
    int64_t unbroken = runs[0].count;
    for (std::size_t i = 1; i < runs.size(); ++i) {
      const Run& before = runs[i - 1];
      const Run& run = runs[i];
      if (run.source == before.source && run.source_row == before.source_row + before.count) {
        unbroken += run.count;
        continue;
      }
      const bool takes_turns =
          unbroken == 1 && (run.source == before.source || before.source_row > 0);
      if (!takes_turns && !was_cut(runs, before, run)) {
        return refuse("episodes",
                      message(locate(run.first, runs), ": episode ", run.episode,
                              " comes again, after ", locate(last_row(before), runs),
                              ", and would be joined to that: give each recording its own number"),
                      accept_);
      }
      unbroken = run.count;
    }
  }

  void place_rows() {
    const int64_t begin = order_.offsets.back();
    if (lie_together_ && rows_.front() == begin) return;
    if (order_.rows.empty()) {
      order_.rows.resize(std::transform_reduce(keys_.runs.begin(), keys_.runs.end(), int64_t{0},
                                               std::plus(), std::mem_fn(&Run::count)));
      std::iota(order_.rows.begin(), order_.rows.end(), 0);
    }
    std::ranges::copy(rows_, order_.rows.begin() + begin);
  }

  /// Numbers the frames as if the rows that were dropped between them were still there.
  void count_with_dropped(std::span<const Run> runs) {
    frames_.clear();
    int64_t frame = 0;
    const Run* before = runs.data();
    for (const Run& run : runs) {
      frame += run.dropped - before->dropped;
      if (run.source != before->source) frame += sources_[before->source].dropped;
      for (int64_t i = 0; i < run.count; ++i) frames_.push_back(frame++);
      before = &run;
    }
  }

  /// A key of each of the ordered rows. It is copied to `scratch` unless they lie together.
  template <class T>
  std::span<const T> in_order(const std::vector<T>& key, std::vector<T>& scratch) const {
    if (lie_together_) {
      return std::span(key).subspan(rows_.front(), rows_.size());
    }
    scratch.resize(rows_.size());
    std::ranges::transform(rows_, scratch.begin(), [&](int64_t row) { return key[row]; });
    return scratch;
  }

  /// An episode with no time at all is as one with no such column.
  void refuse_missing_times(std::span<const double> times, std::span<const Run> runs) const {
    const auto is_missing = [](double time) { return std::isnan(time); };
    const auto missing = std::ranges::find_if(times, is_missing);
    if (missing == times.end() || std::ranges::all_of(times, is_missing)) return;
    const int64_t row = rows_[missing - times.begin()];
    refuse("episodes",
           message(locate(row, runs),
                   ": column 'timestamp' has no time here, so a pause in episode ", runs[0].episode,
                   " or another rate would go unseen: fill it in, or rename the column"),
           accept_);
  }

  void check_times_rise(std::span<const double> times, std::span<const Run> runs) const {
    int64_t falls = 0;
    for (std::size_t i = 1; i < times.size(); ++i) falls += times[i] < times[i - 1] ? 1 : 0;
    if (!is_out_of_order(falls, std::ssize(times) - 1)) return;
    refuse("episodes",
           message(sources_[runs[0].source].name, ": column 'timestamp' goes back ", falls,
                   " times in episode ", runs[0].episode,
                   ", as if the rows were out of order: sort them, or add a 'frame_index'"),
           accept_);
  }

  /// Leaves the episode's times as `EpisodeTimes` needs them.
  void end_at_pauses(std::span<const Run> runs, bool has_frames) {
    std::span<const double> times = in_order(keys_.timestamp, times_);
    if (are_calendar_digits(times)) {
      for (const int64_t row : rows_)
        keys_.timestamp[row] = from_calendar_digits(keys_.timestamp[row]);
      times = in_order(keys_.timestamp, times_);
    }
    const auto is_unsure = [&](const Run& run) {
      return sources_[run.source].clock.only_shows_pauses;
    };
    if (std::ranges::any_of(runs, is_unsure)) {
      if (std::ranges::is_sorted(times)) find_pauses(times, ends_);  // Else it may be a duration.
      for (const int64_t row : rows_) keys_.timestamp[row] = NAN;
      return;
    }
    if (!has_frames) check_times_rise(times, runs);
    if (!find_pauses(times, ends_)) refuse_missing_times(times, runs);
  }

  const std::vector<int64_t>& ends_of_pieces(std::span<const Run> runs, bool has_frames) {
    ends_.assign(1, std::ssize(rows_));
    if (has_frames) {
      find_missing_frames(in_order(keys_.frame_index, frames_), ends_);
    } else if (runs.size() > 1) {
      count_with_dropped(runs);
      if (frames_.size() == 2 && frames_[1] > 1) ends_.push_back(1);  // Too few to be thinned.
      find_missing_frames(frames_, ends_);
    }
    if (!keys_.timestamp.empty()) end_at_pauses(runs, has_frames);
    std::ranges::sort(ends_);
    ends_.erase(std::ranges::unique(ends_).begin(), ends_.end());
    return ends_;
  }

  RowKeys& keys_;
  std::span<const Source> sources_;
  const std::vector<std::string>& accept_;
  EpisodeOrder order_;
  bool lie_together_ = false;  // Whether the current episode's rows are stored as one, in order.
  // Of the current episode. They are kept only for their memory.
  std::vector<int64_t> rows_;
  std::vector<int64_t> frames_;
  std::vector<double> times_;
  std::vector<int64_t> ends_;
};

}  // namespace

EpisodeOrder order_episodes(RowKeys& keys, std::span<const Source> sources,
                            const std::vector<std::string>& accept) {
  const auto key = [](const Run& run) { return std::pair(run.dataset, run.episode); };
  if (!std::ranges::is_sorted(keys.runs, {}, key)) std::ranges::stable_sort(keys.runs, {}, key);
  Orderer orderer(keys, sources, accept);
  for_each_stretch(
      keys.runs,
      [&](const Run& before, const Run& run) { return key(before) != key(run) || run.follows_end; },
      [&](std::span<Run> runs) { orderer.add(runs); });
  return orderer.finish();
}

void fail_repeated_frame(int64_t episode, int64_t frame, const std::string& place,
                         const std::string& first_place) {
  fail<DataError>(place, ": column 'frame_index' repeats frame ", frame, " of episode ", episode,
                  ", first seen in ", first_place);
}

}  // namespace stepform::host
