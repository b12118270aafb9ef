// Divides a pass's workspace among its brackets.

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "host/stats/brackets.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

/// Finer histograms than fit here cost more to clear and sum than the pass that they might save.
constexpr int64_t kMaxBinBytes = int64_t{128} << 20;
constexpr int kMinBinBits = 4;

/// Gives each shared dimension its part of `room`, and returns what that takes.
int64_t allot_shared(kernels::Plan& plan, const Brackets& brackets, int64_t room) {
  if (std::ranges::none_of(brackets, &Bracket::is_shared)) return 0;
  const auto pooled = std::span(brackets).subspan(plan.starts[plan.groups.cells()]);
  const auto need = [](const Bracket& bracket) { return deviation_of(bracket.quantile) + 0.1; };
  double needs = 0;
  for (const Bracket& bracket : pooled) needs += need(bracket);
  const double unit = static_cast<double>(std::min(room, int64_t{1} << 48)) / needs;
  int64_t taken = 0;
  for (const Bracket& bracket : pooled) {
    const auto own = static_cast<int64_t>(unit * need(bracket) * bracket.shared_part);
    plan.shared_room.push_back(bracket.is_shared() ? std::max<int64_t>(own, 1) : 0);
    taken += own;
  }
  return taken;
}

/// Cuts the brackets' sizes down to `room`, if all can then narrow, and returns whether it has.
/// With less, histograms are sure to finish in the next pass, where a miss may not.
bool fit_by_narrowing(Brackets& brackets, int64_t room) {
  constexpr double kAmple = 6;  // Times the least. More would only cost page faults.
  double least = 0;
  for (const Bracket& bracket : brackets) {
    if (bracket.between > 0 && bracket.least_room == 0) return false;
    least += static_cast<double>(std::min(bracket.least_room, bracket.between));
  }
  if (least == 0 || least > static_cast<double>(room)) return false;
  const double scale = std::min(static_cast<double>(room) / least, kAmple);
  for (Bracket& bracket : brackets) {
    const auto own = static_cast<double>(std::min(bracket.least_room, bracket.between));
    bracket.between = static_cast<int64_t>(own * scale);
  }
  return true;
}

/// The keys that each bracket may hold, in all the sources together.
std::vector<int64_t> sizes_of(const std::vector<Brackets>& sources) {
  std::vector<int64_t> sizes(sources.front().size());
  for (const Brackets& brackets : sources) {
    std::ranges::transform(sizes, brackets, sizes.begin(), [](int64_t size, const Bracket& own) {
      return size + std::min(own.between, INT64_MAX - size);
    });
  }
  return sizes;
}

/// The least size that does not fit `room`, if the smallest get it first.
int64_t least_unfit(std::vector<int64_t> sizes, int64_t room) {
  std::ranges::sort(sizes);
  for (const int64_t size : sizes) {
    if (size > room) return size;
    room -= size;
  }
  return INT64_MAX;
}

void add_interval(kernels::Plan& plan, const Bracket& bracket, bool collects, int bits) {
  kernels::Interval interval{bracket.low,
                             bracket.high,
                             kernels::Interval::kCollects,
                             static_cast<float>(bracket.quantile),
                             0,
                             bracket.between};
  if (!collects) {
    const std::uint32_t span = kernels::distance(bracket.low, bracket.high);
    interval.shift = std::max(static_cast<int>(std::bit_width(span)) - bits, 0);
    interval.size = int64_t{span >> interval.shift} + 1;
  }
  int64_t& used = collects ? plan.key_count : plan.bin_count;
  interval.first = std::exchange(used, used + interval.size);
  plan.intervals.push_back(interval);
}

}  // namespace

std::vector<kernels::Plan> plan_pass(const kernels::Groups& groups, std::vector<Brackets> sources,
                                     const std::vector<int64_t>& starts, int64_t workspace) {
  // A quarter of the workspace is for bins and the rest for keys, which go to the smallest first.
  std::vector plans(sources.size(), kernels::Plan{.groups = groups, .starts = starts});
  const int64_t all_room = workspace / 4 * 3 / int64_t{sizeof(kernels::Key)};
  int64_t room = all_room;
  for (std::size_t source = 0; source < sources.size(); ++source)
    room -= allot_shared(plans[source], sources[source], all_room);
  if (sources.size() == 1) plans.front().narrows = fit_by_narrowing(sources.front(), room);

  const std::vector<int64_t> sizes = sizes_of(sources);
  const int64_t too_many = least_unfit(sizes, room);
  const int64_t histograms = std::ssize(sources) * std::ranges::count_if(sizes, [&](int64_t size) {
                               return size >= too_many;
                             });
  const int64_t bins_each =
      std::min(workspace / 4, kMaxBinBytes) / 8 / std::max<int64_t>(histograms, 1);
  const int bits =
      std::clamp(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(bins_each))) - 1,
                 kMinBinBits, kernels::kMaxBinBits);
  for (std::size_t source = 0; source < sources.size(); ++source) {
    for (std::size_t i = 0; i < sizes.size(); ++i)
      add_interval(plans[source], sources[source][i], sizes[i] < too_many, bits);
  }
  return plans;
}

}  // namespace stepform::host
