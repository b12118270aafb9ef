#pragma once

// The fields of one key's statistics: reading them, and taking some of their dimensions.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stepform/norm_stats.hpp"
#include "stepform/value.hpp"

namespace stepform::formats {

/// q01 and so on, for the p01 or quantile_01 that other tools write. Other names stay.
STEPFORM_API std::string usual_name(const std::string& field);

/// Those of a key's fields that are statistics and arrays of numbers. A null in one is NaN.
NormStats statistics_in(const Value& fields);
/// The same, with those that another tool has under names of its own.
NormStats usual_statistics_in(const Value& fields);
Value value_of(const NormStats& stats);

bool is_per_timestamp(std::string_view field);
/// Counts are the only fields that do not have the dimensions as their last axis.
bool is_count(std::string_view field);

std::span<const double> numbers_of(const Array& field);
/// Its last extent, or 1 for a bare number.
std::int64_t width_of(const Array& field);
std::int64_t width_of(const NormStats& stats);
/// The horizon of the per-timestamp fields, or 0 if there are none.
std::int64_t steps_of(const NormStats& stats);

/// Whether a field has anything but zeros from dimension `width` on.
bool reaches_past(const Array& field, std::int64_t width);
bool have_same_numbers(const Array& first, const Array& second);

/// `first` and all that follow it, up to `end`.
std::vector<std::int64_t> dimensions_from(std::int64_t first, std::int64_t end);
/// Throws `DataError` if a field lacks one of them.
NormStats of_dimensions(const NormStats& stats, const std::vector<std::int64_t>& dimensions);
/// The first `width` dimensions of each field, or all that it has.
NormStats narrowed(const NormStats& stats, std::int64_t width);

NormStats only_pooled(NormStats stats);
NormStats only_per_timestamp(NormStats stats);

Array reshaped(const Array& field, const Dims& shape);
/// A row of dimensions, repeated for each of `steps`.
Array at_each_step(const Array& row, std::int64_t steps);

}  // namespace stepform::formats
