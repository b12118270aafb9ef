#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "stepform/stats.hpp"

namespace stepform {

/// A set of whole episodes that fits the memory. Its number is its place among the data's shards.
struct ShardSize {
  std::int64_t frames = 0;
  std::size_t source = 0;  ///< Of a mixture.
};

/// The passes of exact statistics over numbered shards: which pass it is, and which shards that
/// has taken in. It needs no widths, and can be stopped after any shard, or spread over workers.
///
///     while (!passes.done()) {
///       for (const std::int64_t n : passes.remaining(count)) passes.scan(n, 0, load(n).view());
///       passes.end_pass();
///     }
///
/// A worker scans one of the `tasks` into a `fork()`, which is then merged.
class STEPFORM_API StatsPasses {
 public:
  /// All that goes to a worker, comes back from one, or makes a checkpoint.
  struct Saved {
    std::int64_t pass = 1;
    std::vector<std::int64_t> shards{};  ///< Those that this pass has taken in.
    std::vector<std::int64_t> widths{};  ///< Of the actions and the state, once they are known.
    std::int64_t workspace = 0;
    bool gpu = false;
    std::string engine{};  ///< From `StatsEngine::save`.
  };

  explicit StatsPasses(StatsOptions options, Device device = {});
  /// Throws `DataError` if `saved` is damaged, or of other options.
  StatsPasses(StatsOptions options, const Saved& saved);

  /// Before the first pass, if it will have no forks: whether the data is one shard whose `scan`
  /// takes its own sample. If not, `guess_from` should follow.
  bool samples_itself(const std::vector<ShardSize>& shards);
  /// As `StatsEngine::guess_from`.
  void guess_from(const std::vector<SourceSample>& sources, const Context& context = {},
                  const StatsObserver& observer = {});

  /// Those of `count` shards that this pass has yet to take in.
  std::vector<std::int64_t> remaining(std::int64_t count) const;
  /// The remaining shards in groups, for so many workers. Each group costs a fork and a merge, so
  /// there are few.
  std::vector<std::vector<std::int64_t>> tasks(const std::vector<ShardSize>& shards,
                                               std::int64_t workers) const;

  /// As `StatsEngine::add_to`. Throws `ArgumentError` if this pass has had the shard.
  void scan(std::int64_t shard, std::size_t source, const EpisodesView& episodes,
            const Context& context = {}, const StatsObserver& observer = {});

  /// In the same pass, with no shard taken in.
  StatsPasses fork() const;
  /// Throws `ArgumentError` if it is of another pass, or has a shard that this has had.
  void merge(StatsPasses fork);
  void end_pass(const Context& context = {});

  Saved save();

  /// From 1.
  std::int64_t pass() const { return pass_; }
  const std::vector<std::int64_t>& finished() const { return finished_; }
  bool is_for_gpu() const { return device_.is_cuda(); }
  bool done() const { return engine_ && engine_->done(); }
  Statistics result() const;

 private:
  /// The first widths make it.
  StatsEngine& engine_for(const std::vector<std::int64_t>& widths);
  void check_new(const std::vector<std::int64_t>& shards) const;

  StatsOptions options_;
  Device device_;
  std::int64_t pass_ = 1;
  std::vector<std::int64_t> finished_;  // In rising order.
  std::vector<std::int64_t> widths_;
  std::optional<StatsEngine> engine_;
  bool samples_itself_ = false;  // Then the engine ends the first pass within its one scan.
};

/// Exact statistics of data that is in memory one shard at a time. `load` gives a shard's float32
/// episodes, on the context's device, and the same ones every time. It is called for a sample, and
/// then in each pass, of which there is usually one.
STEPFORM_API Statistics compute_stats(const std::vector<ShardSize>& shards,
                                      const std::function<Episodes(std::int64_t shard)>& load,
                                      const StatsOptions& options, const Context& context = {});

}  // namespace stepform
