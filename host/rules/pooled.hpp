#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/checks.hpp"
#include "host/message.hpp"
#include "host/rules/misfits.hpp"
#include "host/rules/words.hpp"
#include "stepform/chunker.hpp"
#include "stepform/rules.hpp"

namespace stepform::host {

/// The episodes of one of the pooled datasets. Judged with others, one that fits could hide it.
class Pooled {
 public:
  static std::vector<Pooled> each_of(const EpisodesView& episodes, const DataNames& names,
                                     const Context& context) {
    check_episodes(episodes, context);
    const Array copy = copy_to(episodes.offsets, Device::cpu(), context.stream);
    const std::span offsets = checked_offsets(copy.view(), episodes.actions.shape[0]);
    const std::int64_t* const datasets = names.dataset_index;
    std::vector<Pooled> each;
    for (std::int64_t first = 0, end = 1; end < std::ssize(offsets); ++end) {
      const bool goes_on =
          datasets == nullptr || end + 1 == std::ssize(offsets) || datasets[end] == datasets[first];
      if (goes_on && end + 1 < std::ssize(offsets)) continue;
      if (offsets[end] > offsets[first])
        each.push_back({episodes, copy, first, end, names, context});
      first = end;
    }
    return each;
  }

  std::int64_t frames() const { return offsets_.back() - offsets_.front(); }

  /// The same rows, with the state in place of the actions.
  Pooled of_state() const {
    Pooled states = *this;
    states.episodes_.actions = *episodes_.state;
    return states;
  }

  /// What a message begins with.
  std::string place() const {
    std::string place = before(names_->place);
    if (names_->dataset_index == nullptr) return place;
    return message(place, "dataset ", names_->dataset_index[first_], ": ");
  }

  /// "episode 3, frame 20", of a row of all the episodes.
  std::string frame_at(std::int64_t row) const {
    const auto start = std::ranges::upper_bound(offsets_, row) - 1;
    const std::int64_t place = first_ + (start - offsets_.begin());
    const std::int64_t* const numbers = names_->episode_index;
    return message("episode ", numbers == nullptr ? place : numbers[place], ", frame ",
                   row - *start);
  }

  /// `[3, frames]`: the rows before, at and after some evenly spread frames.
  std::vector<std::int64_t> sample(std::int64_t hold_window) const {
    const std::int64_t state_width = episodes_.state ? episodes_.state->shape[1] : 0;
    return sample_rows(offsets_, episodes_.actions.shape[1] + state_width, hold_window);
  }

  /// The actions and the state at these rows, on the host. No others leave a GPU.
  Episodes gathered(std::span<const std::int64_t> rows, const ChunkerOptions& options = {}) const {
    const Chunker chunker(episodes_, options, context_);
    const ChunkShapes shapes = chunker.shapes(std::ssize(rows));
    const Device device = context_.device;
    const Array frames = copy_to({rows.data(), {std::ssize(rows)}}, device, context_.stream);
    const Array actions(DType::kFloat32, shapes.actions, device);
    const Array is_pad(DType::kBool, shapes.is_pad, device);
    std::optional<Array> state;
    std::optional<Array> state_is_pad;
    Chunks out{actions.view(), {}, is_pad.view()};
    if (shapes.state) out.state = state.emplace(DType::kFloat32, *shapes.state, device).view();
    if (shapes.state_is_pad)
      out.state_is_pad = state_is_pad.emplace(DType::kBool, *shapes.state_is_pad, device).view();
    chunker(frames.view(), out, context_);
    Episodes found;
    found.actions = device.is_cuda() ? to_host(actions.view()) : actions;
    if (state) found.state = device.is_cuda() ? to_host(state->view()) : *state;
    return found;
  }

  /// Gives what `scan` makes of all the rows, on the host.
  template <class Scan>
  auto scanned(const Scan& scan) const {
    std::vector<Array> copies;
    const auto own = [&](const ConstView& all) -> ConstView {
      check_dense("the episodes", all, DType::kFloat32, all.shape, context_);
      const ConstView rows(static_cast<const float*>(all.data) + offsets_.front() * all.shape[1],
                           {frames(), all.shape[1]}, all.device);
      if (!all.device.is_cuda()) return rows;
      return copies.emplace_back(to_host(rows)).view();
    };
    std::vector<std::int64_t> offsets(offsets_.begin(), offsets_.end());
    for (std::int64_t& offset : offsets) offset -= offsets_.front();
    EpisodesView rows{own(episodes_.actions), {}, {offsets.data(), {std::ssize(offsets)}}};
    if (episodes_.state) rows.state = own(*episodes_.state);
    return scan(rows);
  }

  std::vector<Misfit> misfits(const Delta& parts, const ChunkWindow& window,
                              const Statistics* exact = nullptr) const {
    const std::int64_t hold = std::max<std::int64_t>(window.hold_window, 1);
    const auto scan = [&](const EpisodesView& rows) {
      return find_extremes(rows, parts, hold, window.horizon > 1 || window.first_step != 0);
    };
    const Extremes extremes = exact == nullptr
                                  ? scanned(scan)
                                  : extremes_in(*exact, parts, window, episodes_.actions.shape[1]);
    const std::vector<std::int64_t> rows = sample(hold);
    const Episodes found = gathered(rows);
    const auto in_three = [&](const std::optional<Array>& values) {
      return ConstView(values ? values->data<const float>() : nullptr,
                       {3, std::ssize(rows) / 3, values ? values->shape()[-1] : 0});
    };
    std::vector<Misfit> misfits =
        find_misfits({in_three(found.actions), in_three(found.state)}, frames(), extremes, parts);
    for (Misfit& misfit : misfits) {
      if (misfit.from >= 0) misfit.from = rows[rows.size() / 3 + misfit.from];
    }
    const std::vector<std::int64_t> suspects = jumping_deltas(extremes, parts);
    if (!misfits.empty() || suspects.empty()) return misfits;
    return scanned([&](const auto& all) { return find_wraps(all, suspects, extremes, parts); });
  }

  /// With its row among all the episodes.
  std::optional<Press> lost_press(std::int64_t hold_window) const {
    if (hold_window <= 1) return {};
    auto press = scanned([&](const auto& rows) { return find_lost_press(rows, hold_window); });
    if (press) press->row += offsets_.front();
    return press;
  }

 private:
  Pooled(const EpisodesView& episodes, const Array& offsets, std::int64_t first, std::int64_t end,
         const DataNames& names, const Context& context)
      : episodes_{episodes.actions, episodes.state, episodes.offsets},
        all_offsets_(offsets),
        offsets_(offsets.data<std::int64_t>() + first, end - first + 1),
        first_(first),
        names_(&names),
        context_(context) {}

  Array to_host(const ConstView& view) const {
    return copy_to(view, Device::cpu(), context_.stream);
  }

  EpisodesView episodes_;  ///< Of all the datasets.
  Array all_offsets_;
  std::span<const std::int64_t> offsets_;
  std::int64_t first_;
  const DataNames* names_;
  Context context_;
};

}  // namespace stepform::host
