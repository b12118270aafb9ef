#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "host/message.hpp"
#include "host/reader/episode_order.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

std::string locate(int64_t row, std::span<const Run> runs, std::span<const Source> sources) {
  const Run& run = *std::ranges::find_if(runs, [&](const Run& candidate) {
    return candidate.first <= row && row < candidate.first + candidate.count;
  });
  return message(sources[run.source].name, ", row ", run.source_row + row - run.first);
}

/// The stored rows of one episode, in order.
void list_rows(std::span<const Run> runs, std::span<const int64_t> frame_index,
               std::span<const Source> sources, std::vector<int64_t>& rows) {
  rows.clear();
  for (const Run& run : runs) {
    rows.resize(rows.size() + run.count);
    std::iota(rows.end() - run.count, rows.end(), run.first);
  }
  if (!std::ranges::all_of(runs, &Run::has_frame_index)) return;

  const auto frame_of = [&](int64_t row) { return frame_index[row]; };
  if (std::ranges::adjacent_find(rows, std::greater_equal(), frame_of) == rows.end()) return;
  std::ranges::stable_sort(rows, {}, frame_of);
  const auto twice = std::ranges::adjacent_find(rows, {}, frame_of);
  if (twice == rows.end()) return;
  fail<DataError>(locate(twice[1], runs, sources), ": column 'frame_index' repeats frame ",
                  frame_of(*twice), " of episode ", runs[0].episode, ", first seen in ",
                  locate(twice[0], runs, sources));
}

/// The first gap among an episode's ordered `rows`.
std::optional<Doubt> find_gap(std::span<const Run> runs, std::span<const int64_t> rows,
                              std::span<const int64_t> frame_index,
                              std::span<const Source> sources) {
  // Unsigned, so that no difference overflows.
  const auto frame_of = [&](int64_t row) { return static_cast<std::uint64_t>(frame_index[row]); };
  if (frame_of(rows.back()) - frame_of(rows.front()) == rows.size() - 1) return std::nullopt;
  const auto gap = std::ranges::adjacent_find(
      rows, [](std::uint64_t frame, std::uint64_t next) { return next != frame + 1; }, frame_of);
  return Doubt{
      Doubt::Cause::kMissingFrames,
      message(locate(gap[1], runs, sources), ": episode ", runs[0].episode, " goes from frame ",
              frame_index[gap[0]], " to frame ", frame_index[gap[1]])};
}

/// Whether an episode's first and last files show that files were not cut between episodes. One
/// that begins its dataset, or that has files to itself, looks just like a number used twice.
bool was_cut_by_size(std::span<const Run> runs, std::span<const Source> sources) {
  const Run& last = runs.back();
  const int64_t begins_in = sources[runs[0].source].number;
  return runs[0].source_row > 0 ||
         (begins_in > 0 && sources[last.source].number > begins_in &&
          sources[last.source].rows > last.source_row + last.count &&
          sources[last.source].number - begins_in == last.source - runs[0].source);
}

/// The first place where an episode with no `frame_index` goes on after a break. Two kinds of break
/// are ordinary: environments that take turns row by row, and a table that was cut into files.
std::optional<Doubt> find_restart(std::span<const Run> runs, std::span<const int64_t> index,
                                  std::span<const Source> sources) {
  int64_t unbroken = runs[0].count;
  for (std::size_t i = 1; i < runs.size(); ++i) {
    const Run& before = runs[i - 1];
    const Run& run = runs[i];
    const bool is_next = run.first == before.first + before.count;
    if (run.source == before.source && run.source_row == before.source_row + before.count) {
      unbroken += run.count;
      continue;
    }
    const bool takes_turns =
        unbroken == 1 && (run.source == before.source || before.source_row > 0);
    const bool counts_on = !index.empty() && index[run.first] > index[run.first - 1];
    const bool was_cut =
        is_next && run.source_row == 0 && (counts_on || was_cut_by_size(runs, sources));
    if (!takes_turns && !was_cut) {
      return Doubt{
          Doubt::Cause::kRestartedNumbering,
          message(locate(run.first, runs, sources), ": episode ", run.episode,
                  " comes again, after ", locate(before.first + before.count - 1, runs, sources))};
    }
    unbroken = run.count;
  }
  return std::nullopt;
}

}  // namespace

EpisodeOrder order_episodes(std::vector<Run> runs, std::span<const int64_t> frame_index,
                            std::span<const int64_t> index, std::span<const Source> sources) {
  const auto key = [](const Run& run) { return std::pair(run.dataset, run.episode); };
  std::ranges::stable_sort(runs, {}, key);

  EpisodeOrder order;
  std::vector<int64_t> rows;
  for (auto first = runs.begin(); first != runs.end();) {
    const auto last =
        std::find_if(first, runs.end(), [&](const Run& run) { return key(run) != key(*first); });
    const std::span<const Run> episode(first, last);
    list_rows(episode, frame_index, sources, rows);
    std::optional<Doubt> doubt = std::ranges::all_of(episode, &Run::has_frame_index)
                                     ? find_gap(episode, rows, frame_index, sources)
                                     : find_restart(episode, index, sources);
    if (doubt) order.doubts.push_back(*std::move(doubt));
    const int64_t begin = order.offsets.back();
    const int64_t end = begin + std::ssize(rows);
    const bool in_place =
        rows.front() == begin && rows.back() == end - 1 && std::ranges::is_sorted(rows);
    if (!in_place && order.rows.empty()) {
      order.rows.resize(std::transform_reduce(runs.begin(), runs.end(), int64_t{0}, std::plus(),
                                              std::mem_fn(&Run::count)));
      std::iota(order.rows.begin(), order.rows.end(), 0);
    }
    if (!in_place) std::ranges::copy(rows, order.rows.begin() + begin);
    order.offsets.push_back(end);
    order.episode_index.push_back(first->episode);
    first = last;
  }
  return order;
}

}  // namespace stepform::host
