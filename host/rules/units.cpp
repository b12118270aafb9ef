#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

#include "host/rules/pooled.hpp"
#include "host/rules/remedies.hpp"
#include "host/rules/series.hpp"
#include "host/rules/units.hpp"
#include "host/rules/words.hpp"

namespace stepform::host {
namespace {

using std::int64_t;

// How many times the usual magnitude on one side is the largest on the other, in most dimensions.
// In nine real datasets, episodes reach 1.0 against each other and the whole, and with degrees for
// radians they start at 14.
constexpr double kOtherMagnitude = 8;
// One or two dimensions may well leave their range, as a mouse's do.
constexpr std::size_t kLeastUnitDimensions = 3;
constexpr int64_t kLeastUnitFrames = 24;
constexpr int64_t kMostUnitFrames = 256;

std::vector<Magnitude> magnitudes_of_rows(const Array& values) {
  const int64_t width = values.shape()[-1];
  std::vector<Magnitude> each;
  for (int64_t d = 0; d < width; ++d) {
    Series column;
    for (int64_t at = d; at < values.view().size(); at += width) {
      const float value = values.data<float>()[at];
      if (std::isfinite(value)) column.push_back(std::abs(value));
    }
    const double square = mean_over(column, [&](std::size_t i) { return column[i] * column[i]; });
    each.push_back({std::min(std::sqrt(square), quantile(column, 0.99)), largest(column)});
  }
  return each;
}

Magnitudes sampled_magnitudes(const Pooled& data) {
  const std::vector<int64_t> sample = data.sample(1);
  const int64_t count = std::ssize(sample) / 3;
  if (count < kLeastUnitFrames) return {};
  std::vector<int64_t> rows(std::min(count, kMostUnitFrames));
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    rows[i] = sample[count + i * count / std::ssize(rows)];
  const Episodes found = data.gathered(rows);
  Magnitudes each{magnitudes_of_rows(found.actions), {}};
  if (found.state) each[1] = magnitudes_of_rows(*found.state);
  return each;
}

/// The factor by which most dimensions of `own` at least exceed `other`. 0 if too few are known.
double excess(std::span<const Magnitude> own, std::span<const Magnitude> other) {
  Series factors;
  for (std::size_t d = 0; d < std::min(own.size(), other.size()); ++d) {
    if (own[d][0] > 0 && other[d][0] > 0) factors.push_back(own[d][0] / other[d][1]);
  }
  if (factors.size() < kLeastUnitDimensions) return 0;
  std::ranges::sort(factors, std::greater());
  return factors[std::max(factors.size() / 2, kLeastUnitDimensions - 1)];
}

}  // namespace

std::vector<Magnitude> magnitudes_in(const NormStats& stats, const RecipeOptions& options,
                                     Role role) {
  if (options.parts(role).changes_rows() || !stats.contains("mean")) return {};
  const Dims& shape = stats.at("mean").shape();
  const auto field = [&](const char* name, int64_t d) {
    const bool is_there = stats.contains(name) && stats.at(name).shape() == shape;
    return is_there ? std::abs(stats.at(name).data<double>()[d]) : NAN;
  };
  std::vector<Magnitude> each;
  for (int64_t d = 0; shape.rank() == 1 && d < shape[0]; ++d) {
    const double bulk = std::fmax(field("q01", d), field("q99", d));
    const double square = std::hypot(field("mean", d), field("std", d));
    // openpi's files have no extremes.
    const double most = std::fmax(std::fmax(field("min", d), field("max", d)), bulk);
    each.push_back({most > 0 ? std::fmin(square, bulk) : NAN, most});
  }
  return each;
}

Magnitudes magnitudes_of(const EpisodesView& episodes, const DataNames& names,
                         const Context& context) {
  const std::vector<Pooled> each = Pooled::each_of(episodes, names, context);
  return each.empty() ? Magnitudes{} : sampled_magnitudes(each[0]);
}

void check_units(const EpisodesView& episodes, const RecipeOptions& options, const DataNames& names,
                 const Magnitudes& like, const std::string& like_name, const Context& context) {
  for (const Pooled& data : Pooled::each_of(episodes, names, context)) {
    const Magnitudes own = sampled_magnitudes(data);
    for (const std::size_t role : {1U, 0U}) {
      const double larger = excess(own.at(role), like.at(role));
      // An idle robot's motions are small, so a state that can be judged decides.
      const bool may_be_idle = role == 0 && excess(like[1], own[1]) > 0;
      const double smaller = may_be_idle ? 0 : excess(like.at(role), own.at(role));
      if (std::max(larger, smaller) < kOtherMagnitude) continue;
      refuse_named(
          names, "large_state",
          message(data.place(), "most dimensions of the ", role == 0 ? "actions" : "state",
                  " are at least ", digits(std::floor(std::max(larger, smaller)), 6), " times ",
                  larger > smaller ? "larger" : "smaller", " than in ", like_name,
                  ", as if in other units, such as degrees and radians: convert them, or fit each "
                  "dataset by itself"),
          options.accept);
    }
  }
}

}  // namespace stepform::host
