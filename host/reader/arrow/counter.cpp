#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "host/reader/arrow/column_group.hpp"
#include "host/reader/arrow/episode_numbers.hpp"
#include "host/reader/episode_order.hpp"
#include "stepform/reader.hpp"

namespace stepform {

using host::BatchRows;
using std::int64_t;

class EpisodeCounter::Impl {
 public:
  Impl(std::string name, Options options)
      : file_(name),
        name_(std::move(name)),
        options_(std::move(options)),
        numbers_(0, options_.is_one_episode) {}

  void begin_record(std::string name) {
    name_ = std::move(name);
    row_ = 0;
    numbers_.begin_record();
  }

  void append(ArrowArrayStream* raw_stream) {
    host::BatchStream stream(raw_stream, name_);
    bool is_bound = false;
    while (const ArrowArray* batch = stream.next()) {
      if (batch->length == 0) continue;
      if (!std::exchange(is_bound, true)) bind(stream);
      const BatchRows rows{*batch, 0, batch->length, row_};
      for (const host::EpisodeRows& some : numbers_.split(rows)) {
        count(some.episode, some.count);
        if (!options_.actions.empty()) check(stream, rows.part(some.first, some.count), some);
      }
      row_ += batch->length;
    }
  }

  FileContents finish() {
    refuse_repeated_frames();
    if (!options_.keeps_order) add_up();
    contents_.numbers = numbers_.last() + 1;
    contents_.widths = actions_.widths();
    contents_.widths.insert(contents_.widths.end(), state_.widths().begin(), state_.widths().end());
    for (auto& [episode, fault] : faults_) contents_.faults.push_back(std::move(fault));
    return std::move(contents_);
  }

 private:
  struct Frame {
    int64_t episode;
    int64_t frame;
    int64_t row;

    auto operator<=>(const Frame&) const = default;
  };

  void bind(const host::BatchStream& stream) {
    numbers_.bind(stream, name_);
    if (!contents_.runs.empty() && contents_.is_numbered != numbers_.is_numbered()) {
      host::fail<DataError>(file_, ": only some of the rows have an 'episode_index'");
    }
    contents_.is_numbered = numbers_.is_numbered();
    frame_index_.reset();
    if (options_.actions.empty()) return;
    bind_values(stream);
    if (std::ranges::count(stream.names(), "frame_index") > 0) {
      frame_index_.emplace(stream.schema(), stream.position("frame_index"), "frame_index", name_);
    }
  }

  void bind_values(const host::BatchStream& stream) {
    actions_.bind(stream, options_.actions, name_);
    state_.bind(stream, options_.state, name_);
  }

  void count(int64_t episode, int64_t rows) {
    auto& runs = contents_.runs;
    if (runs.empty() || runs.back()[0] != episode) runs.push_back({episode, 0});
    runs.back()[1] += rows;
    if (!options_.keeps_order && runs.size() >= next_adding_up_) add_up();
  }

  /// Interleaved episodes have a run for each row, so this is also done on the way.
  void add_up() {
    auto& runs = contents_.runs;
    if (!std::ranges::is_sorted(runs)) std::ranges::sort(runs);
    std::size_t kept = 0;
    for (const auto [episode, rows] : runs) {
      if (kept > 0 && runs[kept - 1][0] == episode) {
        runs[kept - 1][1] += rows;
      } else {
        runs[kept++] = {episode, rows};
      }
    }
    runs.resize(kept);
    next_adding_up_ = std::max(next_adding_up_, 2 * kept);
  }

  void check(const host::BatchStream& stream, const BatchRows& rows, const host::EpisodeRows& of) {
    if (of.follows_end) refuse_repeated_frames();
    if (frame_index_) {
      integers_.resize(rows.count);
      frame_index_->read_integers(rows, integers_.data());
      for (int64_t i = 0; i < rows.count; ++i) {
        frames_.push_back({of.episode, integers_[i], rows.source_row + i});
      }
    }
    try {
      check_values(actions_, rows, of.episode);
      check_values(state_, rows, of.episode);
    } catch (const DataError& error) {
      add_fault(of.episode, error.what(), false);
      bind_values(stream);  // A column may have taken the bad row's length for the usual one.
    }
  }

  void check_values(host::ColumnGroup& columns, const BatchRows& rows, int64_t episode) {
    if (columns.empty()) return;
    const int64_t width = columns.measure(rows);
    for (int64_t done = 0; done < rows.count; done += host::rows_per_pass(width)) {
      const BatchRows part =
          rows.part(done, std::min(rows.count - done, host::rows_per_pass(width)));
      values_.resize(part.count * width);
      columns.read(part, std::span(values_));
      if (faults_.contains(episode)) continue;
      if (auto problem = columns.find_not_finite(values_, part)) add_fault(episode, *problem, true);
    }
  }

  /// Keeps an episode's first fault, but any other before a NaN, which `prepare` may remove.
  void add_fault(int64_t episode, const std::string& problem, bool is_not_finite) {
    const auto known = faults_.find(episode);
    if (known == faults_.end() || known->second.is_not_finite) {
      faults_[episode] = {episode, problem, is_not_finite};
    }
  }

  void refuse_repeated_frames() {
    if (!std::ranges::is_sorted(frames_)) std::ranges::sort(frames_);
    const auto twice = std::ranges::adjacent_find(
        frames_, {}, [](const Frame& frame) { return std::pair(frame.episode, frame.frame); });
    if (twice != frames_.end()) {
      host::fail_repeated_frame(twice->episode, twice->frame,
                                host::message(file_, ", row ", twice[1].row),
                                host::message(file_, ", row ", twice[0].row));
    }
    frames_.clear();
  }

  std::string file_;
  std::string name_;  // Of the current record.
  Options options_;
  host::EpisodeNumbers numbers_;
  host::ColumnGroup actions_;
  host::ColumnGroup state_;
  std::optional<host::Column> frame_index_;
  int64_t row_ = 0;

  FileContents contents_;
  std::size_t next_adding_up_ = std::size_t{1} << 16;
  std::map<int64_t, FileContents::Fault> faults_;
  std::vector<Frame> frames_;
  std::vector<int64_t> integers_;
  std::vector<float> values_;
};

EpisodeCounter::EpisodeCounter(std::string name, Options options)
    : impl_(std::make_unique<Impl>(std::move(name), std::move(options))) {}
EpisodeCounter::~EpisodeCounter() = default;

void EpisodeCounter::begin_record(std::string name) { impl_->begin_record(std::move(name)); }
void EpisodeCounter::append(ArrowArrayStream* stream) { impl_->append(stream); }
FileContents EpisodeCounter::finish() { return impl_->finish(); }

}  // namespace stepform
