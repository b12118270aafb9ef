#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <random>
#include <set>
#include <span>

#include "host/message.hpp"
#include "host/rules/probe.hpp"
#include "host/rules/series.hpp"
#include "host/spelling.hpp"

namespace stepform::host {
namespace {

using std::int64_t;
/// The arrays of all the episodes.
using Run = std::vector<GivenArray>;

// Outputs may have one of these after their widths, which no sum is: the function is random, or it
// fails and has only its settings to show.
constexpr double kRandomFunction = -1;
constexpr double kOnlySettings = -2;
// A random function is run so often.
constexpr std::size_t kDraws = 8;
// In place of the name of `starts`. Any function may have made it.
constexpr const char* kMaskName = "a mask";

constexpr int64_t kMadeUpFrames = 1024;
constexpr int64_t kMostMadeUpValues = 1 << 18;
// Another machine's rounding moves a sum by far less, and an offset of 0.001 in a column by more.
constexpr double kSameSum = 1e-3;

/// From -1 to 1, as NumPy's legacy generator has them for a seed.
class Noise {
 public:
  explicit Noise(unsigned seed) : bits_(seed) {}
  double operator()() {
    const auto high = static_cast<double>(bits_() >> 5);
    const auto low = static_cast<double>(bits_() >> 6);
    return std::ldexp(std::ldexp(high, 26) + low, -52) - 1;
  }

 private:
  std::mt19937 bits_;
};

double to_five_places(double x) { return std::nearbyint(x * 1e5) / 1e5; }

/// Unlike a summary, this changes little where frames are dropped at random.
double usual_size(std::span<const double> values) {
  double sum = 0;
  for (const double x : values) sum += std::isfinite(x) ? std::asinh(std::abs(x)) : 0;
  return sum / static_cast<double>(std::max<std::size_t>(values.size(), 1));
}

/// A record's sums, with their margins.
std::vector<std::array<double, 2>> sums_in(std::span<const double> record) {
  std::vector<std::array<double, 2>> sums;
  const bool is_random = record[2] == kRandomFunction;
  const std::size_t step = is_random ? 2 : 1;
  for (std::size_t i = 1 + step; i + step <= record.size(); i += step)
    sums.push_back({record[i], is_random ? record[i + 1] : 0});
  return sums;
}

/// float32 `[6, frames, columns]`: episodes that rest, creep and leap, in several units, and one of
/// buttons. Stored recipes rely on these values.
Array made_up_episodes(int64_t columns) {
  if (columns < 1 || columns > kMostMadeUpValues)
    fail("episodes cannot have ", columns, " columns");
  const int64_t frames = std::min(kMadeUpFrames, kMostMadeUpValues / columns);
  std::array noise{Noise(0), Noise(1), Noise(2), Noise(3)};
  Series phases(columns);
  for (double& phase : phases) phase = 3 * noise[3]();
  Series walk(columns);
  const Array episodes(DType::kFloat32, {6, frames, columns});
  for (int64_t frame = 0; frame < frames; ++frame) {
    const double pace = std::pow(10, 2.5 * noise[0]() - 2);
    const double speed = noise[1]() > -0.8 ? pace : 0;
    for (int64_t c = 0; c < columns; ++c) {
      walk[c] += speed * noise[2]();
      const double x = std::sin(phases[c] + walk[c]);
      int64_t at = frame * columns + c;
      for (const double value : {x * 0.05, x, x * 4, x * 30, x * 400, std::nearbyint(x)}) {
        episodes.data<float>()[at] = static_cast<float>(value);
        at += frames * columns;
      }
    }
  }
  return episodes;
}

/// A sum in which every value counts, whatever its size and its place.
double summary_of(std::span<const double> values) {
  Noise weight(4);
  double sum = 0;
  for (const double x : values)
    sum += weight() * std::asinh(std::isnan(x) ? 0.5 : std::isinf(x) ? std::copysign(1e30, x) : x);
  return to_five_places(sum + static_cast<double>(values.size()));
}

/// Of a random function, from runs that have equally many arrays: the mean of each one's sum and of
/// its size, each with its margin.
std::vector<double> means_of(const std::vector<Run>& runs) {
  std::vector<double> means{kRandomFunction};
  for (const auto measure : {summary_of, usual_size}) {
    for (std::size_t array = 0; array < runs.at(0).size(); ++array) {
      Series draws;
      for (const auto& run : runs) draws.push_back(measure(run.at(array).values));
      const double centre = mean(draws);
      const double variance =
          mean_over(draws, [&](std::size_t i) { return std::pow(draws[i] - centre, 2); });
      // With eight runs, two margins are 11 standard errors of a difference: a chance of 1e-7.
      means.insert(means.end(), {to_five_places(centre), to_five_places(3 * std::sqrt(variance))});
    }
  }
  return means;
}

Series summaries_of(const Run& run) {
  Series sums;
  for (const GivenArray& array : run) sums.push_back(summary_of(array.values));
  return sums;
}

std::set<std::vector<float>> rows_in(const GivenArray& array) {
  std::set<std::vector<float>> rows;
  const int64_t width = std::ssize(array.values) / std::max<int64_t>(array.rows, 1);
  for (auto row = array.values.begin(); row != array.values.end(); row += width) {
    std::vector<float> own(row, row + width);
    std::ranges::replace_if(
        own, [](float x) { return std::isnan(x); }, HUGE_VALF);  // It has no order.
    rows.insert(std::move(own));
  }
  return rows;
}

/// Runs a function on the made-up episodes, each time on new copies.
class Prober {
 public:
  Prober(const EpisodeFunction& function, int64_t width, int64_t state_width)
      : function_(function),
        widths_{width, state_width},
        values_(made_up_episodes(std::max(width, state_width))) {}

  /// Also notes what it shows of values and of the rate.
  Run first_run(Probed& found) const {
    Run all;
    bool keeps_rows = false;
    bool makes_rows = false;
    std::set<int64_t> lengths;
    for (int64_t episode = 0; episode < values_.shape()[0]; ++episode) {
      const Run given = given_for(episode);
      if (!given.empty()) lengths.insert(given[0].rows);
      for (std::size_t role = 0; role < std::min<std::size_t>(given.size(), 2); ++role) {
        if (given[role].values.empty()) continue;
        const Array own = track(episode, role);
        const GivenArray stored{frames(),
                                {own.data<float>(), own.data<float>() + own.view().size()}};
        keeps_rows = true;
        makes_rows = makes_rows || !std::ranges::includes(rows_in(stored), rows_in(given[role]));
      }
      all.insert(all.end(), given.begin(), given.end());
    }
    const auto is_near = [&](int64_t length) {
      return 10 * std::abs(length - frames()) < frames();
    };
    found.changes_values = makes_rows || !keeps_rows;
    found.changes_rate = lengths.size() <= 1 && std::ranges::none_of(lengths, is_near);
    return all;
  }

  Run run() const {
    Run all;
    for (int64_t episode = 0; episode < values_.shape()[0]; ++episode)
      std::ranges::move(given_for(episode), std::back_inserter(all));
    return all;
  }

 private:
  int64_t frames() const { return values_.shape()[1]; }

  /// The state is the actions of a frame earlier.
  Array track(int64_t episode, std::size_t role) const {
    const int64_t width = widths_.at(role);
    Array rows(DType::kFloat32, {frames(), width});
    for (int64_t frame = 0; frame < frames(); ++frame) {
      const int64_t source =
          episode * frames() + (role == 0 ? frame : (frame + frames() - 1) % frames());
      std::copy_n(values_.data<float>() + source * values_.shape()[2], width,
                  rows.data<float>() + frame * width);
    }
    return rows;
  }

  Run given_for(int64_t episode) const {
    return function_(track(episode, 0),
                     widths_[1] > 0 ? std::optional(track(episode, 1)) : std::nullopt);
  }

  const EpisodeFunction& function_;
  std::array<int64_t, 2> widths_;
  Array values_;
};

/// Nothing if the outputs do not tell: one is empty, they are of other widths, or they hold only
/// equal settings.
std::optional<bool> give_the_same(std::span<const double> first, std::span<const double> second) {
  if (first.size() < 3 || second.size() < 3 || first[0] != second[0] || first[1] != second[1])
    return {};
  if (first[2] == kOnlySettings || second[2] == kOnlySettings)
    return std::ranges::equal(first, second) ? std::nullopt : std::optional(false);
  const auto own = sums_in(first);
  const auto theirs = sums_in(second);
  // A random function has a size beside each array's sum.
  const auto arrays = [](auto record, const auto& sums) {
    return sums.size() / (record[2] == kRandomFunction ? 2 : 1);
  };
  bool is_same = arrays(first, own) == arrays(second, theirs);
  for (std::size_t i = 0; i < std::min(own.size(), theirs.size()); ++i)
    is_same &= std::abs(own[i][0] - theirs[i][0]) <= kSameSum + own[i][1] + theirs[i][1];
  return is_same;
}

using FunctionName = std::optional<std::string>;

bool are_named_alike(const FunctionName& first, const FunctionName& second) {
  if (first == kMaskName || second == kMaskName) return first && second;
  if (first == "" || second == "") return true;  // It is not known.
  if (!first || !second) return first == second;
  // A script's module is __main__ where it runs, and has its file's name where it is imported.
  return first->substr(first->rfind(':') + 1) == second->substr(second->rfind(':') + 1);
}

template <class T>
std::optional<T> under_key(const std::map<std::string, T>& values, const char* key) {
  return values.contains(key) ? std::optional(values.at(key)) : std::nullopt;
}

}  // namespace

Probed probe(const EpisodeFunction& function, int64_t width, int64_t state_width,
             const std::vector<double>& settings) {
  const Prober prober(function, width, state_width);
  Probed found;
  std::vector<Run> runs{prober.first_run(found), prober.run()};
  Series sums = summaries_of(runs[0]);
  if (sums != summaries_of(runs[1])) {
    while (runs.size() < kDraws) runs.push_back(prober.run());
    const auto has_as_many = [&](const Run& run) { return run.size() == runs[0].size(); };
    if (!std::ranges::all_of(runs, has_as_many)) return found;
    sums = means_of(runs);
  } else if (sums.empty()) {
    sums = settings;
    sums.insert(sums.begin(), kOnlySettings);
  }
  found.outputs = {static_cast<double>(width), static_cast<double>(state_width)};
  found.outputs.insert(found.outputs.end(), sums.begin(), sums.end());
  return found;
}

std::vector<double> common_outputs(const std::vector<std::vector<double>>& each) {
  const auto is_same = [&](const Series& own) {
    return own == each[0] || give_the_same(each[0], own).value_or(false);
  };
  return !each.empty() && std::ranges::all_of(each, is_same) ? each[0] : Series();
}

std::vector<std::string> other_functions(
    const Record& record, const std::map<std::string, std::string>& names,
    const std::map<std::string, std::vector<double>>& outputs) {
  std::vector<std::string> differences;
  if (record.frames == 0 && record.functions.empty()) return differences;  // Another tool's.
  for (const char* function : {"prepare", "starts"}) {
    const FunctionName then = under_key(record.functions, function);
    const FunctionName now = under_key(names, function);
    const std::optional<bool> is_same =
        give_the_same(under_key(record.function_outputs, function).value_or(Series()),
                      under_key(outputs, function).value_or(Series()));
    if (is_same.value_or(are_named_alike(then, now))) continue;
    const auto spelled = [&](const FunctionName& name) {
      return setting(function, name ? Value{*name} : Value{});
    };
    const bool is_namesake =
        then && now && !then->empty() && !now->empty() && are_named_alike(then, now);
    differences.push_back(
        message("made with ", spelled(then), ", but used with ",
                is_namesake ? "one of that name that gives other values" : spelled(now)));
  }
  return differences;
}

}  // namespace stepform::host
