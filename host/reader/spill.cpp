#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <span>
#include <system_error>
#include <utility>

#include "host/message.hpp"
#include "host/reader/spill.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr int64_t kValueBytes = sizeof(float);
constexpr const char* kChanged = "the data changed after it was surveyed: episode ";

/// All that ordering a row needs, and all that a message about it names.
struct Key {
  int64_t episode;
  int64_t frame_index;  // Without one, its run's `dropped`.
  int64_t index;
  double timestamp;
  int64_t source_row;
  std::int32_t source;
  std::int16_t has_frame_index;
  std::int16_t follows_end;
};
static_assert(sizeof(Key) == Spill::kKeyBytes);

/// `call` is `pread` or `pwrite`, either of which may do only a part.
template <class Call, class Byte>
void transfer(const Call& call, int descriptor, std::span<Byte> bytes, int64_t place) {
  while (!bytes.empty()) {
    const ssize_t done = call(descriptor, bytes.data(), bytes.size(), place);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) throw std::system_error(done < 0 ? errno : EIO, std::generic_category());
    bytes = bytes.subspan(done);
    place += done;
  }
}

Key key_of(const RowKeys& keys, const Run& run, int64_t place) {
  const int64_t row = run.first + place;
  return {run.episode,
          run.has_frame_index ? keys.frame_index[row] : run.dropped,
          keys.index.empty() ? 0 : keys.index[row],
          keys.timestamp.empty() ? std::numeric_limits<double>::quiet_NaN() : keys.timestamp[row],
          run.source_row + place,
          run.source,
          static_cast<std::int16_t>(run.has_frame_index),
          static_cast<std::int16_t>(run.follows_end && place == 0)};
}

/// Whether two rows are of one run.
bool follows(const Key& before, const Key& key) {
  return key.episode == before.episode && key.source == before.source &&
         key.source_row == before.source_row + 1 && key.follows_end == 0 &&
         key.has_frame_index == before.has_frame_index &&
         (key.has_frame_index != 0 || key.frame_index == before.frame_index);
}

void append_values(const Array& values, const Run& run, std::vector<float>& out) {
  const int64_t width = values.shape()[1];
  const float* first = values.data<float>() + run.first * width;
  out.insert(out.end(), first, first + run.count * width);
}

}  // namespace

Spill::Spill(int descriptor, const std::vector<ShardPlan>& shards) : descriptor_(descriptor) {
  int64_t first = 0;
  for (const ShardPlan& plan : shards) {
    const bool ascends =
        shards_.empty() || std::pair(shards_.back().plan.dataset, shards_.back().plan.episode) <
                               std::pair(plan.dataset, plan.episode);
    if (plan.frames < 1 || !ascends) fail("shards must have frames, and ascend");
    shards_.push_back({plan, first});
    first += plan.frames;
  }
}

std::size_t Spill::shard_of(const Run& run) const {
  const auto next = std::ranges::upper_bound(
      shards_, std::pair(run.dataset, run.episode), {},
      [](const Shard& shard) { return std::pair(shard.plan.dataset, shard.plan.episode); });
  if (next == shards_.begin() || next[-1].plan.dataset != run.dataset) {
    fail<DataError>(kChanged, run.episode, " is new");
  }
  return next - shards_.begin() - 1;
}

Spill::Places Spill::places(const Shard& shard, int64_t row) const {
  const int64_t action_bytes = action_width_ * kValueBytes;
  const int64_t state_bytes = state_width_ * kValueBytes;
  const int64_t keys = shard.first * (kKeyBytes + action_bytes + state_bytes);
  const int64_t actions = keys + shard.plan.frames * kKeyBytes;
  const int64_t state = actions + shard.plan.frames * action_bytes;
  return {keys + row * kKeyBytes, actions + row * action_bytes, state + row * state_bytes};
}

void Spill::write(const StoredRows& rows) {
  action_width_ = rows.actions.shape()[1];
  state_width_ = rows.state ? rows.state->shape()[1] : 0;
  has_index_ = has_index_ && !rows.keys.index.empty();
  std::vector<std::vector<const Run*>> by_shard(shards_.size());
  for (const Run& run : rows.keys.runs) by_shard[shard_of(run)].push_back(&run);

  std::vector<Key> keys;
  std::vector<float> actions;
  std::vector<float> state;
  for (std::size_t number = 0; number < shards_.size(); ++number) {
    keys.clear();
    actions.clear();
    state.clear();
    for (const Run* run : by_shard[number]) {
      for (int64_t i = 0; i < run->count; ++i) keys.push_back(key_of(rows.keys, *run, i));
      append_values(rows.actions, *run, actions);
      if (rows.state) append_values(*rows.state, *run, state);
    }
    Shard& shard = shards_[number];
    if (std::ssize(keys) > shard.plan.frames - shard.written) {
      fail<DataError>(kChanged, keys.back().episode, " or one near it has more frames");
    }
    const Places at = places(shard, shard.written);
    transfer(pwrite, descriptor_, std::as_bytes(std::span(keys)), at.key);
    transfer(pwrite, descriptor_, std::as_bytes(std::span(actions)), at.actions);
    transfer(pwrite, descriptor_, std::as_bytes(std::span(state)), at.state);
    shard.written += std::ssize(keys);
  }
}

StoredRows Spill::read(int64_t number) const {
  if (number < 0 || number >= std::ssize(shards_)) fail("there is no shard ", number);
  const Shard& shard = shards_[number];
  const int64_t frames = shard.plan.frames;
  if (shard.written != frames) {
    fail<DataError>(kChanged, shard.plan.episode, " or one near it has fewer frames");
  }
  const auto values = [&](int64_t width, int64_t place) {
    Array array(DType::kFloat32, {frames, width}, Device::cpu());
    const std::span<float> all(array.data<float>(), frames * width);
    transfer(pread, descriptor_, std::as_writable_bytes(all), place);
    return array;
  };
  const Places at = places(shard, 0);
  StoredRows rows{values(action_width_, at.actions), {}, {}};
  if (state_width_ > 0) rows.state = values(state_width_, at.state);

  std::vector<Key> keys(frames);
  transfer(pread, descriptor_, std::as_writable_bytes(std::span(keys)), at.key);
  for (int64_t row = 0; row < frames; ++row) {
    const Key& key = keys[row];
    if (row == 0 || !follows(keys[row - 1], key)) {
      const bool has_frames = key.has_frame_index != 0;
      rows.keys.runs.push_back({shard.plan.dataset, key.episode, row, 0, key.source_row,
                                has_frames ? 0 : key.frame_index, key.source, has_frames,
                                key.follows_end != 0});
    }
    ++rows.keys.runs.back().count;
    rows.keys.frame_index.push_back(key.frame_index);
    rows.keys.timestamp.push_back(key.timestamp);
    if (has_index_) rows.keys.index.push_back(key.index);
  }
  return rows;
}

}  // namespace stepform::host
