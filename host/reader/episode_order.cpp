#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "host/message.hpp"
#include "host/reader/episode_order.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

std::string locate(int64_t row, std::span<const Run> runs, std::span<const std::string> sources) {
  const Run& run = *std::ranges::find_if(runs, [&](const Run& candidate) {
    return candidate.first <= row && row < candidate.first + candidate.count;
  });
  return message(sources[run.source], ", row ", run.source_row + row - run.first);
}

/// The stored rows of one episode, in order.
void list_rows(std::span<const Run> runs, std::span<const int64_t> frame_index,
               std::span<const std::string> sources, std::vector<int64_t>& rows) {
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

}  // namespace

EpisodeOrder order_episodes(std::vector<Run> runs, std::span<const int64_t> frame_index,
                            std::span<const std::string> source_names) {
  const auto key = [](const Run& run) { return std::pair(run.dataset, run.episode); };
  std::ranges::stable_sort(runs, {}, key);

  EpisodeOrder order;
  std::vector<int64_t> rows;
  for (auto first = runs.begin(); first != runs.end();) {
    const auto last =
        std::find_if(first, runs.end(), [&](const Run& run) { return key(run) != key(*first); });
    list_rows({first, last}, frame_index, source_names, rows);
    const int64_t begin = order.offsets.back();
    const int64_t end = begin + std::ssize(rows);
    const bool in_place =
        rows.front() == begin && rows.back() == end - 1 && std::ranges::is_sorted(rows);
    if (!in_place && order.rows.empty()) {
      order.rows.resize(frame_index.size());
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
