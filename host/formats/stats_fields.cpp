#include <algorithm>
#include <numeric>
#include <utility>

#include "host/formats/stats_fields.hpp"
#include "host/recipe/fields.hpp"

namespace stepform::formats {
namespace {

Array picked(const Array& field, const std::vector<std::int64_t>& dimensions) {
  Dims shape = field.shape().rank() == 0 ? Dims{1} : field.shape();
  const std::int64_t width = std::exchange(shape[-1], std::ssize(dimensions));
  Array result(DType::kFloat64, shape);
  double* out = result.data<double>();
  for (std::int64_t row = 0; row < field.view().size(); row += width) {
    for (const std::int64_t d : dimensions) *out++ = field.data<double>()[row + d];
  }
  return result;
}

}  // namespace

std::string usual_name(const std::string& field) {
  for (const std::string_view stem : {"p", "quantile_"}) {
    if (!field.starts_with(stem) || field.size() != stem.size() + 2) continue;
    if (std::string usual = "q" + field.substr(stem.size()); is_statistic(usual)) return usual;
  }
  return field;
}

NormStats statistics_in(const Value& fields) {
  NormStats stats;
  if (fields.as<Value::Fields>() == nullptr) return stats;
  for (const auto& [name, value] : *fields.as<Value::Fields>()) {
    if (!is_statistic(name)) continue;
    if (const auto numbers = host::array_in(value)) stats[name] = *numbers;
  }
  return stats;
}

NormStats usual_statistics_in(const Value& fields) {
  NormStats stats = statistics_in(fields);
  if (fields.as<Value::Fields>() == nullptr) return stats;
  for (const auto& [name, value] : *fields.as<Value::Fields>()) {
    if (usual_name(name) == name) continue;
    if (const auto numbers = host::array_in(value)) stats.try_emplace(usual_name(name), *numbers);
  }
  return stats;
}

Value value_of(const NormStats& stats) {
  Value::Fields fields;
  fields.reserve(stats.size());
  for (const auto& [name, numbers] : stats) fields.push_back({name, {numbers}});
  return {std::move(fields)};
}

bool is_per_timestamp(std::string_view field) { return field.starts_with(kPerTimestampPrefix); }

bool is_count(std::string_view field) { return field.ends_with("count"); }

std::span<const double> numbers_of(const Array& field) {
  return {field.data<double>(), static_cast<std::size_t>(field.view().size())};
}

std::int64_t width_of(const Array& field) {
  return field.shape().rank() == 0 ? 1 : field.shape()[-1];
}

std::int64_t width_of(const NormStats& stats) {
  std::int64_t width = 0;
  for (const auto& [name, field] : stats) {
    if (!is_count(name)) width = std::max(width, width_of(field));
  }
  return width;
}

std::int64_t steps_of(const NormStats& stats) {
  std::int64_t steps = 0;
  for (const auto& [name, field] : stats) {
    if (is_per_timestamp(name) && field.shape().rank() == 2)
      steps = std::max(steps, field.shape()[0]);
  }
  return steps;
}

bool reaches_past(const Array& field, std::int64_t width) {
  const std::span<const double> numbers = numbers_of(field);
  for (std::int64_t i = 0; i < std::ssize(numbers); ++i) {
    if (i % width_of(field) >= width && numbers[i] != 0) return true;
  }
  return false;
}

bool have_same_numbers(const Array& first, const Array& second) {
  return first.shape() == second.shape() &&
         std::ranges::equal(numbers_of(first), numbers_of(second));
}

std::vector<std::int64_t> dimensions_from(std::int64_t first, std::int64_t end) {
  std::vector<std::int64_t> dimensions(std::max<std::int64_t>(end - first, 0));
  std::iota(dimensions.begin(), dimensions.end(), first);
  return dimensions;
}

NormStats of_dimensions(const NormStats& stats, const std::vector<std::int64_t>& dimensions) {
  NormStats chosen = stats;
  for (auto& [name, field] : chosen) {
    if (is_count(name)) continue;
    for (const std::int64_t d : dimensions) {
      if (d >= 0 && d < width_of(field)) continue;
      host::fail<DataError>(name, " has shape ", field.shape(), ", and so no dimension ", d);
    }
    field = picked(field, dimensions);
  }
  return chosen;
}

NormStats narrowed(const NormStats& stats, std::int64_t width) {
  NormStats narrow = stats;
  for (auto& [name, field] : narrow) {
    if (!is_count(name) && width_of(field) > width)
      field = picked(field, dimensions_from(0, width));
  }
  return narrow;
}

NormStats only_pooled(NormStats stats) {
  std::erase_if(stats, [](const auto& field) { return is_per_timestamp(field.first); });
  return stats;
}

NormStats only_per_timestamp(NormStats stats) {
  std::erase_if(stats, [](const auto& field) { return !is_per_timestamp(field.first); });
  return stats;
}

Array reshaped(const Array& field, const Dims& shape) {
  return {field.memory(), DType::kFloat64, shape};
}

Array at_each_step(const Array& row, std::int64_t steps) {
  Array rows(DType::kFloat64, {steps, row.view().size()});
  double* out = rows.data<double>();
  for (std::int64_t step = 0; step < steps; ++step)
    out = std::ranges::copy(numbers_of(row), out).out;
  return rows;
}

}  // namespace stepform::formats
