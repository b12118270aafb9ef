#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <utility>

#include "host/reader/arrow/episode_numbers.hpp"
#include "host/reader/arrow/hidden_episodes.hpp"
#include "host/reader/arrow/time_column.hpp"
#include "host/reader/arrow/track_reader.hpp"
#include "host/reader/episode_order.hpp"
#include "host/reader/episode_times.hpp"
#include "host/reader/lost_presses.hpp"
#include "host/reader/select_columns.hpp"
#include "host/reader/spill.hpp"
#include "host/reader/summed_rows.hpp"
#include "runtime/range.hpp"
#include "stepform/reader.hpp"
#include "stepform/recipe.hpp"

namespace stepform {
namespace {

using host::BatchRows;
using host::Column;
using host::fail;
using std::int64_t;

/// Rows are spilled once they take this much memory, with their keys and runs.
constexpr int64_t kUnspilledBytes = int64_t{32} << 20;
constexpr int64_t kBytesBesideValues = 3 * sizeof(int64_t) + sizeof(host::Run);
/// Rows that are over a second apart may each be an episode.
constexpr double kLeastFrameRate = 1;
constexpr double kNoTime = std::numeric_limits<double>::quiet_NaN();

/// The columns that say where a row belongs in its episode. Any may be absent.
struct FrameColumns {
  std::optional<Column> frame_index;
  std::optional<Column> index;  // Data frames store times and labels under this name too.
  std::optional<host::TimeColumn> timestamp;
  std::optional<Column> other_time;

  FrameColumns(const host::BatchStream& stream, const std::string& source)
      : index(Column::if_usable(stream, "index", source)) {
    if (std::ranges::count(stream.names(), "timestamp") == 1) timestamp.emplace(stream, source);
    if (const std::string name = host::other_time_column(stream.names()); !name.empty()) {
      other_time = Column::if_usable(stream, name, source, /*may_be_time=*/true);
    }
    if (std::ranges::count(stream.names(), "frame_index") > 0) {
      frame_index.emplace(stream.schema(), stream.position("frame_index"), "frame_index", source);
    }
  }
};

Array to_array(const std::vector<int64_t>& values, Device device = {}) {
  return copy_to({values.data(), {std::ssize(values)}}, device);
}

}  // namespace

class EpisodeReader::Impl {
 public:
  explicit Impl(ReadOptions options) : options_(std::move(options)) {
    if (options_.episodes) std::ranges::sort(*options_.episodes);
    if (std::optional<Resampling>& asked = options_.resampling) {
      asked->has_rounding = options_.keep_rounding;
      asked->accept.insert(asked->accept.end(), options_.accept.begin(), options_.accept.end());
    }
  }

  void reserve(int64_t frames) { expected_frames_ = frames; }

  void begin_source(std::string name, SourceOptions source) {
    if (!sources_.empty()) datasets_[source_.dataset].last = numbers_.last();
    source_ = std::move(source);
    if (!source_.fps) source_.fps = options_.source_fps;
    if (source_.fps && !(*source_.fps > 0 && *source_.fps < HUGE_VAL)) {
      fail("source_fps must be positive and finite, not ", *source_.fps);
    }
    std::ranges::sort(source_.left_out);
    dropped_.clear();
    is_told_of_drops_ = false;
    hints_ = {};
    const int64_t last = datasets_[source_.dataset].last;
    const int64_t next = last == std::numeric_limits<int64_t>::max() ? last : last + 1;
    numbers_ = {source_.number.value_or(next), source_.is_one_episode};
    sources_.push_back({std::move(name), numbers_.last(), source_.partition, {source_.fps}});
  }

  void begin_record(std::string name) {
    current();
    numbers_.begin_record();
    hints_ = {};
    sources_.push_back({std::move(name), numbers_.last(), source_.partition, {source_.fps}});
  }

  int64_t frames() const { return taken_frames_ + held_frames_; }
  int64_t values_per_frame() const { return actions_.width() + state_.width(); }
  const std::vector<int64_t>& datasets() const { return finished_.order.datasets; }
  Array times() const { return finished_.seconds(sources_, options_.accept); }
  FrameRates rates(std::optional<double> usual) const { return finished_.rates(sources_, usual); }
  bool has_index() const { return has_index_; }
  bool has_broken_index() const { return has_broken_index_; }

  void skip(int64_t rows) { current().rows += rows; }

  void drop(std::span<const int64_t> counts) {
    is_told_of_drops_ = true;
    dropped_.resize(std::max(dropped_.size(), counts.size()));
    std::ranges::transform(counts, dropped_, dropped_.begin(), std::plus());
    count_dropped(0);
  }

  void append(ArrowArrayStream* raw_stream) {
    const runtime::Range range("stepform read");
    host::BatchStream stream(raw_stream, current().name);
    std::optional<FrameColumns> columns;
    while (const ArrowArray* batch = stream.next()) {
      if (batch->length == 0) continue;  // Writers give an empty table any schema, or none.
      if (!columns) columns = bind(stream);
      const BatchRows rows{*batch, 0, batch->length, current().rows};
      const std::vector<host::EpisodeRows>& episodes = numbers_.split(rows);
      follow_hints(rows, episodes);
      for (const host::EpisodeRows& some : episodes) append_runs(rows, some, *columns);
      has_marks_ = has_marks_ || numbers_.marks_frames();
      is_counted_ = is_counted_ || numbers_.is_one_episode() || hints_.counts_rows();
      current().rows += batch->length;
      dropped_.erase(dropped_.begin(),
                     dropped_.begin() + std::min(rows.count, std::ssize(dropped_)));
      count_dropped(0);
      spill_if_full();
    }
  }

  Episodes finish() {
    if (spill_) fail("a reader that spills gives its episodes by finish_shard");
    std::optional<host::StoredRows> rows = take_rows();
    if (!rows) {
      check_all_found({});
      fail<DataError>(sources_.size() == 1 ? sources_[0].name + ": " : "", "there are no frames");
    }
    return ordered(*std::move(rows));
  }

  void spill(int descriptor, const std::vector<ShardPlan>& shards) {
    if (options_.device.is_cuda() || frames() > 0) fail("only a new reader for the CPU can spill");
    spill_.emplace(descriptor, shards);
  }

  Episodes finish_shard(int64_t shard) {
    if (!spill_) fail("only a reader that spills has shards");
    if (const auto rows = take_rows()) spill_->write(*rows);
    return ordered(spill_->read(shard));
  }

 private:
  /// Whether the sources have something, and the first one that said so.
  using Agreed = std::optional<std::pair<bool, std::string>>;

  struct Dataset {
    int64_t last = -1;  // The last number that its earlier sources counted.
    Agreed numbered;
  };

  host::Source& current() {
    if (sources_.empty()) begin_source("the Arrow stream", {});
    return sources_.back();
  }

  FrameColumns bind(const host::BatchStream& stream) {
    const std::string& source = current().name;
    const Columns columns = select_columns(stream.names(), options_, source);
    options_.actions = columns.actions;
    if (!columns.state.empty()) options_.state = columns.state;
    numbers_.bind(stream, source);
    hints_.bind(stream, columns, source);
    current().is_one_episode = numbers_.is_one_episode();
    agree(has_state_, !columns.state.empty(), "a state column");
    agree(datasets_[source_.dataset].numbered, numbers_.is_numbered(), "'episode_index'");
    actions_.columns().bind(stream, columns.actions, source, source_.action_order);
    state_.columns().bind(stream, columns.state, source, source_.state_order);
    FrameColumns frames(stream, source);
    has_index_ = has_index_ && frames.index;
    if (frames.other_time) current().clock.only_shows_pauses = true;
    return frames;
  }

  void agree(Agreed& agreed, bool present, const char* what) const {
    if (!agreed) agreed.emplace(present, sources_.back().name);
    if (agreed->first == present) return;
    fail<DataError>(present ? agreed->second : sources_.back().name, ": ", what,
                    " is missing, but ", present ? sources_.back().name : agreed->second,
                    " has it");
  }

  bool is_wanted(int64_t episode) const {
    return (!options_.episodes || std::ranges::binary_search(*options_.episodes, episode)) &&
           !std::ranges::binary_search(source_.left_out, episode);
  }

  void follow_hints(const BatchRows& rows, std::span<const host::EpisodeRows> episodes) {
    std::vector<int64_t> skipped;
    if (const auto sign = hints_.follow(rows, episodes, skipped)) {
      refuse("episodes",
             *sign + ", but the rows would be read as one: number the episodes in a column " +
                 "'episode_index', and their rows in a 'frame_index'",
             options_.accept);
    }
    // A corpus's own counts are of the same rows.
    if (!skipped.empty() && !is_told_of_drops_) dropped_ = std::move(skipped);
  }

  void count_dropped(int64_t row) {
    if (row < std::ssize(dropped_)) current().dropped += std::exchange(dropped_[row], 0);
  }

  /// A run ends where rows were dropped.
  void append_runs(const BatchRows& batch, host::EpisodeRows run, FrameColumns& columns) {
    for (const int64_t end = run.first + run.count; run.first < end; run.first += run.count) {
      count_dropped(run.first);
      const int64_t known = std::min(end, std::ssize(dropped_));
      int64_t next = run.first + 1;
      while (next < known && dropped_[next] == 0) ++next;
      run.count = (next < known ? next : end) - run.first;
      if (is_wanted(run.episode)) append_run(batch.part(run.first, run.count), run, columns);
      run.follows_end = false;
    }
  }

  void append_run(const BatchRows& rows, const host::EpisodeRows& of, FrameColumns& columns) {
    const host::Run run{source_.dataset,
                        of.episode,
                        held_frames_,
                        rows.count,
                        rows.source_row,
                        current().dropped,
                        static_cast<std::int32_t>(sources_.size() - 1),
                        columns.frame_index.has_value(),
                        of.follows_end};
    keys_.runs.push_back(run);
    try {
      actions_.append(rows, run, expected_frames_);
      state_.append(rows, run, expected_frames_);
    } catch (const DataError& error) {
      const char* const remedy = ": leave the episode out, as skip_bad does, or mend its values";
      fail<DataError>(error.what(), numbers_.naming(of.episode),
                      options_.require_finite ? remedy : "");
    }
    if (columns.frame_index) append_keys(*columns.frame_index, rows, keys_.frame_index);
    if (columns.index && has_index_) append_index(*columns.index, rows);
    if (columns.timestamp) append_times(*columns.timestamp, rows, of.episode);
    if (columns.other_time) append_other_times(*columns.other_time, rows);
    held_frames_ += rows.count;
  }

  /// Earlier rows that had no such column get zeros.
  void append_keys(Column& column, const BatchRows& rows, std::vector<int64_t>& keys) const {
    keys.resize(held_frames_ + rows.count);
    column.read_integers(rows, keys.data() + held_frames_);
  }

  /// No chunk depends on `index`, so it never stops a reading.
  void append_index(Column& column, const BatchRows& rows) try {
    append_keys(column, rows, keys_.index);
  } catch (const DataError&) {
    has_index_ = false;
    has_broken_index_ = true;
  }

  void append_times(host::TimeColumn& column, const BatchRows& rows, int64_t episode) try {
    keys_.timestamp.resize(held_frames_ + rows.count, kNoTime);
    column.read(rows, episode, keys_.timestamp.data() + held_frames_, current().clock);
  } catch (const DataError& error) {
    refuse("episodes",
           host::message(error.what(), ", so a pause or another rate would go unseen: store one ",
                         "time in each row, or rename the column"),
           options_.accept);
  }

  void append_other_times(Column& column, const BatchRows& rows) try {
    keys_.timestamp.resize(held_frames_ + rows.count, kNoTime);
    column.expect_width(1);
    column.read(rows, keys_.timestamp.data() + held_frames_, 1);
  } catch (const DataError&) {  // It has nulls or vectors.
    std::fill(keys_.timestamp.begin() + held_frames_, keys_.timestamp.end(), kNoTime);
  }

  /// Those that are in memory, if any are.
  std::optional<host::StoredRows> take_rows() {
    std::optional<Array> actions = actions_.take();
    if (!actions) return std::nullopt;
    if (!has_index_) keys_.index.clear();
    if (!keys_.timestamp.empty()) keys_.timestamp.resize(held_frames_, kNoTime);
    taken_frames_ += std::exchange(held_frames_, 0);
    return host::StoredRows{*std::move(actions), state_.take(), std::exchange(keys_, {})};
  }

  void spill_if_full() {
    const int64_t row_bytes = values_per_frame() * int64_t{sizeof(float)} + kBytesBesideValues;
    if (!spill_ || held_frames_ * row_bytes < kUnspilledBytes) return;
    if (const auto rows = take_rows()) spill_->write(*rows);
  }

  Episodes ordered(host::StoredRows rows) {
    actions_.check_precision(sources_);
    state_.check_precision(sources_);
    host::EpisodeOrder order = host::order_episodes(rows.keys, sources_, options_.accept);
    if (!spill_) check_all_found(order.episode_index);
    Episodes episodes{std::move(rows.actions), std::move(rows.state),
                      to_array(order.offsets, options_.device), to_array(order.episode_index),
                      std::nullopt};
    if (!order.rows.empty()) {
      episodes.actions = host::permute_rows(episodes.actions, order.rows, options_.allocator);
      if (episodes.state) {
        episodes.state = host::permute_rows(*episodes.state, order.rows, options_.allocator);
      }
    }
    if (const std::vector<int64_t>& index = rows.keys.index; !index.empty()) {
      episodes.index = to_array(index);
      std::ranges::transform(order.rows, episodes.index->data<int64_t>(),
                             [&](int64_t row) { return index[row]; });
    }
    finished_ = {std::move(order), std::move(rows.keys.timestamp)};
    if (rows.keys.frame_index.empty()) check_rows_are_frames();
    if (const std::optional<Resampling>& asked = options_.resampling) {
      if (asked->fps) episodes = resampled(episodes, *asked);
      if (!asked->summed.empty() && host::summed_rows(asked->window) > 1) {
        episodes.actions = sum_steps(episodes.view(), asked->summed, asked->window);
      }
    }
    return episodes;
  }

  /// Refuses matrices that may be whole episodes, unless something shows that they are frames.
  void check_rows_are_frames() {
    const int64_t steps = host::steps_in_a_row(actions_.columns(), state_.columns());
    if (steps == 0) return;
    const auto has_episode_of = [&](int64_t frames) {
      const std::vector<int64_t>& offsets = finished_.order.offsets;
      const auto is_long = [&](int64_t first, int64_t end) { return end - first >= frames; };
      return std::ranges::adjacent_find(offsets, is_long) != offsets.end();
    };
    if (has_marks_ && has_episode_of(2)) return;
    const bool is_timed = rates(std::nullopt).usual.value_or(0) >= kLeastFrameRate;
    if ((is_counted_ || is_timed) && has_episode_of(steps)) return;
    refuse("episodes",
           host::message(actions_.columns().columns()[0].label(),
                         ": each row seems to be an episode of ", steps,
                         " steps, but would be read as one frame: store a row for each step, with "
                         "an 'episode_index', or add a 'frame_index' if the rows are frames"),
           options_.accept);
  }

  Episodes resampled(const Episodes& episodes, const Resampling& resampling) const {
    const auto name = [&](int64_t place) {
      return host::message(sources_[finished_.order.sources[place]].name, ": episode ",
                           finished_.order.episode_index[place]);
    };
    const Resampled made = host::resample(episodes.view(), times().view(), resampling, name);
    if (episodes.index) {
      const int64_t* index = episodes.index->data<int64_t>();
      for (int64_t& row : std::span(made.rows.data<int64_t>(), made.rows.shape()[0])) {
        row = index[row];
      }
    }
    return {made.actions, made.state, made.offsets, episodes.episode_index, made.rows};
  }

  void check_all_found(std::vector<int64_t> found) const {
    if (!options_.episodes) return;
    std::ranges::sort(found);
    for (const int64_t episode : *options_.episodes) {
      if (!std::ranges::binary_search(found, episode)) {
        fail<DataError>("episode ", episode, " was asked for, but the data has no such episode");
      }
    }
  }

  ReadOptions options_;  // With the default columns, once a source has decided them.
  int64_t expected_frames_ = 0;

  std::vector<host::Source> sources_;
  SourceOptions source_;
  host::EpisodeNumbers numbers_;
  host::EpisodeHints hints_;
  bool has_marks_ = false;   // Whether any source has a column that tells episodes apart.
  bool is_counted_ = false;  // Whether a counter, or a path's number, says that rows are frames.
  std::vector<int64_t> dropped_;  // Before each of its next rows, and not yet counted.
  bool is_told_of_drops_ = false;
  std::map<int64_t, Dataset> datasets_;
  Agreed has_state_;
  bool has_index_ = true;
  bool has_broken_index_ = false;

  host::TrackReader actions_{"actions", options_};
  host::TrackReader state_{"state", options_};
  host::RowKeys keys_;
  int64_t held_frames_ = 0;
  int64_t taken_frames_ = 0;
  std::optional<host::Spill> spill_;
  host::EpisodeTimes finished_;
};

EpisodeReader::EpisodeReader(ReadOptions options)
    : impl_(std::make_unique<Impl>(std::move(options))) {}
EpisodeReader::EpisodeReader(EpisodeReader&&) noexcept = default;
EpisodeReader& EpisodeReader::operator=(EpisodeReader&&) noexcept = default;
EpisodeReader::~EpisodeReader() = default;

void EpisodeReader::reserve(int64_t frames) { impl_->reserve(frames); }
void EpisodeReader::begin_source(std::string name, SourceOptions source) {
  impl_->begin_source(std::move(name), std::move(source));
}
void EpisodeReader::begin_source(std::string name, int64_t dataset, std::optional<int64_t> number) {
  impl_->begin_source(std::move(name), {.dataset = dataset, .number = number});
}
void EpisodeReader::begin_record(std::string name) { impl_->begin_record(std::move(name)); }
int64_t EpisodeReader::frames() const { return impl_->frames(); }
int64_t EpisodeReader::values_per_frame() const { return impl_->values_per_frame(); }
void EpisodeReader::append(ArrowArrayStream* stream) { impl_->append(stream); }
void EpisodeReader::skip(int64_t rows) { impl_->skip(rows); }
void EpisodeReader::drop(const std::vector<int64_t>& counts) { impl_->drop(counts); }
Episodes EpisodeReader::finish() { return impl_->finish(); }
void EpisodeReader::spill(int descriptor, const std::vector<ShardPlan>& shards) {
  impl_->spill(descriptor, shards);
}
Episodes EpisodeReader::finish_shard(int64_t shard) { return impl_->finish_shard(shard); }
const std::vector<int64_t>& EpisodeReader::datasets() const { return impl_->datasets(); }
Array EpisodeReader::times() const { return impl_->times(); }
FrameRates EpisodeReader::rates(std::optional<double> usual) const { return impl_->rates(usual); }
bool EpisodeReader::has_index() const { return impl_->has_index(); }
bool EpisodeReader::has_broken_index() const { return impl_->has_broken_index(); }

}  // namespace stepform
