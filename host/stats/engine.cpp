#include <algorithm>
#include <cmath>
#include <deque>
#include <set>
#include <span>
#include <utility>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/stats/mixture.hpp"
#include "host/stats/one_pass.hpp"
#include "host/stats/selection.hpp"
#include "host/stats/shard.hpp"
#include "host/stats/state_rows.hpp"
#include "stepform/stats.hpp"

namespace stepform {
namespace {

using host::fail;
using std::int64_t;

/// A selection, and what its current pass has seen of each source.
struct Pass {
  host::Selection selection;
  std::vector<host::Tally> tallies{selection.plans().begin(), selection.plans().end()};
  /// What the CPU has found in all the data at once. The pass then needs no guess and no scan.
  std::optional<kernels::OnePassResult> found{};

  const std::vector<kernels::Moments>& moments(std::size_t source) const {
    return found ? found->cells : tallies[source].moments();
  }

  void restart() { tallies = {selection.plans().begin(), selection.plans().end()}; }

  void guess(std::span<const host::GuessSource> sources, const kernels::Progress& progress,
             const Context& context) {
    if (found) return;
    selection.guess(sources, progress, context);
    restart();
  }

  kernels::Fault scan(std::size_t source, const kernels::Series& series,
                      const kernels::Progress& progress, const Context& context) {
    if (selection.done() || series.frame_count == 0) return kernels::kNoFault;
    if (found) {
      if (progress && found->fault == kernels::kNoFault) progress(series.frame_count);
      return found->fault;
    }
    host::Tally& tally = tallies[source];
    const kernels::ScanOutput out = tally.output(context);
    if (context.device.is_cuda()) {
      const kernels::Fault fault = kernels::cuda::scan(series, tally.plan(), out, context);
      if (progress && fault == kernels::kNoFault) progress(series.frame_count);
      return fault;
    }
    if (!tally.plan().narrows)
      return kernels::cpu::scan(series, tally.plan(), out, progress, context);
    const auto after_slab = [&](int64_t frames) {
      if (frames > 0) tally.make_room(context);
      if (progress) progress(frames);
    };
    return kernels::cpu::scan(series, tally.plan(), out, after_slab, context);
  }

  void merge(const Pass& other) {
    for (std::size_t source = 0; source < tallies.size(); ++source)
      tallies[source].merge(other.tallies[source]);
  }

  void transfer(host::ByteStream& stream) {
    selection.transfer(stream);
    if (stream.reads()) restart();
    for (host::Tally& tally : tallies) tally.transfer(stream);
  }

  void end(const Context& context) {
    if (selection.done()) return;
    if (found) return end(*std::exchange(found, std::nullopt));
    selection.advance(tallies, context);
    restart();
  }

  void end(const kernels::OnePassResult& result) {
    selection.advance(result);
    restart();
  }
};

/// What the passes have seen of one source.
struct Seen {
  int64_t frames = 0;  // In this pass.
  int64_t longest_episode = 0;
  int64_t first_pass_frames = -1;

  bool is_first_pass() const { return first_pass_frames < 0; }
  bool is_new() const { return is_first_pass() && frames == 0; }

  void add(int64_t more_frames, int64_t longest) {
    frames += more_frames;
    longest_episode = std::max(longest_episode, longest);
  }

  void end_pass() {
    if (!is_first_pass() && frames != first_pass_frames) {
      fail<DataError>("the data changed between two passes over it, from ", first_pass_frames,
                      " frames to ", frames);
    }
    first_pass_frames = std::exchange(frames, 0);
  }
};

void check_options(int64_t width, int64_t state_width, const StatsOptions& options) {
  if (width < 1 || state_width < 0 || state_width > kMaxWidth) {
    fail("statistics cannot have widths ", width, " and ", state_width);
  }
  host::check_window(options.window, width);
  const int64_t dimensions = model_width(options.delta, width, state_width);
  if (options.window.horizon * dimensions > kMaxStatsCells) {
    fail("statistics may have ", kMaxStatsCells, " cells, and ",
         Dims{options.window.horizon, dimensions}, " is more");
  }
  if (options.workspace < 0) fail("the workspace cannot be ", options.workspace, " bytes");
  if (std::ssize(options.quantiles) > kMaxQuantiles) {
    fail("there may be ", kMaxQuantiles, " quantiles, not ", options.quantiles.size());
  }
  std::set<std::string> names;
  for (const double quantile : options.quantiles) {
    if (!names.insert(quantile_field(quantile)).second)
      fail("quantile ", quantile, " is given twice");
  }
}

}  // namespace

bool pools_history(const Delta& state_relative) {
  return state_relative.reads_state() || !state_relative.poses.empty();
}

class StatsEngine::Impl {
 public:
  Impl(int64_t width, int64_t state_width, const StatsOptions& options, Device device)
      : options_(options),
        mixture_(options.mixture),
        width_(width),
        dimensions_(model_width(options.delta, width, state_width)),
        state_width_(state_width),
        state_dimensions_(model_state_width(options.state_relative, state_width)),
        device_(device),
        actions_{selection_of({options.window.horizon, dimensions_})} {
    if (state_width > 0 && options.with_state)
      state_.emplace(Pass{selection_of({1, state_dimensions_})});
  }

  std::unique_ptr<Impl> fork() const {
    auto copy = std::make_unique<Impl>(*this);
    copy->actions_.restart();
    if (copy->state_) copy->state_->restart();
    for (Seen& seen : copy->seen_) seen.frames = 0;
    return copy;
  }

  void check_sources(std::size_t count) const { mixture_.check_sources(count); }

  void guess(const std::vector<SourceSample>& samples, const Context& context,
             const StatsObserver& observer) {
    check_sources(samples.size());
    if (!std::ranges::all_of(seen_, &Seen::is_new)) fail("guess must come before the first pass");
    std::deque<host::Shard> shards;
    std::deque<host::StateRows> made;
    std::vector<host::GuessSource> actions;
    std::vector<host::GuessSource> states;
    for (std::size_t place = 0; place < seen_.size(); ++place) {
      const SourceSample& sample = samples[mixture_.read()[place]];
      if (sample.all_frames < 0 || sample.all_frames > int64_t{1} << 40)
        fail("the data cannot have ", sample.all_frames, " frames");
      mixture_.naming(place, [&] { shards.push_back(checked(sample.episodes, context)); });
      const int64_t frames = shards.back().actions().frame_count;
      if (frames == 0) return;
      actions.push_back({shards.back().actions(), std::max(sample.all_frames, frames)});
      states.push_back(
          makes_state_rows()
              ? made.emplace_back(sample.episodes, options_, context).sample(actions.back().frames)
              : host::GuessSource{shards.back().state(), actions.back().frames});
    }
    actions_.guess(actions, observer.progress, context);
    const auto has_rows = [](const host::GuessSource& own) { return own.series.frame_count > 0; };
    if (state_ && std::ranges::all_of(states, has_rows))
      state_->guess(states, observer.progress, context);
  }

  void add(std::size_t source, const EpisodesView& episodes, const Context& context,
           const StatsObserver& observer) {
    if (done()) fail("the statistics are complete, and need no further pass");
    if (const std::optional<std::size_t> place = mixture_.place_of(source))
      mixture_.naming(*place, [&] { scan(*place, checked(episodes, context), context, observer); });
  }

  void first_pass(const EpisodesView& episodes, const Context& context,
                  const StatsObserver& observer) {
    check_sources(1);
    if (!seen_.front().is_new()) fail("the first pass has begun already");
    if (context.device.is_cuda() && options_.mixture.empty() && !makes_state_rows() &&
        fused_pass(checked(episodes, context), context, observer)) {
      return;
    }
    if (!context.device.is_cuda() && options_.mixture.empty()) {
      const host::Shard shard = checked(episodes, context);
      const std::vector<double>& quantiles = options_.quantiles;
      if (kernels::cpu::one_pass_pays(shard.actions(), std::ssize(quantiles), options_.workspace))
        actions_.found =
            kernels::cpu::one_pass(shard.actions(), quantiles, observer.progress, context);
    }
    try {
      guess({{episodes}}, context, observer);
      add(0, episodes, context, observer);
      end_pass(context);
    } catch (...) {
      actions_.found.reset();  // It says nothing of the data that comes next.
      throw;
    }
  }

  void merge(const Impl& other) {
    check_widths(other.width_, other.state_width_);
    if (this == &other || state_.has_value() != other.state_.has_value() ||
        !actions_.selection.same_pass(other.actions_.selection) ||
        (state_ && !state_->selection.same_pass(other.state_->selection))) {
      fail("only a fork made during the same pass can be merged");
    }
    actions_.merge(other.actions_);
    if (state_) state_->merge(*other.state_);
    for (std::size_t place = 0; place < seen_.size(); ++place)
      seen_[place].add(other.seen_[place].frames, other.seen_[place].longest_episode);
  }

  void transfer(host::ByteStream& stream) {
    stream.transfer_version();
    mixture_.transfer(stream);
    stream.same(state_ ? state_width_ : 0);
    stream.same(options_.window.first_step);
    stream.same(std::max<int64_t>(options_.window.hold_window, 1));
    stream.same(static_cast<std::uint8_t>(options_.edge));
    if (makes_state_rows()) {
      constexpr int64_t kHasStateParts =
          -4;  // Where the others have `kHasStride`, or what follows.
      std::vector<int64_t> codes = to_codes(options_.state_relative);
      stream.same(kHasStateParts);
      stream.same(std::ssize(codes));
      if (pools_history(options_.state_relative))
        codes.insert(codes.end(), options_.window.state_steps.begin(),
                     options_.window.state_steps.end());
      stream.same(std::ssize(codes));
      for (const int64_t code : codes) stream.same(code);
    }
    if (options_.window.stride != 1) {
      constexpr int64_t kHasStride = -3;  // Where the others have `kHasParts`, or a delta column.
      stream.same(kHasStride);
      stream.same(options_.window.stride);
    }
    if (!options_.delta.is_plain()) {
      constexpr int64_t kHasParts = -2;  // Where the others have their first delta column.
      const std::vector<int64_t> codes = to_codes(options_.delta);
      stream.same(kHasParts);
      stream.same(std::ssize(codes));
      for (const int64_t code : codes) stream.same(code);
    }
    std::vector<int64_t> columns = delta_columns(options_.delta, width_, state_width_);
    columns.resize(width_, -1);
    for (const int64_t column : columns) stream.same(column);

    for (Seen& seen : seen_) {
      stream.counts(seen.frames, seen.longest_episode);
      stream.numbers(seen.first_pass_frames);
    }
    actions_.transfer(stream);
    if (state_) state_->transfer(stream);
  }

  void end_pass(const Context& context) {
    std::vector<Seen> seen = seen_;
    for (std::size_t place = 0; place < seen.size(); ++place) {
      mixture_.naming(place, [&] {
        if (seen[place].is_first_pass()) check_first_pass(seen[place], actions_.moments(place));
        seen[place].end_pass();
      });
    }
    seen_ = std::move(seen);
    actions_.end(context);
    if (state_) state_->end(context);
  }

  bool done() const { return actions_.selection.done() && (!state_ || state_->selection.done()); }

  Statistics result() const {
    if (!done()) fail("the statistics need another pass");
    return {actions_.selection.result(true),
            state_ ? std::optional(state_->selection.result(false)) : std::nullopt};
  }

 private:
  /// The actions and the state share the workspace by their numbers of cells.
  host::Selection selection_of(const kernels::Groups& groups) const {
    const int64_t cells = options_.window.horizon * dimensions_ + state_dimensions_;
    return {groups, options_.quantiles, mixture_.shares(), device_.is_cuda(),
            options_.workspace / cells * groups.cells()};
  }

  host::Shard checked(const EpisodesView& episodes, const Context& context) const {
    if (context.device.is_cuda() && !device_.is_cuda()) {
      fail("this engine was made for the CPU, and cannot run on ", context.device);
    }
    host::Shard shard(episodes, options_, context);
    const kernels::Series& series = shard.actions();
    check_widths(series.values.width, series.state.width);
    return shard;
  }

  void check_widths(int64_t width, int64_t state_width) const {
    if (width != width_ || state_width != state_width_) {
      fail<DataError>("some episodes have actions and state of widths ", width, " and ",
                      state_width, ", and others ", width_, " and ", state_width_);
    }
  }

  void scan(std::size_t place, const host::Shard& shard, const Context& context,
            const StatsObserver& observer) {
    const bool only_state = actions_.selection.done();
    shard.report(actions_.scan(place, shard.actions(), observer.progress, context), false,
                 observer);
    if (state_) {
      const auto progress = [&](int64_t frames) {
        if (observer.progress) observer.progress(only_state ? frames : 0);
      };
      if (makes_state_rows()) {
        scan_state_rows(place, shard, progress, context, observer);
      } else {
        shard.report(state_->scan(place, shard.state(), progress, context), true, observer);
      }
    }
    seen_[place].add(shard.actions().frame_count, shard.longest_episode());
  }

  bool makes_state_rows() const { return state_ && options_.state_relative.changes_rows(); }

  void scan_state_rows(std::size_t place, const host::Shard& shard,
                       const kernels::Progress& progress, const Context& context,
                       const StatsObserver& observer) {
    const int64_t frames = shard.actions().frame_count;
    if (state_->selection.done() || frames == 0) return;
    host::StateRows rows(shard.episodes(), options_, context);
    for (int64_t first = 0; first < frames; first += rows.block_frames()) {
      const int64_t end = std::min(first + rows.block_frames(), frames);
      if (state_->scan(place, rows.make(first, end), {}, context) != kernels::kNoFault)
        fail_in_state(shard.episodes(), context, observer);
      progress(end - first);
    }
  }

  /// A row that was made cannot say which stored one was at fault, so this scans those.
  [[noreturn]] void fail_in_state(EpisodesView episodes, const Context& context,
                                  const StatsObserver& observer) const {
    episodes.actions = episodes.state.value_or(ConstView{});
    const StatsOptions stored{.delta = {.poses = options_.state_relative.poses}};
    const host::Shard shard(episodes, stored, context);
    Pass pass{
        host::Selection({1, shard.actions().relative.width}, {}, {}, context.device.is_cuda(), 0)};
    shard.report(pass.scan(0, shard.actions(), {}, context), true, observer);
    fail<DataError>("the state has values that are too large for its sines, cosines or deltas");
  }

  /// Returns false, and does nothing, if the workspace is too small.
  bool fused_pass(const host::Shard& shard, const Context& context, const StatsObserver& observer) {
    std::vector<kernels::OnePassPlan> plans;
    for (const kernels::Series& series : {shard.actions(), shard.state()}) {
      auto plan = host::plan_one_pass(series, options_.quantiles, options_.workspace);
      if (!plan) return false;
      plans.push_back(*std::move(plan));
      if (!state_) break;
    }
    const std::vector<kernels::OnePassResult> found = kernels::cuda::one_pass(plans, context);
    shard.report(found.front().fault, false, observer);
    if (state_) shard.report(found.back().fault, true, observer);
    Seen& seen = seen_.front();
    seen.add(shard.actions().frame_count, shard.longest_episode());
    if (observer.progress) observer.progress(seen.frames);
    check_first_pass(seen, found.front().cells);
    seen.end_pass();
    actions_.end(found.front());
    if (state_) state_->end(found.back());
    return true;
  }

  /// If the longest episode has frames that would count at the step, none of them starts a chunk.
  [[noreturn]] void fail_at_empty(const Seen& seen, int64_t step) const {
    const ChunkWindow& window = options_.window;
    if (options_.edge == Edge::kRepeat || (window.horizon == 1 && window.first_step == 0))
      fail<DataError>("no frame starts a chunk: starts is false for all ", seen.frames, " frames");
    const char* edge = options_.edge == Edge::kDrop ? "drop" : "mask";
    kernels::Series series{};
    series.rows = host::check_window(window, dimensions_);
    series.edge = options_.edge;
    if (const auto counted = series.counted({0, seen.longest_episode}, step);
        counted.begin < counted.end) {
      fail<DataError>("no frame starts a chunk that reaches step ", step, " with edge '", edge,
                      "': starts is false for all that lie far enough from their episode's ends");
    }
    fail<DataError>("no chunk reaches step ", step, " with edge '", edge, "': the horizon is ",
                    window.horizon, ", from step ", window.first_step,
                    window.stride == 1 ? "" : " at stride " + std::to_string(window.stride),
                    ", and the longest episode has ", seen.longest_episode, " frames");
  }

  void check_first_pass(const Seen& seen, const std::vector<kernels::Moments>& cells) const {
    if (seen.frames == 0) fail<DataError>("there are no frames");
    for (int64_t cell = 0; cell < std::ssize(cells); ++cell) {
      if (cells[cell].count == 0) fail_at_empty(seen, cell / dimensions_);
      if (!kernels::is_finite(cells[cell].min) || !kernels::is_finite(cells[cell].max) ||
          std::isnan(cells[cell].mean)) {
        fail<DataError>("subtracting the state overflows float32 at step ", cell / dimensions_,
                        ", dimension ", cell % dimensions_);
      }
    }
  }

  StatsOptions options_;
  host::Mixture mixture_;
  int64_t width_;
  int64_t dimensions_;  // The model's width.
  int64_t state_width_;
  int64_t state_dimensions_;
  Device device_;
  Pass actions_;
  std::optional<Pass> state_;
  std::vector<Seen> seen_ = std::vector<Seen>(actions_.tallies.size());
};

StatsEngine::StatsEngine(int64_t width, int64_t state_width, const StatsOptions& options,
                         Device device) {
  check_options(width, state_width, options);
  impl_ = std::make_unique<Impl>(width, state_width, options, device);
}

StatsEngine::StatsEngine(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
StatsEngine::StatsEngine(StatsEngine&&) noexcept = default;
StatsEngine& StatsEngine::operator=(StatsEngine&&) noexcept = default;
StatsEngine::~StatsEngine() = default;

void StatsEngine::guess(const EpisodesView& all_episodes, const Context& context,
                        const StatsObserver& observer) {
  guess_from(all_episodes, 0, context, observer);
}
void StatsEngine::guess_from(const EpisodesView& some_episodes, int64_t all_frames,
                             const Context& context, const StatsObserver& observer) {
  impl_->guess({{some_episodes, all_frames}}, context, observer);
}
void StatsEngine::guess_from(const std::vector<SourceSample>& sources, const Context& context,
                             const StatsObserver& observer) {
  impl_->guess(sources, context, observer);
}
void StatsEngine::add(const EpisodesView& shard, const Context& context,
                      const StatsObserver& observer) {
  impl_->check_sources(1);
  impl_->add(0, shard, context, observer);
}
void StatsEngine::add_to(std::size_t source, const EpisodesView& shard, const Context& context,
                         const StatsObserver& observer) {
  impl_->add(source, shard, context, observer);
}
void StatsEngine::first_pass(const EpisodesView& all_episodes, const Context& context,
                             const StatsObserver& observer) {
  impl_->first_pass(all_episodes, context, observer);
}
StatsEngine StatsEngine::fork() const { return StatsEngine(impl_->fork()); }
void StatsEngine::merge(const StatsEngine& other) { impl_->merge(*other.impl_); }
std::string StatsEngine::save() {
  host::ByteStream stream;
  impl_->transfer(stream);
  return stream.finish();
}
void StatsEngine::load(std::string_view state) {
  host::ByteStream stream(state);
  impl_->transfer(stream);
  stream.finish();
}
void StatsEngine::end_pass(const Context& context) { impl_->end_pass(context); }
bool StatsEngine::done() const { return impl_->done(); }
Statistics StatsEngine::result() const { return impl_->result(); }

Statistics compute_stats(const EpisodesView& episodes, const StatsOptions& options,
                         const Context& context, const StatsObserver& observer) {
  host::check_episodes(episodes, context);
  StatsEngine engine(episodes.actions.shape[1], episodes.state ? episodes.state->shape[1] : 0,
                     options, context.device);
  engine.first_pass(episodes, context, observer);
  while (!engine.done()) {
    engine.add(episodes, context, observer);
    engine.end_pass(context);
  }
  return engine.result();
}

Statistics compute_mixture_stats(const std::vector<EpisodesView>& sources,
                                 const StatsOptions& options, const Context& context) {
  if (options.mixture.empty()) fail("a mixture needs a weight for each source");
  const host::Mixture mixture(options.mixture);
  mixture.check_sources(sources.size());
  const EpisodesView& first = sources[mixture.read().front()];
  mixture.naming(0, [&] { host::check_episodes(first, context); });
  StatsEngine engine(first.actions.shape[1], first.state ? first.state->shape[1] : 0, options,
                     context.device);
  std::vector<SourceSample> samples(sources.size());
  for (const std::size_t source : mixture.read()) samples[source].episodes = sources[source];
  for (engine.guess_from(samples, context); !engine.done(); engine.end_pass(context)) {
    for (const std::size_t source : mixture.read()) engine.add_to(source, sources[source], context);
  }
  return engine.result();
}

}  // namespace stepform
