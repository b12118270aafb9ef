#pragma once

// A column of a small sample, and the measures of it that the rules use.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

namespace stepform::host {

using Series = std::vector<double>;

template <class Term>
double mean_over(const Series& x, const Term& term) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::size_t row = 0; row < x.size(); ++row) sum += term(row);
  return sum / static_cast<double>(x.size());
}

inline double mean(const Series& x) {
  return mean_over(x, [&](std::size_t row) { return x[row]; });
}

/// The mean distance from `centre`. A few stray rows move it less than they would a std.
inline double distance(const Series& x, double centre) {
  return mean_over(x, [&](std::size_t row) { return std::abs(x[row] - centre); });
}

/// The mean distance between two series, or else some number of at least `most`, which is quicker.
inline double distance_below(const Series& x, const Series& y, double most) {
  constexpr std::size_t kBlock = 32;
  const auto rows = static_cast<double>(x.size());
  double sum = 0;
  for (std::size_t first = 0; first < x.size() && sum / rows < most; first += kBlock) {
    const std::size_t end = std::min(first + kBlock, x.size());
#pragma omp simd reduction(+ : sum)
    for (std::size_t row = first; row < end; ++row) sum += std::abs(x[row] - y[row]);
  }
  return sum / rows;
}

inline double spread(const Series& x) { return distance(x, mean(x)); }

inline double largest(const Series& x) {
  double most = 0;
#pragma omp simd reduction(max : most)
  for (std::size_t row = 0; row < x.size(); ++row) most = std::max(most, std::abs(x[row]));
  return most;
}

inline bool varies(const Series& x) {
  return std::ranges::any_of(x, [&](double value) { return value != x.front(); });
}

/// Whether it has at most two values, as the command to open or close a gripper has.
inline bool is_switch(const Series& x) {
  const auto other = std::ranges::find_if(x, [&](double value) { return value != x.front(); });
  return std::all_of(other, x.end(), [&](double v) { return v == x.front() || v == *other; });
}

/// The value that has `share` of the others below it, rounded down. 0 if there are none.
inline double quantile(Series x, double share) {
  if (x.empty()) return 0;
  const auto place = x.begin() + static_cast<int>(share * static_cast<double>(x.size() - 1));
  std::ranges::nth_element(x, place);
  return *place;
}

inline Series difference(Series x, const Series& y) {
  for (std::size_t row = 0; row < x.size(); ++row) x[row] -= y[row];
  return x;
}

/// Into half a period on either side of 0.
inline Series wrapped(Series x, double period) {
  for (double& value : x) value -= period * std::nearbyint(value / period);
  return x;
}

/// 0 if either is constant.
inline double correlation(const Series& x, const Series& y) {
  const double x_mean = mean(x);
  const double y_mean = mean(y);
  double xx = 0;
  double xy = 0;
  double yy = 0;
#pragma omp simd reduction(+ : xx, xy, yy)
  for (std::size_t row = 0; row < x.size(); ++row) {
    xx += (x[row] - x_mean) * (x[row] - x_mean);
    xy += (x[row] - x_mean) * (y[row] - y_mean);
    yy += (y[row] - y_mean) * (y[row] - y_mean);
  }
  return xx > 0 && yy > 0 ? xy / std::sqrt(xx * yy) : 0;
}

}  // namespace stepform::host
