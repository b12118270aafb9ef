#include <algorithm>
#include <map>
#include <utility>

#include "host/reader/arrow/column_group.hpp"
#include "host/reader/episode_order.hpp"
#include "host/reader/spill.hpp"
#include "runtime/range.hpp"
#include "stepform/reader.hpp"

namespace stepform {
namespace {

using host::BatchRows;
using host::fail;
using std::int64_t;
using Names = std::vector<std::string>;

/// Rows are spilled once they take this much memory, with their keys and runs.
constexpr int64_t kUnspilledBytes = int64_t{32} << 20;
constexpr int64_t kBytesBesideValues = 2 * sizeof(int64_t) + sizeof(host::Run);

/// The columns that say where a row belongs. Any may be absent.
struct KeyColumns {
  std::optional<host::Column> episode_index;
  std::optional<host::Column> frame_index;
  std::optional<host::Column> index;

  KeyColumns(const host::BatchStream& stream, const std::string& source) {
    const std::vector<std::string> names = stream.column_names();
    for (int64_t i = 0; i < std::ssize(names); ++i) {
      if (names[i] == "episode_index") episode_index.emplace(stream.schema(), i, names[i], source);
      if (names[i] == "frame_index") frame_index.emplace(stream.schema(), i, names[i], source);
    }
    if (std::ranges::count(names, "index") != 1) return;
    try {
      index.emplace(stream.schema(), std::ranges::find(names, "index") - names.begin(), "index",
                    source);
    } catch (const DataError&) {
      index.reset();  // Data frames store times and labels under this name too.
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
  }

  void reserve(int64_t frames) { expected_frames_ = frames; }

  void begin_source(std::string name, int64_t dataset, std::optional<int64_t> number) {
    dataset_ = dataset;
    datasets_[dataset].number = number.value_or(datasets_[dataset].number + 1);
    sources_.push_back({std::move(name), datasets_[dataset].number});
  }

  int64_t frames() const { return taken_frames_ + held_frames_; }
  int64_t values_per_frame() const { return actions_.width() + state_.width(); }

  const std::vector<Doubt>& doubts() const { return doubts_; }

  void skip(int64_t rows) { current().rows += rows; }

  void append(ArrowArrayStream* raw_stream) {
    const runtime::Range range("stepform read");
    const std::string& source = current().name;
    host::BatchStream stream(raw_stream, source);
    std::optional<KeyColumns> keys;
    while (const ArrowArray* batch = stream.next()) {
      if (batch->length == 0) continue;  // Writers give an empty table any schema, or none.
      if (!keys) {
        const Columns columns = choose_columns(stream.column_names(), source);
        keys.emplace(stream, source);
        agree(has_state_, !columns.state.empty(), "a state column");
        agree(datasets_[dataset_].numbered, keys->episode_index.has_value(), "'episode_index'");
        has_index_ = has_index_ && keys->index;
        actions_.bind(stream, columns.actions, source);
        state_.bind(stream, columns.state, source);
      }
      append_batch({*batch, 0, batch->length, current().rows}, *keys);
      current().rows += batch->length;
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
    std::erase_if(doubts_, [](const Doubt& doubt) {
      return doubt.cause == Doubt::Cause::kMissingFrames ||
             doubt.cause == Doubt::Cause::kRestartedNumbering;
    });
    return ordered(spill_->read(shard));
  }

 private:
  /// Whether the sources have something, and the first one that said so.
  using Agreed = std::optional<std::pair<bool, std::string>>;

  struct Dataset {
    int64_t number = -1;  // Of its current source.
    Agreed numbered;
  };

  host::Source& current() {
    if (sources_.empty()) begin_source("the Arrow stream", 0, {});
    return sources_.back();
  }

  /// Those that are in memory, if any are.
  std::optional<host::StoredRows> take_rows() {
    std::optional<Array> actions = actions_.finish();
    if (!actions) return std::nullopt;
    if (!has_index_) index_.clear();
    taken_frames_ += std::exchange(held_frames_, 0);
    return host::StoredRows{*std::move(actions), state_.finish(), std::exchange(runs_, {}),
                            std::exchange(frame_index_, {}), std::exchange(index_, {})};
  }

  Episodes ordered(host::StoredRows rows) {
    const host::EpisodeOrder order =
        host::order_episodes(std::move(rows.runs), rows.frame_index, rows.index, sources_);
    doubts_.insert(doubts_.end(), order.doubts.begin(), order.doubts.end());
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
    if (!rows.index.empty()) {
      episodes.index = to_array(rows.index);
      std::ranges::transform(order.rows, episodes.index->data<int64_t>(),
                             [&](int64_t row) { return rows.index[row]; });
    }
    return episodes;
  }

  void spill_if_full() {
    const int64_t row_bytes = values_per_frame() * int64_t{sizeof(float)} + kBytesBesideValues;
    if (!spill_ || held_frames_ * row_bytes < kUnspilledBytes) return;
    if (const auto rows = take_rows()) spill_->write(*rows);
  }

  Columns choose_columns(const Names& available, const std::string& source) {
    if (first_available_.empty()) first_available_ = available;
    const auto settled = [&](const std::optional<Names>& asked, const auto& usual) {
      const auto count_in = [&](const Names& names) {
        return std::ranges::count_if(
            usual, [&](auto name) { return std::ranges::count(names, name) > 0; });
      };
      const auto first = std::ranges::find_first_of(usual, first_available_);
      // Where each source has just one of the usual names, one stands in for the other.
      const bool is_open = count_in(first_available_) == 1 && count_in(available) == 1;
      return asked || is_open || first == usual.end() ? asked : Names{*first};
    };
    return select_columns(available,
                          {.actions = settled(options_.actions, kActionColumns),
                           .state = settled(options_.state, kStateColumns)},
                          source);
  }

  void agree(Agreed& agreed, bool present, const char* what) const {
    if (!agreed) agreed.emplace(present, sources_.back().name);
    if (agreed->first == present) return;
    fail<DataError>(present ? agreed->second : sources_.back().name, ": ", what,
                    " is missing, but ", present ? sources_.back().name : agreed->second,
                    " has it");
  }

  void append_batch(const BatchRows& batch, KeyColumns& keys) {
    std::vector<int64_t> episodes(batch.count, datasets_[dataset_].number);
    if (keys.episode_index) keys.episode_index->read_integers(batch, episodes.data());
    for (int64_t first = 0, last = 0; first < batch.count; first = last) {
      const int64_t episode = episodes[first];
      while (last < batch.count && episodes[last] == episode) ++last;
      if (options_.episodes && !std::ranges::binary_search(*options_.episodes, episode)) continue;

      const BatchRows rows{batch.batch, first, last - first, batch.source_row + first};
      runs_.push_back({dataset_, episode, held_frames_, rows.count, std::ssize(sources_) - 1,
                       rows.source_row, keys.frame_index.has_value()});
      actions_.append(rows, expected_frames_, options_);
      state_.append(rows, expected_frames_, options_);
      if (keys.frame_index) append_keys(*keys.frame_index, rows, frame_index_);
      if (has_index_ && keys.index) append_index(*keys.index, rows);
      held_frames_ += rows.count;
      if (episode < 0 && keys.episode_index && keys.episode_index->is_uint64()) {
        add_doubt(Doubt::Cause::kWrappedEpisode);
      }
    }
  }

  /// Earlier rows that had no such column get zeros.
  void append_keys(host::Column& column, const BatchRows& rows, std::vector<int64_t>& keys) const {
    keys.resize(held_frames_ + rows.count);
    column.read_integers(rows, keys.data() + held_frames_);
  }

  /// No chunk depends on `index`, so it never stops a reading.
  void append_index(host::Column& column, const BatchRows& rows) {
    try {
      append_keys(column, rows, index_);
    } catch (const DataError&) {
      has_index_ = false;
      add_doubt(Doubt::Cause::kUnusableIndex);
    }
  }

  /// Once for a source.
  void add_doubt(Doubt::Cause cause) {
    if (doubts_.empty() || doubts_.back().cause != cause ||
        doubts_.back().where != sources_.back().name) {
      doubts_.push_back({cause, sources_.back().name});
    }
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

  ReadOptions options_;
  int64_t expected_frames_ = 0;

  std::vector<host::Source> sources_;
  std::map<int64_t, Dataset> datasets_;
  int64_t dataset_ = 0;
  Names first_available_;  // The columns of the first source with rows.
  Agreed has_state_;
  bool has_index_ = true;

  host::ColumnGroup actions_;
  host::ColumnGroup state_;
  std::vector<host::Run> runs_;
  std::vector<int64_t> frame_index_;
  std::vector<int64_t> index_;
  std::vector<Doubt> doubts_;
  int64_t held_frames_ = 0;
  int64_t taken_frames_ = 0;
  std::optional<host::Spill> spill_;
};

EpisodeReader::EpisodeReader(ReadOptions options)
    : impl_(std::make_unique<Impl>(std::move(options))) {}
EpisodeReader::EpisodeReader(EpisodeReader&&) noexcept = default;
EpisodeReader& EpisodeReader::operator=(EpisodeReader&&) noexcept = default;
EpisodeReader::~EpisodeReader() = default;

void EpisodeReader::reserve(int64_t frames) { impl_->reserve(frames); }
void EpisodeReader::begin_source(std::string name, int64_t dataset, std::optional<int64_t> number) {
  impl_->begin_source(std::move(name), dataset, number);
}
int64_t EpisodeReader::frames() const { return impl_->frames(); }
int64_t EpisodeReader::values_per_frame() const { return impl_->values_per_frame(); }
void EpisodeReader::append(ArrowArrayStream* stream) { impl_->append(stream); }
void EpisodeReader::skip(int64_t rows) { impl_->skip(rows); }
Episodes EpisodeReader::finish() { return impl_->finish(); }
void EpisodeReader::spill(int descriptor, const std::vector<ShardPlan>& shards) {
  impl_->spill(descriptor, shards);
}
Episodes EpisodeReader::finish_shard(int64_t shard) { return impl_->finish_shard(shard); }
const std::vector<Doubt>& EpisodeReader::doubts() const { return impl_->doubts(); }

}  // namespace stepform
