#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/array.hpp"
#include "stepform/context.hpp"
#include "stepform/delta.hpp"
#include "stepform/episodes.hpp"
#include "stepform/export.hpp"
#include "stepform/gather_chunks.hpp"
#include "stepform/norm_stats.hpp"

namespace stepform {

/// The most (step, dimension) cells, and quantiles, that statistics may have.
inline constexpr std::int64_t kMaxStatsCells = std::int64_t{1} << 18;
inline constexpr std::int64_t kMaxQuantiles = 32;

/// What enters the statistics where a chunk runs past its episode.
enum class Edge : std::uint8_t {
  kRepeat,  ///< Every frame's chunk, padded steps included.
  kDrop,    ///< Only chunks that fit inside their episode.
  kMask,    ///< Every frame's chunk, less its padded steps.
};

/// One source of a mixture.
struct SourceWeight {
  double weight = 1;   ///< A source of weight 0 is not read.
  std::string name{};  ///< What errors call it, if not its number.
};

struct StatsOptions {
  ChunkWindow window{};
  Delta delta{};
  Edge edge = Edge::kRepeat;
  std::vector<double> quantiles{0.01, 0.99};
  bool with_state = true;  ///< Whether the state, if there is one, gets statistics of its own.
  /// Bytes for the histograms and candidates of a pass. Less takes more passes, to the same result.
  std::int64_t workspace = std::int64_t{1} << 30;
  /// Unless this is empty, the data is a mixture: each source counts by its share of the weights,
  /// whatever its size. A quantile is then the least value that reaches it, and not interpolated.
  std::vector<SourceWeight> mixture{};
  /// The state's statistics are of the rows that this makes. Unless it has only sines and cosines,
  /// they pool all the window's `state_steps`.
  Delta state_relative{};
};

/// Whether the state's statistics pool its history, under these parts.
STEPFORM_API bool pools_history(const Delta& state_relative);

/// Each has count (`[1]`), mean, std, min, max and the quantiles. The actions also have them all
/// per timestamp, with a count of shape `[H]`.
struct Statistics {
  NormStats actions;
  std::optional<NormStats> state;
};

/// How the caller follows a pass.
struct StatsObserver {
  /// int64 `[episodes]` on the host: what errors call each episode. Null counts from 0.
  const std::int64_t* episode_index = nullptr;
  /// Called on the caller's thread with the frames just scanned, or with 0 if that takes long. It
  /// may throw, to stop the pass.
  std::function<void(std::int64_t)> progress{};
};

/// Some or all of a source's episodes, spread over its `all_frames` frames. 0 says that they are
/// all.
struct SourceSample {
  EpisodesView episodes;
  std::int64_t all_frames = 0;
};

/// Exact statistics of data that comes in shards: sets of whole float32 episodes.
///
///     StatsEngine engine(width, state_width, options);
///     while (!engine.done()) {
///       for (const EpisodesView& shard : shards) engine.add(shard);
///       engine.end_pass();
///     }
///
/// Every pass must see the same episodes, in any order and any grouping. To spread a pass, give
/// each worker a `fork()`, and `merge` them back before `end_pass`. After an exception from `add`,
/// an engine holds part of a shard and must be dropped.
class STEPFORM_API StatsEngine {
 public:
  /// The widths are the stored ones, and `state_width` is 0 without a state. The statistics have
  /// the `model_width`. An engine for a GPU also takes shards on the host.
  StatsEngine(std::int64_t width, std::int64_t state_width, const StatsOptions& options,
              Device device = {});
  StatsEngine(StatsEngine&&) noexcept;
  StatsEngine& operator=(StatsEngine&&) noexcept;
  ~StatsEngine();

  /// Before the first pass: guesses each quantile's neighbourhood from a sample of all the data,
  /// which may be on the host. A good guess saves two passes, and a bad one cannot change the
  /// result.
  void guess(const EpisodesView& all_episodes, const Context& context = {},
             const StatsObserver& observer = {});

  /// The same for data that streams, from some episodes that are spread over its `all_frames`
  /// frames. The passes must still take in these episodes, like all the others.
  void guess_from(const EpisodesView& some_episodes, std::int64_t all_frames,
                  const Context& context = {}, const StatsObserver& observer = {});

  /// The same for a mixture, with a sample of each source.
  void guess_from(const std::vector<SourceSample>& sources, const Context& context = {},
                  const StatsObserver& observer = {});

  /// Waits for its work. Throws `DataError`, saying where, for NaN, infinity or a rotation that
  /// cannot be read.
  void add(const EpisodesView& shard, const Context& context = {},
           const StatsObserver& observer = {});

  /// The same for a shard of one of a mixture's sources. Plain data is source 0.
  void add_to(std::size_t source, const EpisodesView& shard, const Context& context = {},
              const StatsObserver& observer = {});

  /// The whole first pass, over all the data at once, in place of `guess`, `add` and `end_pass`. A
  /// GPU then samples, scans and selects without the host, and seldom needs another pass. On
  /// the CPU it is quicker for up to half a million frames.
  void first_pass(const EpisodesView& all_episodes, const Context& context = {},
                  const StatsObserver& observer = {});

  /// An engine in the same pass, that has seen nothing of it.
  StatsEngine fork() const;
  /// Adds what a fork has seen of this pass.
  void merge(const StatsEngine& other);

  /// The whole state, mid-pass too, in a versioned form that later releases read.
  std::string save();
  /// Takes on a state that an engine with the same widths, options and kind of device saved. Throws
  /// `DataError` if it is damaged or of another engine, and this one must then be dropped.
  void load(std::string_view state);

  /// Throws `DataError` for a step that no chunk reaches, or data that changed between passes.
  void end_pass(const Context& context = {});
  bool done() const;
  Statistics result() const;

 private:
  class Impl;
  explicit StatsEngine(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

/// Exact statistics of float32 episodes that are all in memory, on the context's device.
STEPFORM_API Statistics compute_stats(const EpisodesView& episodes, const StatsOptions& options,
                                      const Context& context = {},
                                      const StatsObserver& observer = {});

/// The same for a mixture, with the episodes of each source in `options.mixture`.
STEPFORM_API Statistics compute_mixture_stats(const std::vector<EpisodesView>& sources,
                                              const StatsOptions& options,
                                              const Context& context = {});

/// How many counted actions lie from `low` to `high`, both included. The bounds are dense float32
/// `[K, H, D]`, and the result is int64 of that shape. On the CPU only.
STEPFORM_API Array count_between(const EpisodesView& episodes, const StatsOptions& options,
                                 const ConstView& low, const ConstView& high,
                                 const Context& context = {}, const StatsObserver& observer = {});

}  // namespace stepform
