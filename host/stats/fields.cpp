// The statistics that a finished selection gives.

#include <cmath>

#include "host/stats/selection.hpp"

namespace stepform::host {

using kernels::Moments;
using std::int64_t;

/// The count and the range of all the sources, with their distribution's mean and spread.
Moments Selection::all_moments(int64_t group) const {
  const std::span<const Moments> own = moments(group);
  if (!is_mixture()) return own.front();
  Moments all = kernels::kNoMoments;
  double shift = 0;  // From the first source's mean, so that a constant column has no spread.
  for (int64_t source = 0; source < sources(); ++source) {
    all = all.merged(own[source]);
    shift += shares_[source] * (own[source].mean - own.front().mean);
  }
  double variance = 0;
  for (int64_t source = 0; source < sources(); ++source) {
    const double gap = own[source].mean - own.front().mean - shift;
    variance += shares_[source] *
                (own[source].squares / static_cast<double>(own[source].count) + gap * gap);
  }
  all.mean = own.front().mean + shift;
  all.squares = variance * static_cast<double>(all.count);
  return all;
}

/// In plain data, NumPy's interpolation, operation for operation, so that the bits are the same.
double Selection::value_of(int64_t group, int64_t quantile) const {
  const Target* first = &targets_[group * targets_per_group() + quantile * targets_per_quantile()];
  const double lower = kernels::value_of(first[0].low);
  if (is_mixture()) return lower;
  const double upper = kernels::value_of(first[1].low);
  const double position = kernels::position_of(quantiles_[quantile], moments_[group].count);
  const double weight = position - std::floor(position);
  return weight < 0.5 ? lower + (upper - lower) * weight : upper - (upper - lower) * (1 - weight);
}

NormStats Selection::result(bool per_timestamp) const {
  NormStats stats;
  const auto fill = [](const Dims& shape, int64_t first, int64_t stride,
                       const auto& value_of_group) {
    Array field(DType::kFloat64, shape);
    for (int64_t i = 0, size = field.view().size(); i < size; ++i) {
      field.data<double>()[i] = value_of_group(first + i * stride);
    }
    return field;
  };
  const auto add = [&](const std::string& name, const auto& value_of_group) {
    const bool is_count = name == "count";  // It is the same in every dimension.
    const auto [horizon, width] = groups_;
    stats[name] = fill({is_count ? 1 : width}, groups_.pooled(0), 1, value_of_group);
    if (!per_timestamp) return;
    stats[kPerTimestampPrefix + name] = fill(is_count ? Dims{horizon} : Dims{horizon, width}, 0,
                                             is_count ? width : 1, value_of_group);
  };
  std::vector<Moments> all(groups_.count());
  for (int64_t group = 0; group < groups_.count(); ++group) all[group] = all_moments(group);
  const auto count_of = [&](int64_t group) { return static_cast<double>(all[group].count); };
  add("count", count_of);
  add("mean", [&](int64_t group) { return all[group].mean + 0.0; });
  add("std", [&](int64_t group) { return std::sqrt(all[group].squares / count_of(group)); });
  add("min", [&](int64_t group) { return kernels::value_of(all[group].min); });
  add("max", [&](int64_t group) { return kernels::value_of(all[group].max); });
  for (int64_t index = 0; index < std::ssize(quantiles_); ++index) {
    add(quantile_field(quantiles_[index]), [&](int64_t group) { return value_of(group, index); });
  }
  return stats;
}

}  // namespace stepform::host
