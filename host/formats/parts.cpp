#include <algorithm>

#include "host/formats/parts.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/message.hpp"
#include "host/recipe/derived.hpp"

namespace stepform::formats {
namespace {

/// The steps that all the relative parts have, or 0.
std::int64_t common_steps(const Parts& parts) {
  std::optional<std::int64_t> steps;
  for (const Part& part : parts) {
    if (part.is_relative) steps = std::min(steps_of(part.stats), steps.value_or(INT64_MAX));
  }
  return steps.value_or(0);
}

/// GR00T scales a relative group by its min and max, even where it uses quantiles.
void use_whole_range(NormStats& fields, const RecipeOptions& options) {
  const std::string prefix = kPerTimestampPrefix;
  const auto [low, high] = host::scaling_fields(options.actions, Scaling::kQuantile);
  for (const auto& [quantile, end] : {std::pair{low, "min"}, {high, "max"}}) {
    if (fields.contains(prefix + end)) fields[prefix + quantile] = fields[prefix + end];
  }
}

/// A part's fields by dimension. Beside relative parts, all have their `steps`.
NormStats fields_to_join(const Part& part, std::int64_t steps, const RecipeOptions& options) {
  NormStats fields;
  for (const auto& [name, field] : part.stats) {
    if (is_count(name)) continue;
    if (steps > 0 && !part.is_relative) {
      if (field.shape().rank() == 1)
        fields[kPerTimestampPrefix + name] = at_each_step(field, steps);
    } else if (steps > 0 && field.shape().rank() == 2 && field.shape()[0] > steps) {
      fields[name] = reshaped(field, {steps, width_of(field)});
    } else {
      fields[name] = field;
    }
  }
  if (part.is_relative && options.convention == Convention::kGr00t)
    use_whole_range(fields, options);
  return fields;
}

Dims with_width(const Array& field, std::int64_t width) {
  Dims shape = field.shape().rank() == 0 ? Dims{1} : field.shape();
  shape[-1] = width;
  return shape;
}

/// Copies a part's field into the `whole`, whose columns are the sorted `dimensions`.
void place_field(const Part& part, const Array& field, const std::vector<std::int64_t>& dimensions,
                 const Array& whole) {
  const std::int64_t width = width_of(field);
  for (const std::vector<std::int64_t>& row : part.rows) {
    if (std::ssize(row) != width) {
      host::fail<DataError>("key '", part.key, "' has a field of shape ", field.shape(),
                            ", but the data has width ", row.size(), " there");
    }
    for (std::int64_t d = 0; d < width; ++d) {
      const auto column = std::ranges::lower_bound(dimensions, row[d]) - dimensions.begin();
      for (std::int64_t line = 0; line * width < field.view().size(); ++line) {
        whole.data<double>()[line * std::ssize(dimensions) + column] =
            field.data<double>()[line * width + d];
      }
    }
  }
}

}  // namespace

NormStats joined(const Parts& parts, const RecipeOptions& options) {
  if (parts.at(0).rows.empty()) return parts.front().stats;
  const std::int64_t steps = common_steps(parts);
  std::vector<NormStats> fields;
  std::vector<std::int64_t> dimensions;
  for (const Part& part : parts) {
    fields.push_back(fields_to_join(part, steps, options));
    for (const auto& row : part.rows) dimensions.insert(dimensions.end(), row.begin(), row.end());
  }
  std::ranges::sort(dimensions);
  if (const auto twice = std::ranges::adjacent_find(dimensions); twice != dimensions.end())
    host::fail<DataError>("dimension ", *twice, " is in two parts of the statistics");

  NormStats whole;
  for (const auto& [name, first] : fields.front()) {
    const Dims shape = with_width(first, std::ssize(dimensions));
    const auto has_its_like = [&, &name = name](const NormStats& own) {
      return own.contains(name) && with_width(own.at(name), shape[-1]) == shape;
    };
    if (!std::ranges::all_of(fields, has_its_like)) continue;
    const Array& field = whole[name] = Array(DType::kFloat64, shape);
    for (std::size_t i = 0; i < parts.size(); ++i)
      place_field(parts[i], fields[i].at(name), dimensions, field);
  }
  return whole;
}

Parts remainder_of(const Part& part, const std::set<std::int64_t>& taken) {
  Parts remainder;
  bool is_whole = true;
  for (const std::vector<std::int64_t>& row : part.rows) {
    std::vector<std::int64_t> places;
    std::vector<std::int64_t> left;
    for (std::int64_t place = 0; place < std::ssize(row); ++place) {
      if (taken.contains(row[place])) continue;
      places.push_back(place);
      left.push_back(row[place]);
    }
    is_whole = is_whole && left == row;
    if (left.empty()) continue;
    remainder.push_back({part.key,
                         of_dimensions(part.stats, places),
                         {left},
                         part.counts_frames,
                         part.is_relative});
  }
  return is_whole ? Parts{part} : remainder;
}

}  // namespace stepform::formats
