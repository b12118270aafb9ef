#include <algorithm>
#include <memory>
#include <numeric>
#include <random>
#include <utility>

#include "host/stats/mixed_search.hpp"
#include "kernels/cpu/keys.hpp"

namespace stepform::host {

using kernels::Key;
using std::int64_t;

std::vector<kernels::BinAnswer> find_mixed_bin(const Goal& goal, std::vector<int64_t> below,
                                               std::span<const int64_t* const> bins, int64_t size) {
  std::vector<kernels::BinAnswer> answers(bins.size());
  std::vector<int64_t> lower_half(bins.size());
  int64_t first = 0;
  for (int64_t end = size; end - first > 1;) {
    const int64_t middle = std::midpoint(first, end);
    std::ranges::transform(bins, lower_half.begin(), [&](const int64_t* own) {
      return std::reduce(own + first, own + middle);
    });
    if (goal.is_met_by([&](auto source) { return below[source] + lower_half[source]; })) {
      end = middle;
    } else {
      std::ranges::transform(below, lower_half, below.begin(), std::plus());
      first = middle;
    }
  }
  std::ranges::transform(bins, answers.begin(), [&](const int64_t* own) {
    const int64_t before = std::reduce(own, own + first);
    return kernels::BinAnswer{first, before, own[first],
                              std::reduce(own + first, own + size, before)};
  });
  return answers;
}

/// Quickselect, with one pivot for all the sources.
std::optional<Key> find_mixed_key(const Goal& goal, std::vector<int64_t> below,
                                  std::vector<std::span<const Key>> keys) {
  struct Room {
    Key* lower;
    Key* upper;
    kernels::cpu::Sides sides;
  };
  std::size_t count = 0;
  for (const std::span<const Key> own : keys) count += own.size();
  const auto memory = std::make_unique_for_overwrite<Key[]>(2 * count);
  std::vector<Room> rooms;
  for (Key* next = memory.get(); const std::span<const Key> own : keys) {
    rooms.push_back({next, next + own.size(), {}});
    next += 2 * own.size();
  }

  std::minstd_rand random(count + 1);  // So that no order of the keys is a bad one.
  for (;;) {
    const auto most = *std::ranges::max_element(keys, {}, &std::span<const Key>::size);
    if (most.empty()) return std::nullopt;
    const auto draw = [&] { return most[random() * (most.size() - 1) / std::minstd_rand::max()]; };
    const Key a = draw();
    const Key b = draw();
    const Key pivot = std::clamp(draw(), std::min(a, b), std::max(a, b));
    for (std::size_t source = 0; source < keys.size(); ++source) {
      Room& room = rooms[source];
      room.sides = kernels::cpu::partition(keys[source], pivot, room.lower, room.upper);
    }
    const auto under = [&](auto source) { return below[source] + rooms[source].sides.lower; };
    const auto up_to = [&](auto source) {
      return below[source] + std::ssize(keys[source]) - rooms[source].sides.upper;
    };
    const bool is_lower = goal.is_met_by(under);
    if (!is_lower && goal.is_met_by(up_to)) return pivot;
    for (std::size_t source = 0; source < keys.size(); ++source) {
      Room& room = rooms[source];
      if (!is_lower) {
        below[source] = up_to(source);
        std::swap(room.lower, room.upper);
      }
      keys[source] = {room.lower, room.lower + (is_lower ? room.sides.lower : room.sides.upper)};
    }
  }
}

}  // namespace stepform::host
