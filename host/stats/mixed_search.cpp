#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <random>
#include <utility>

#include "host/stats/mixed_search.hpp"
#include "kernels/cpu/keys.hpp"

namespace stepform::host {

namespace {

using kernels::Key;
using std::int64_t;

/// If `count` keys lie evenly from `low` to `high`: one just past that `part` of them, towards the
/// middle. The goal is then on its smaller side.
Key even_pivot(double part, int64_t count, int64_t low, int64_t high) {
  const double tail = std::clamp(std::min(part, 1 - part), 0.0, 0.5);
  const double each = 1 / static_cast<double>(count);
  const double reach = std::min(tail + 1.5 * std::sqrt(tail * each) + each, 0.5);
  const auto offset = static_cast<int64_t>(reach * static_cast<double>(high - low));
  return static_cast<Key>(part < 0.5 ? low + offset : high - offset);
}

/// The median of three of the keys, at random, so that no order of them is a bad one.
Key random_pivot(std::span<const Key> keys, std::minstd_rand& random) {
  const auto draw = [&] { return keys[random() * (keys.size() - 1) / std::minstd_rand::max()]; };
  const Key a = draw();
  const Key b = draw();
  return std::clamp(draw(), std::min(a, b), std::max(a, b));
}

}  // namespace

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

/// Quickselect, with one pivot for all the sources. Each round has a cost for each source, so the
/// pivots are aimed: a narrow bracket's keys lie about evenly. Where that fails, the next is
/// random.
std::optional<Key> find_mixed_key(const Goal& goal, std::vector<int64_t> below,
                                  std::vector<std::span<const Key>> keys, Key low, Key high) {
  struct Room {
    Key* lower;
    Key* upper;
    kernels::cpu::Sides sides;
  };
  const auto size_of = [](std::span<const Key> own) { return std::ssize(own); };
  const auto left = [&] {
    return std::transform_reduce(keys.begin(), keys.end(), int64_t{0}, std::plus(), size_of);
  };
  const auto memory = std::make_unique_for_overwrite<Key[]>(2 * left());
  std::vector<Room> rooms(keys.size());
  for (std::size_t source = 0, used = 0; source < keys.size(); used += 2 * keys[source++].size())
    rooms[source] = {memory.get() + used, memory.get() + used + keys[source].size(), {}};

  const auto before = [&](int64_t source) { return below[source]; };
  const auto through = [&](int64_t source) { return below[source] + std::ssize(keys[source]); };
  const auto under = [&](int64_t source) { return below[source] + rooms[source].sides.lower; };
  const auto up_to = [&](int64_t source) { return through(source) - rooms[source].sides.upper; };
  std::minstd_rand random(left() + 1);
  for (int64_t count = left(), last = 2 * count; count > 0; last = std::exchange(count, left())) {
    const double first = goal.weight_of(before);
    const double span = goal.weight_of(through) - first;
    const Key pivot = 4 * count <= 3 * last && count > 2 && span > 0
                          ? even_pivot((goal.least - first) / span, count, low, high)
                          : random_pivot(std::ranges::max(keys, {}, size_of), random);
    for (std::size_t source = 0; source < keys.size(); ++source) {
      Room& room = rooms[source];
      room.sides = keys[source].empty()
                       ? kernels::cpu::Sides{}
                       : kernels::cpu::partition(keys[source], pivot, room.lower, room.upper);
    }
    const bool is_lower = goal.is_met_by(under);
    if (!is_lower && goal.is_met_by(up_to)) return pivot;
    (is_lower ? high : low) = pivot;
    for (int64_t source = 0; source < std::ssize(keys); ++source) {
      Room& room = rooms[source];
      if (!is_lower) {
        below[source] = up_to(source);
        std::swap(room.lower, room.upper);
      }
      keys[source] = {room.lower, room.lower + (is_lower ? room.sides.lower : room.sides.upper)};
    }
  }
  return std::nullopt;
}

}  // namespace stepform::host
