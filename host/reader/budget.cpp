#include <algorithm>
#include <cctype>
#include <cmath>
#include <fstream>
#include <limits>
#include <utility>

#include "host/message.hpp"
#include "host/reader/budget.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

constexpr int64_t kDefaultMemory = int64_t{4} << 30;
constexpr double kMostMemory = 0x1p60;
/// Each source of a mixture reserves room of its own, of which it seldom touches much.
constexpr int64_t kWorkspaceOfASource = int64_t{2} << 20;
/// What reading keeps on the host for each frame beside its values, at most: the keys that order
/// it.
constexpr int64_t kKeyBytes = 64;
constexpr int64_t kIndexBytes = 16;  // A frame's `index` and `frame_index`.

constexpr double kMostFrameGrowth = 1000;  // The reader refuses more.

constexpr int64_t kSampleFrames = int64_t{1} << 16;
/// A source reserves room for what its sample may have missed, so many take a larger sample.
constexpr int64_t kSampleOfASource = int64_t{1} << 11;
constexpr int64_t kSampleOfAllSources = int64_t{1} << 18;

int64_t parse_size(const std::string& size) {
  // Streams would take a sign and an exponent too.
  const std::size_t end = std::min(size.find_first_not_of("0123456789. \t"), size.size());
  std::istringstream digits(size.substr(0, end));
  digits.imbue(std::locale::classic());
  double count = 0;
  std::string rest;
  digits >> count >> rest;
  std::string unit = size.substr(end, size.find_last_not_of(" \t\n") + 1 - end);
  for (char& letter : unit) letter = static_cast<char>(std::toupper(std::uint8_t(letter)));
  if (unit.ends_with('B')) unit.pop_back();
  const bool is_binary = unit.size() == 2 && unit[1] == 'I';
  if (is_binary) unit.pop_back();
  const std::vector<std::string> units{"", "K", "M", "G", "T"};
  const auto found = std::ranges::find(units, unit);
  if (!(count > 0) || !rest.empty() || found == units.end()) {
    fail("memory must be a size such as 4GiB or 500MB, not '", size, "'");
  }
  const double bytes = count * std::pow(is_binary ? 1024 : 1000, found - units.begin());
  return static_cast<int64_t>(std::min(bytes, kMostMemory));
}

int64_t with_growth(int64_t bytes, const FrameCost& cost) {
  return static_cast<int64_t>(static_cast<double>(bytes) * (1 + cost.growth));
}

}  // namespace

double FrameCost::growth_of(std::optional<double> fps,
                            const std::vector<std::optional<double>>& rates) {
  double growth = 0;
  for (const std::optional<double> rate : rates) {
    if (fps && rate > 0) growth = std::max(growth, *fps / *rate);
  }
  return fps && growth == 0 ? 1 : std::min(growth, kMostFrameGrowth);
}

int64_t FrameCost::held_bytes() const {
  return with_growth((is_prepared ? 2 : 1) * values * int64_t{sizeof(float)} + kIndexBytes, *this);
}

Budget::Budget(const std::optional<std::string>& size, std::function<int64_t(int)> free_memory)
    : total_(size ? parse_size(*size) : kDefaultMemory),
      is_default_(!size),
      free_memory_(std::move(free_memory)) {}

Budget Budget::less(int64_t bytes, Device device) const {
  Budget left = *this;
  // By default, a GPU's free memory has shrunk by them.
  if (!device.is_cuda() || !is_default_) left.total_ = std::max<int64_t>(total_ - bytes * 4 / 3, 1);
  return left;
}

int64_t Budget::workspace(Device device, int64_t sources) const {
  const int64_t least =
      std::min(kLeastWorkspace + (sources - 1) * kWorkspaceOfASource, 4 * kLeastWorkspace);
  return std::max(std::min(total_, on(device)) / 4, least);
}

int64_t Budget::frames(const FrameCost& cost, Device device, bool through_host) const {
  // Reordering takes a second copy, and `prepare` a third.
  const int64_t copies = cost.is_prepared ? 3 : 2;
  const int64_t size = with_growth(copies * cost.values * int64_t{sizeof(float)}, cost);
  const int64_t on_host =
      with_growth(kKeyBytes, cost) + (through_host || !device.is_cuda() ? size : 0);
  return std::min(episodes({}) / on_host, episodes(device) / std::max<int64_t>(size, 1));
}

int64_t Budget::on(Device device) const {
  if (!device.is_cuda()) return total_;
  const int64_t half = free_memory_(device.cuda_index) / 2;
  return is_default_ ? half : std::min(total_, half);
}

int64_t available_memory() {
  int64_t available = 0;
  std::ifstream sizes("/proc/meminfo");
  std::string name;
  for (int64_t kilobytes = 0; sizes >> name >> kilobytes; std::getline(sizes, name)) {
    if (name == "MemAvailable:" || name == "SwapFree:") available += kilobytes * 1024;
  }
  if (available == 0) available = std::numeric_limits<int64_t>::max();
  int64_t limit = 0;  // There may be no container, or its limit may be "max".
  std::ifstream container("/sys/fs/cgroup/memory.max");
  return container >> limit ? std::min(available, limit) : available;
}

SampleSize sample_size(const std::vector<ShardSize>& shards, std::size_t source, double share,
                       const FrameCost& cost) {
  int64_t all_frames = 0;
  int64_t largest = 0;
  double own = 0;
  for (const ShardSize& shard : shards) {
    all_frames += shard.frames;
    if (shard.source != source) continue;
    own += static_cast<double>(shard.frames);
    largest = std::max(largest, shard.frames);
  }
  if (largest == 0) return {};
  const auto sources = static_cast<int64_t>(shards.back().source) + 1;
  const auto part_of = [&](int64_t frames) {
    const double weight = std::max(share, own / static_cast<double>(all_frames));
    return static_cast<int64_t>(std::ceil(weight * static_cast<double>(frames)));
  };
  const int64_t worth = part_of(all_frames);
  const int64_t wanted =
      std::max(part_of(kSampleFrames), std::min(kSampleOfASource, kSampleOfAllSources / sources));
  const double resampled = std::ceil(own * (cost.growth > 0 ? cost.growth : 1));
  return {std::min({wanted, worth / 4, largest}), worth, static_cast<int64_t>(resampled)};
}

}  // namespace stepform::host
