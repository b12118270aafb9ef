#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "host/checks.hpp"
#include "host/inspect/outliers.hpp"
#include "host/inspect/relations.hpp"
#include "host/message.hpp"
#include "host/rules/misfits.hpp"
#include "host/rules/series.hpp"
#include "host/rules/words.hpp"
#include "stepform/inspect.hpp"

namespace stepform {

using std::int64_t;

class Inspector::Impl {
 public:
  Impl(int64_t width, int64_t state_width, InspectOptions given)
      : width_(width), state_width_(state_width), given_(std::move(given)) {
    if (width < 1 || state_width < 0 || std::max(width, state_width) > kMaxWidth)
      host::fail("the widths must be at most ", kMaxWidth, ", and the actions' at least 1");
    found_.actions.assign(width, {NAN, NAN});
    found_.state.assign(state_width, {NAN, NAN});
  }

  void add(const EpisodesView& shard, const int64_t* numbers, const int64_t* datasets) {
    host::check_episodes(shard, {});
    const int64_t frames = shard.actions.shape[0];
    if (shard.actions.shape[1] != width_ ||
        (shard.state ? shard.state->shape[1] : 0) != state_width_)
      host::fail<DataError>("some episodes have other widths than the first");
    const auto values = [&](const char* name, const ConstView& view) {
      host::check_dense(name, view, DType::kFloat32, view.shape, {});
      return static_cast<const float*>(view.data);
    };
    const host::TrackRows actions{values("actions", shard.actions), frames, width_};
    const host::TrackRows state{shard.state ? values("state", *shard.state) : nullptr, frames,
                                state_width_};
    const std::span offsets = host::checked_offsets(shard.offsets, frames);
    for (int64_t e = 0; e + 1 < std::ssize(offsets); ++e, ++pieces_) {
      const int64_t length = offsets[e + 1] - offsets[e];
      if (length == 0) continue;
      add_piece(numbers == nullptr ? pieces_ : numbers[e], datasets == nullptr ? 0 : datasets[e],
                {actions[offsets[e]], length, width_}, {state[offsets[e]], length, state_width_});
    }
  }

  Inspection finish(std::optional<double> fps) {
    if (waiting_.empty()) host::fail<DataError>("there are no frames");
    judge(std::ssize(waiting_));
    ChunkWindow& chunk = found_.advice.window;
    if (hold_window_ > 1 && pressed_frames_ >= kLeastPresses) chunk.hold_window = hold_window_;
    const double usual_length = host::quantile({found_.lengths.begin(), found_.lengths.end()}, 0.5);
    const int64_t second = std::llround(std::min(fps.value_or(kUsualHorizon), usual_length));
    chunk.horizon = std::clamp<int64_t>(second, 1, std::min(kMostHorizon, kMaxStatsCells / width_));
    found_.advice.actions.mode = Scaling::kQuantile;
    host::Stretches sample{width_, state_width_};
    for (const Window& window : windows_) {
      sample.actions.insert(sample.actions.end(), window.actions.begin(), window.actions.end());
      sample.state.insert(sample.state.end(), window.state.begin(), window.state.end());
      sample.offsets.push_back(std::ssize(sample.actions) / width_);
    }
    windows_.clear();
    if (chunk.hold_window == 1) host::find_relations(sample, given_, found_);
    return std::move(found_);
  }

 private:
  static constexpr double kUsualHorizon = 16;
  static constexpr int64_t kMostHorizon = 50;
  // Past this, the older half of the episodes that wait is judged.
  static constexpr int64_t kProfileBytes = int64_t{64} << 20;
  static constexpr int64_t kLeastWaiting = 16;
  static constexpr int64_t kWindowFrames = 256;
  static constexpr int64_t kSampleFrames = 1 << 16;
  static constexpr int64_t kSampleValues = 1 << 22;
  // By chance, so many presses are all on even frames once in 65,536 logs.
  static constexpr int64_t kLeastPresses = 16;

  /// A stretch of an episode. The sample has those whose `lot` is lowest, so it is an even one.
  struct Window {
    int64_t place;  ///< Of its episode.
    std::uint64_t lot;
    std::vector<float> actions;
    std::vector<float> state;
  };

  void add_piece(int64_t episode, int64_t dataset, const host::TrackRows& actions,
                 const host::TrackRows& state) {
    if (waiting_.empty() || waiting_.back().episode != episode ||
        waiting_.back().dataset != dataset) {
      const auto bytes = static_cast<int64_t>(sizeof(host::Profile) + sizeof(host::ColumnProfile) *
                                                                          (width_ + state_width_));
      if (std::ssize(waiting_) >= std::max(kProfileBytes / bytes, kLeastWaiting))
        judge(std::ssize(waiting_) / 2);
      host::Profile& profile = waiting_.emplace_back();
      profile.episode = episode;
      profile.dataset = dataset;
    }
    host::add_piece(waiting_.back(), actions, state, scratch_);
    add_windows(std::ssize(found_.episodes) + std::ssize(waiting_) - 1, actions, state);
  }

  void add_windows(int64_t place, const host::TrackRows& actions, const host::TrackRows& state) {
    const int64_t most = std::min(kSampleFrames, kSampleValues / (width_ + state_width_));
    const int64_t length = std::min(kWindowFrames, most / 2);
    const int64_t count = (actions.frames + length - 1) / length;
    const auto is_finite = [](float x) { return std::isfinite(x); };
    for (int64_t i = 0; i < count; ++i) {
      const std::uint64_t lot = lots_();
      if (lot > highest_lot_) continue;
      const int64_t first = i * actions.frames / count;
      const int64_t end = (i + 1) * actions.frames / count;
      Window window{place, lot, {actions[first], actions[end]}, {state[first], state[end]}};
      if (!std::ranges::all_of(window.actions, is_finite) ||
          !std::ranges::all_of(window.state, is_finite)) {
        continue;
      }
      windows_.push_back(std::move(window));
      for (sampled_ += end - first; sampled_ > most;) {
        highest_lot_ -= highest_lot_ / 4;
        drop_windows([&](const Window& own) { return own.lot > highest_lot_; });
      }
    }
  }

  template <class Test>
  void drop_windows(const Test& test) {
    std::erase_if(windows_, test);
    sampled_ = 0;
    for (const Window& window : windows_) sampled_ += std::ssize(window.actions) / width_;
  }

  /// Compares the first `count` of the episodes that wait with all of them.
  void judge(int64_t count) {
    const host::Baseline baseline(waiting_, width_, given_.names);
    std::vector<int64_t> unfit;
    for (const host::Profile& profile : std::span(waiting_).first(count)) {
      std::optional<Inspection::Marked> marked = baseline.judge(profile);
      const bool is_fit = !marked || marked->has_only_gaps;
      if (!is_fit) unfit.push_back(std::ssize(found_.episodes));
      if (marked) found_.marked.push_back(std::move(*marked));
      add_up(profile, is_fit);
    }
    drop_windows([&](const Window& own) { return std::ranges::binary_search(unfit, own.place); });
    waiting_.erase(waiting_.begin(), waiting_.begin() + count);
  }

  void add_up(const host::Profile& profile, bool is_fit) {
    found_.episodes.push_back(profile.episode);
    found_.lengths.push_back(profile.frames);
    found_.idle_frames += profile.idle_frames;
    hold_window_ = std::gcd(hold_window_, profile.hold_window);
    pressed_frames_ += profile.pressed_frames;
    for (int64_t c = 0; c < width_ + state_width_; ++c) {
      const host::ColumnProfile& own = profile.columns[c];
      Inspection::Dimension& all = c < width_ ? found_.actions[c] : found_.state[c - width_];
      if (!own.has_values()) continue;
      all.min = std::fmin(all.min, own.low);
      all.max = std::fmax(all.max, own.high);
      if (is_fit && all.period == 0) all.period = host::turn_of(own);
    }
  }

  int64_t width_;
  int64_t state_width_;
  InspectOptions given_;
  Inspection found_;
  std::vector<host::Profile> waiting_;
  std::vector<float> scratch_;
  int64_t pieces_ = 0;
  int64_t hold_window_ = 0;
  int64_t pressed_frames_ = 0;
  std::vector<Window> windows_;
  int64_t sampled_ = 0;
  std::mt19937_64 lots_;
  std::uint64_t highest_lot_ = ~std::uint64_t{0};
};

Inspector::Inspector(int64_t width, int64_t state_width, InspectOptions options)
    : impl_(std::make_unique<Impl>(width, state_width, std::move(options))) {}
Inspector::Inspector(Inspector&&) noexcept = default;
Inspector& Inspector::operator=(Inspector&&) noexcept = default;
Inspector::~Inspector() = default;

void Inspector::add(const EpisodesView& shard, const int64_t* episode_index,
                    const int64_t* dataset_index) {
  impl_->add(shard, episode_index, dataset_index);
}

Inspection Inspector::finish(std::optional<double> fps) { return impl_->finish(fps); }

std::string to_string(const Inspection::Dimension& dimension) {
  using enum Inspection::Relation::Kind;
  std::string text;
  const auto note = [&](const auto&... parts) {
    text += host::message(text.empty() ? "" : ", ", parts...);
  };
  if (std::isnan(dimension.min)) note("never finite");
  if (dimension.min == dimension.max) note("constant");
  if (const auto& follows = dimension.follows) {
    note(follows->kind == kMotion ? "is like the motion of" : "goes with", " state ",
         follows->column);
    if (follows->kind == kOtherUnits)
      note("which is ", host::digits(follows->factor, 3), " times as large");
    if (follows->lag) note("lag ", *follows->lag);
  }
  if (dimension.period > 0) note("wraps every ", host::digits(dimension.period, 5));
  if (dimension.begins_quaternion) note("begins a quaternion");
  return text;
}

}  // namespace stepform
