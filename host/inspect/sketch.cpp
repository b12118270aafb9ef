#include <algorithm>
#include <cmath>

#include "host/checks.hpp"
#include "host/inspect/sketch.hpp"
#include "host/message.hpp"
#include "host/recipe/fields.hpp"
#include "host/rules/misfits.hpp"
#include "host/rules/words.hpp"
#include "host/spelling.hpp"
#include "kernels/matrix.hpp"

namespace stepform::host {
namespace {

constexpr std::size_t kMostDrawnMarked = 9;
constexpr std::size_t kMostDrawnOthers = 60;
constexpr std::size_t kMostPanels = 66;
constexpr std::int64_t kMostStretchesDrawn = 500;

}  // namespace

Sketch::Sketch(const Inspection& found, const Layout& layout)
    : widths_{std::ssize(found.actions), std::ssize(found.state)} {
  std::set<std::int64_t> others(found.episodes.begin(), found.episodes.end());
  std::set<std::int64_t> blamed;
  for (const Inspection::Marked& own : found.marked) {
    others.erase(own.episode);
    if (marked_.size() == kMostDrawnMarked) continue;
    marked_.emplace_back(own.dataset, own.episode);
    wanted_.insert(own.episode);
    blamed.insert(own.dimensions.begin(), own.dimensions.end());
    const std::set kinds(own.kinds.begin(), own.kinds.end());
    legend.push_back(message("episode ", own.episode, ": ", joined(kinds)));
  }
  std::size_t place = 0;
  for (const std::int64_t episode : others) {
    if (place++ % (others.size() / kMostDrawnOthers + 1) == 0) wanted_.insert(episode);
  }
  title =
      message(wanted_.size(), " of ", grouped(std::ssize(found.episodes)), " episodes, by frame");
  choose_panels(
      found, {layout.labels(Role::kActions, widths_[0]), layout.labels(Role::kState, widths_[1])},
      blamed);
}

void Sketch::choose_panels(const Inspection& found, const DataNames& names,
                           const std::set<std::int64_t>& blamed) {
  columns_.assign(blamed.begin(), blamed.end());
  for (std::int64_t c = 0; c < widths_[0] + widths_[1]; ++c) {
    const auto& own = c < widths_[0] ? found.actions[c] : found.state[c - widths_[0]];
    if (own.min < own.max && !blamed.contains(c)) columns_.push_back(c);
  }
  columns_.resize(std::clamp<std::size_t>(columns_.size(), 1, kMostPanels));
  std::ranges::sort(columns_);
  for (const std::int64_t c : columns_) {
    panels.push_back(escaped(c < widths_[0] ? "actions " + label(names.actions, c)
                                            : "state " + label(names.state, c - widths_[0])));
  }
}

void Sketch::add(const EpisodesView& shard, const std::int64_t* episode_index,
                 const std::int64_t* dataset_index) {
  check_episodes(shard, {});
  if (widths_ != std::array{shard.actions.shape[1], shard.state ? shard.state->shape[1] : 0})
    fail<DataError>("some episodes have other widths than the first");
  const std::span offsets = checked_offsets(shard.offsets, shard.actions.shape[0]);
  for (std::size_t e = 0; e + 1 < offsets.size(); ++e) {
    const Key key{dataset_index == nullptr ? 0 : dataset_index[e], episode_index[e]};
    if (!wanted_.contains(key.second) || offsets[e] == offsets[e + 1]) continue;
    if (std::exchange(last_, key) != key) next_frame_ = 0;
    const auto mark = std::ranges::find(marked_, key);
    traces.push_back({mark == marked_.end() ? -1 : mark - marked_.begin(),
                      points_of(shard, offsets[e], offsets[e + 1])});
    next_frame_ += offsets[e + 1] - offsets[e];
  }
}

/// Two points for each stretch of the rows: its least values, and its largest.
Array Sketch::points_of(const EpisodesView& shard, std::int64_t first, std::int64_t end) const {
  const std::int64_t step = (end - first - 1) / kMostStretchesDrawn + 1;
  const std::int64_t width = 1 + std::ssize(columns_);
  Array points(DType::kFloat64, {2 * ((end - first - 1) / step + 1), width});
  auto* low = points.data<double>();
  for (std::int64_t begin = first; begin < end; begin += step, low += 2 * width) {
    double* high = low + width;
    std::fill_n(low, 2 * width, NAN);
    low[0] = high[0] = static_cast<double>(next_frame_ + begin - first);
    for (std::int64_t i = 1; i < width; ++i) {
      const bool is_action = columns_[i - 1] < widths_[0];
      const auto rows = kernels::Matrix::of(is_action ? shard.actions : *shard.state);
      for (std::int64_t row = begin; row < std::min(begin + step, end); ++row) {
        const auto value = rows.at<double>(row, columns_[i - 1] - (is_action ? 0 : widths_[0]));
        low[i] = std::fmin(low[i], value);
        high[i] = std::fmax(high[i], value);
      }
    }
  }
  return points;
}

}  // namespace stepform::host
