#include <algorithm>
#include <utility>

#include "host/message.hpp"
#include "host/stats/bytes.hpp"
#include "stepform/stats_passes.hpp"

namespace stepform {
namespace {

using std::int64_t;

/// The CPU gains from `first_pass` only between so many frames.
constexpr int64_t kLeastFramesAtOnce = int64_t{1} << 12;
constexpr int64_t kMostFramesAtOnce = int64_t{1} << 19;
/// A task of this size takes seconds. A larger one would save little, and lose more with its
/// worker.
constexpr int64_t kFramesOfATask = int64_t{1} << 22;

std::vector<int64_t> stored_widths_of(const EpisodesView& episodes) {
  if (episodes.actions.rank() != 2 || (episodes.state && episodes.state->rank() != 2))
    host::fail("the actions and the state must be [frames, width]");
  return {episodes.actions.shape[1], episodes.state ? episodes.state->shape[1] : 0};
}

bool has_weight(const StatsOptions& options, std::size_t source) {
  return source >= options.mixture.size() || options.mixture[source].weight > 0;
}

/// From each source's middle shard, which is the most like the others in data that drifts.
void guess_from_middles(StatsPasses& passes, const std::vector<ShardSize>& shards,
                        const std::function<Episodes(int64_t)>& load, const StatsOptions& options,
                        const Context& context) {
  std::vector<SourceSample> samples(std::max<std::size_t>(options.mixture.size(), 1));
  std::vector<Episodes> loaded;
  for (std::size_t source = 0; source < samples.size(); ++source) {
    if (!has_weight(options, source)) continue;
    std::vector<int64_t> own;
    for (int64_t shard = 0; shard < std::ssize(shards); ++shard) {
      if (shards[shard].source != source) continue;
      own.push_back(shard);
      samples[source].all_frames += shards[shard].frames;
    }
    if (own.empty()) host::fail<DataError>("source ", source, " has no shards");
    samples[source].episodes = loaded.emplace_back(load(own[own.size() / 2])).view();
  }
  passes.guess_from(samples, context);
}

}  // namespace

StatsPasses::StatsPasses(StatsOptions options, Device device)
    : options_(std::move(options)), device_(device) {
  for (const double quantile : options_.quantiles) quantile_field(quantile);  // It checks it.
}

StatsPasses::StatsPasses(StatsOptions options, const Saved& saved)
    : StatsPasses(std::move(options), saved.gpu ? Device{0} : Device{}) {
  options_.workspace = saved.workspace;
  pass_ = saved.pass;
  finished_ = saved.shards;
  std::ranges::sort(finished_);
  const bool is_new = saved.widths.empty() && saved.shards.empty() && saved.pass == 1;
  host::ByteStream::expect(is_new || (saved.widths.size() == 2 && saved.pass >= 1));
  if (!is_new) engine_for(saved.widths).load(saved.engine);
}

bool StatsPasses::samples_itself(const std::vector<ShardSize>& shards) {
  const auto pays = [&](int64_t frames) {
    return device_.is_cuda() || (kLeastFramesAtOnce <= frames && frames <= kMostFramesAtOnce);
  };
  samples_itself_ =
      !engine_ && options_.mixture.empty() && shards.size() == 1 && pays(shards.front().frames);
  return samples_itself_;
}

void StatsPasses::guess_from(const std::vector<SourceSample>& sources, const Context& context,
                             const StatsObserver& observer) {
  std::size_t first = 0;
  while (!has_weight(options_, first)) ++first;
  if (first >= sources.size()) host::fail("a guess needs a sample of each source");
  engine_for(stored_widths_of(sources[first].episodes)).guess_from(sources, context, observer);
}

std::vector<int64_t> StatsPasses::remaining(int64_t count) const {
  std::vector<int64_t> shards;
  for (int64_t shard = 0; shard < count; ++shard) {
    if (!std::ranges::binary_search(finished_, shard)) shards.push_back(shard);
  }
  return shards;
}

std::vector<std::vector<int64_t>> StatsPasses::tasks(const std::vector<ShardSize>& shards,
                                                     int64_t workers) const {
  const std::vector<int64_t> left = remaining(std::ssize(shards));
  int64_t frames = 0;
  for (const int64_t shard : left) frames += shards[shard].frames;
  workers = std::max<int64_t>(std::min(workers, std::ssize(left)), 1);
  const int64_t rounds = frames / (workers * kFramesOfATask) + 1;
  std::vector<std::vector<int64_t>> groups(std::min(workers * rounds, std::ssize(left)));
  // Dealt in turn, so that each is like the whole: forks must narrow to intervals that overlap.
  for (std::size_t i = 0; i < left.size(); ++i) groups[i % groups.size()].push_back(left[i]);
  return groups;
}

void StatsPasses::scan(int64_t shard, std::size_t source, const EpisodesView& episodes,
                       const Context& context, const StatsObserver& observer) {
  check_new({shard});
  StatsEngine& engine = engine_for(stored_widths_of(episodes));
  if (samples_itself_) {
    engine.first_pass(episodes, context, observer);
  } else {
    engine.add_to(source, episodes, context, observer);
  }
  finished_.insert(std::ranges::upper_bound(finished_, shard), shard);
}

StatsPasses StatsPasses::fork() const {
  if (samples_itself_) host::fail("a pass that takes its own sample has no forks");
  StatsPasses copy(options_, device_);
  copy.pass_ = pass_;
  copy.widths_ = widths_;
  if (engine_) copy.engine_ = engine_->fork();
  return copy;
}

void StatsPasses::merge(StatsPasses fork) {
  if (fork.pass_ != pass_) host::fail("only a fork made during the same pass can be merged");
  check_new(fork.finished_);
  if (finished_.empty() && fork.engine_ && fork.widths_ == widths_) {
    engine_ = std::move(fork.engine_);  // It has all that this one has, and no key need be copied.
  } else if (fork.engine_) {
    engine_for(fork.widths_).merge(*fork.engine_);
  }
  finished_.insert(finished_.end(), fork.finished_.begin(), fork.finished_.end());
  std::ranges::sort(finished_);
}

void StatsPasses::end_pass(const Context& context) {
  if (!engine_) host::fail<DataError>("there are no frames");
  if (!std::exchange(samples_itself_, false)) engine_->end_pass(context);
  ++pass_;
  finished_.clear();
}

StatsPasses::Saved StatsPasses::save() {
  Saved saved{pass_, finished_, widths_, options_.workspace, device_.is_cuda()};
  if (!engine_) return saved;
  saved.engine = engine_->save();
  if (samples_itself_) {
    ++saved.pass;
    saved.shards.clear();
  }
  return saved;
}

Statistics StatsPasses::result() const {
  if (!engine_) host::fail("the statistics need another pass");
  return engine_->result();
}

StatsEngine& StatsPasses::engine_for(const std::vector<int64_t>& widths) {
  if (!engine_) {
    engine_.emplace(widths[0], widths[1], options_, device_);
    widths_ = widths;
  }
  return *engine_;
}

void StatsPasses::check_new(const std::vector<int64_t>& shards) const {
  for (const int64_t shard : shards) {
    if (std::ranges::binary_search(finished_, shard))
      host::fail("pass ", pass_, " has taken in shard ", shard, " already");
  }
}

Statistics compute_stats(const std::vector<ShardSize>& shards,
                         const std::function<Episodes(int64_t)>& load, const StatsOptions& options,
                         const Context& context) {
  StatsPasses passes(options, context.device);
  if (!passes.samples_itself(shards)) guess_from_middles(passes, shards, load, options, context);
  for (; !passes.done(); passes.end_pass(context)) {
    for (const int64_t shard : passes.remaining(std::ssize(shards))) {
      const std::size_t source = shards[shard].source;
      if (has_weight(options, source)) passes.scan(shard, source, load(shard).view(), context);
    }
  }
  return passes.result();
}

}  // namespace stepform
