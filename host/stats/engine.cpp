#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/stats/one_pass.hpp"
#include "host/stats/selection.hpp"
#include "host/stats/shard.hpp"
#include "stepform/stats.hpp"

namespace stepform {
namespace {

using host::fail;
using std::int64_t;

/// A selection, and what its current pass has seen.
struct Pass {
  host::Selection selection;
  host::Tally tally{selection.plan()};

  void restart() { tally = host::Tally(selection.plan()); }

  kernels::Fault scan(const kernels::Series& series, const kernels::Progress& progress,
                      const Context& context) {
    if (selection.done() || series.frame_count == 0) return kernels::kNoFault;
    const auto run = context.device.is_cuda() ? kernels::cuda::scan : kernels::cpu::scan;
    if (!tally.plan().narrows)
      return run(series, tally.plan(), tally.output(context), progress, context);
    const auto after_slab = [&](int64_t frames) {
      if (frames > 0) tally.make_room(context);
      if (progress) progress(frames);
    };
    return run(series, tally.plan(), tally.output(context), after_slab, context);
  }

  void transfer(host::ByteStream& stream) {
    selection.transfer(stream);
    if (stream.reads()) restart();
    tally.transfer(stream);
  }

  void end(const Context& context) {
    if (selection.done()) return;
    selection.advance(tally, context);
    restart();
  }

  void end(const kernels::OnePassResult& found) {
    selection.advance(found);
    restart();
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

class StatsEngine::Impl {
 public:
  Impl(int64_t width, int64_t state_width, const StatsOptions& options, Device device)
      : options_(options),
        width_(width),
        dimensions_(model_width(options.delta, width, state_width)),
        state_width_(state_width),
        device_(device),
        actions_{selection_of({options.window.horizon, dimensions_})} {
    if (state_width > 0 && options.with_state) state_.emplace(Pass{selection_of({1, state_width})});
  }

  std::unique_ptr<Impl> fork() const {
    auto copy = std::make_unique<Impl>(*this);
    copy->actions_.restart();
    if (copy->state_) copy->state_->restart();
    copy->frames_ = 0;
    return copy;
  }

  void guess(const EpisodesView& episodes, int64_t frames, const Context& context,
             const StatsObserver& observer) {
    if (first_pass_frames_ || frames_ > 0) fail("guess must come before the first pass");
    const host::Shard shard = checked(episodes, context);
    if (device_.is_cuda() || shard.actions().frame_count == 0) return;
    const host::GuessScope scope{std::max(frames, shard.actions().frame_count), !device_.is_cuda()};
    actions_.selection.guess(shard.actions(), scope, observer.progress, context);
    actions_.restart();
    if (!state_) return;
    state_->selection.guess(shard.state(), scope, observer.progress, context);
    state_->restart();
  }

  void add(const EpisodesView& episodes, const Context& context, const StatsObserver& observer) {
    if (done()) fail("the statistics are complete, and need no further pass");
    const host::Shard shard = checked(episodes, context);
    const bool only_state = actions_.selection.done();
    shard.report(actions_.scan(shard.actions(), observer.progress, context), false, observer);
    if (state_) {
      const auto progress = [&](int64_t frames) {
        if (observer.progress) observer.progress(only_state ? frames : 0);
      };
      shard.report(state_->scan(shard.state(), progress, context), true, observer);
    }
    frames_ += shard.actions().frame_count;
    longest_episode_ = std::max(longest_episode_, shard.longest_episode());
  }

  void first_pass(const EpisodesView& episodes, const Context& context,
                  const StatsObserver& observer) {
    if (first_pass_frames_ || frames_ > 0) fail("the first pass has begun already");
    if (context.device.is_cuda() && fused_pass(checked(episodes, context), context, observer))
      return;
    guess(episodes, 0, context, observer);
    add(episodes, context, observer);
    end_pass(context);
  }

  void merge(const Impl& other) {
    if (this == &other || state_.has_value() != other.state_.has_value() ||
        !actions_.selection.same_pass(other.actions_.selection) ||
        (state_ && !state_->selection.same_pass(other.state_->selection))) {
      fail("only a fork made during the same pass can be merged");
    }
    actions_.tally.merge(other.actions_.tally);
    if (state_) state_->tally.merge(other.state_->tally);
    frames_ += other.frames_;
    longest_episode_ = std::max(longest_episode_, other.longest_episode_);
  }

  void transfer(host::ByteStream& stream) {
    stream.transfer_version();
    stream.same(state_ ? state_width_ : 0);
    stream.same(options_.window.first_step);
    stream.same(std::max<int64_t>(options_.window.hold_window, 1));
    stream.same(static_cast<std::uint8_t>(options_.edge));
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

    int64_t first_pass_frames = first_pass_frames_.value_or(-1);
    stream.counts(frames_, longest_episode_);
    stream.numbers(first_pass_frames);
    first_pass_frames_ = first_pass_frames < 0 ? std::nullopt : std::optional(first_pass_frames);
    actions_.transfer(stream);
    if (state_) state_->transfer(stream);
  }

  void end_pass(const Context& context) {
    if (!first_pass_frames_) check_first_pass(actions_.tally.moments());
    if (frames_ != first_pass_frames_.value_or(frames_)) {
      fail<DataError>("the data changed between two passes over it, from ", *first_pass_frames_,
                      " frames to ", frames_);
    }
    first_pass_frames_ = std::exchange(frames_, 0);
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
    const int64_t cells = options_.window.horizon * dimensions_ + state_width_;
    return {groups, options_.quantiles, !device_.is_cuda(),
            options_.workspace / cells * groups.cells()};
  }

  host::Shard checked(const EpisodesView& episodes, const Context& context) const {
    if (context.device.is_cuda() && !device_.is_cuda()) {
      fail("this engine was made for the CPU, and cannot run on ", context.device);
    }
    host::Shard shard(episodes, options_, context);
    const kernels::Series& series = shard.actions();
    if (series.values.width != width_ || series.state.width != state_width_) {
      fail<DataError>("some episodes have actions and state of widths ", series.values.width,
                      " and ", series.state.width, ", and others ", width_, " and ", state_width_);
    }
    return shard;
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
    frames_ = shard.actions().frame_count;
    longest_episode_ = shard.longest_episode();
    if (observer.progress) observer.progress(frames_);
    check_first_pass(found.front().cells);
    first_pass_frames_ = std::exchange(frames_, 0);
    actions_.end(found.front());
    if (state_) state_->end(found.back());
    return true;
  }

  void check_first_pass(const std::vector<kernels::Moments>& cells) const {
    if (frames_ == 0) fail<DataError>("there are no frames");
    for (int64_t cell = 0; cell < std::ssize(cells); ++cell) {
      if (cells[cell].count == 0) {
        fail<DataError>("no chunk reaches step ", cell / dimensions_, " with edge '",
                        options_.edge == Edge::kDrop ? "drop" : "mask", "': the horizon is ",
                        options_.window.horizon, ", from step ", options_.window.first_step,
                        ", and the longest episode has ", longest_episode_, " frames");
      }
      if (!kernels::is_finite(cells[cell].min) || !kernels::is_finite(cells[cell].max) ||
          std::isnan(cells[cell].mean)) {
        fail<DataError>("subtracting the state overflows float32 at step ", cell / dimensions_,
                        ", dimension ", cell % dimensions_);
      }
    }
  }

  StatsOptions options_;
  int64_t width_;
  int64_t dimensions_;  // The model's width.
  int64_t state_width_;
  Device device_;
  Pass actions_;
  std::optional<Pass> state_;
  int64_t frames_ = 0;
  int64_t longest_episode_ = 0;
  std::optional<int64_t> first_pass_frames_;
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
  impl_->guess(all_episodes, 0, context, observer);
}
void StatsEngine::guess_from(const EpisodesView& some_episodes, int64_t all_frames,
                             const Context& context, const StatsObserver& observer) {
  if (all_frames < 0 || all_frames > int64_t{1} << 40)
    fail("the data cannot have ", all_frames, " frames");
  impl_->guess(some_episodes, all_frames, context, observer);
}
void StatsEngine::add(const EpisodesView& shard, const Context& context,
                      const StatsObserver& observer) {
  impl_->add(shard, context, observer);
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

}  // namespace stepform
