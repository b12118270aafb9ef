#include <algorithm>

#include "host/message.hpp"
#include "host/reader/division.hpp"
#include "host/reader/spill.hpp"
#include "host/rules/words.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

/// An episode may be this much larger than a shard, out of the allowance beyond the budget.
constexpr int64_t kSpareFrames = 100'000;
/// Checkpoints fall between shards, so a run that records them keeps its shards this short. A shard
/// that is read from files costs more to start, and may be longer.
constexpr int64_t kHeldBetweenCheckpoints = int64_t{1} << 17;
constexpr int64_t kReadBetweenCheckpoints = int64_t{1} << 20;
constexpr std::size_t kMostCorporaNamed = 3;

/// Such as "1,200.5 GB".
std::string size_text(int64_t bytes) {
  const bool is_gigabytes = bytes >= 1'000'000'000;
  const int64_t tenth = is_gigabytes ? 100'000'000 : 100'000;
  const int64_t tenths = (bytes / (tenth / 2) + 1) / 2;
  return message(grouped(tenths / 10), ".", tenths % 10, is_gigabytes ? " GB" : " MB");
}

}  // namespace

Division::Division(const Budget& budget, Device device, bool is_resumable,
                   std::optional<int64_t> shared_in)
    : budget_(budget),
      left_(budget),
      device_(device),
      is_resumable_(is_resumable),
      shared_in_(shared_in),
      may_hold_(!shared_in) {}

int64_t Division::room(const FrameCost& cost, bool through_host) const {
  return may_hold_ ? left_.frames(cost, landing(), through_host) : 0;
}

void Division::hold(int64_t values) {
  left_ = left_.less(values * int64_t{sizeof(float)}, landing());
}

std::string Division::stream(const FrameCost& cost, int64_t longest) {
  may_hold_ = false;
  if (longest - kSpareFrames <= streamed_room(cost)) return "";
  return message("an episode of ", longest, " frames is held whole, which takes more than ",
                 option("memory"), " allows");
}

int64_t Division::streamed_room(const FrameCost& cost) const {
  // A worker's GPU cannot be asked how much of its memory is free.
  return left_.frames(cost, shared_in_ ? Device{} : device_, true);
}

int64_t Division::streamed_shard(const FrameCost& cost, int64_t frames) const {
  // Whole episodes do not fill a shard, so it has a twentieth to spare.
  if (shared_in_) frames = frames * 21 / (20 * std::max<int64_t>(*shared_in_, 1)) + 1;
  if (is_resumable_) frames = std::min(frames, kReadBetweenCheckpoints);
  return std::min(frames, streamed_room(cost));
}

int64_t Division::held_shard(int64_t frames, int64_t values, Device held_on) const {
  if (is_resumable_) frames = std::min(frames, kHeldBetweenCheckpoints);
  if (!device_.is_cuda() || held_on.is_cuda()) return frames;
  return std::min(frames, budget_.episodes(device_) / (values * int64_t{sizeof(float)}));
}

std::vector<int64_t> cut_episodes(std::span<const int64_t> offsets, int64_t most_frames) {
  if (offsets.empty()) fail("offsets must rise from 0 to the frames");
  const int64_t count = std::ssize(offsets) - 1;
  std::vector<int64_t> cuts{0};
  do {
    const int64_t first = cuts.back();
    const int64_t end = offsets[first] + std::min(most_frames, offsets.back());
    const int64_t fitting = std::ranges::upper_bound(offsets, end) - offsets.begin() - 1;
    cuts.push_back(std::min(std::max(fitting, first + 1), count));
  } while (cuts.back() < count);
  return cuts;
}

std::string spill_problem(int64_t frames, const FrameCost& cost, int64_t free) {
  const int64_t bytes = frames * (cost.values * int64_t{sizeof(float)} + Spill::kKeyBytes);
  if (bytes <= free) return "";
  return message("has no room to sort ", size_text(bytes),
                 " of rows into shards, so the files are ",
                 "decoded many times: set TMPDIR, or raise ", option("memory"));
}

void refuse_too_large(const std::vector<std::string>& corpora, std::optional<int64_t> frames,
                      const FrameCost& cost, std::optional<int64_t> free) {
  std::string names = corpora.empty() ? "the stream" : corpora.front();
  for (std::size_t i = 1; i < std::min(corpora.size(), kMostCorporaNamed); ++i)
    names += ", " + corpora[i];
  const std::string needs = frames ? message("its ", grouped(*frames), " frames need ",
                                             size_text(*frames * cost.held_bytes()))
                                   : "a stream is read only once, so all of it is held";
  const std::string limit = free ? size_text(*free) + " is free" : "the system refused that";
  const char* remedy = frames
                           ? "give cache= a folder, in which the episodes are kept on disk"
                           : "write it to Parquet files, which are read in shards, or with cache=";
  fail<DataError>(names, ": this does not fit the memory: ", needs, ", and ", limit,
                  ": read a part with ", option("episodes"), " or ", option("max_frames"), ", or ",
                  remedy);
}

}  // namespace stepform::host
