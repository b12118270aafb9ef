#include <algorithm>
#include <charconv>
#include <set>

#include "host/formats/json_values.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/jobs/check_plan.hpp"
#include "host/recipe/checksum.hpp"
#include "host/recipe/fields.hpp"

namespace stepform::host {
namespace {

formats::Part side_by_side(const formats::Parts& parts) {
  if (parts.size() == 1) return parts[0];
  std::vector<std::string> keys;
  std::vector<std::int64_t> row;
  for (const formats::Part& part : parts) {
    if (std::ranges::count(keys, part.key) == 0) keys.push_back(part.key);
    for (const auto& own : part.rows) row.insert(row.end(), own.begin(), own.end());
  }
  std::ranges::sort(row);
  return {joined(keys), formats::joined(parts, {}), {row}, parts[0].counts_frames};
}

/// 0.01 for "q01", and 0.999 for "q99_9".
std::set<double> quantiles_among(const NormStats& stats) {
  std::set<double> quantiles;
  for (const auto& [name, field] : stats) {
    if (!name.starts_with('q') || !is_statistic(name)) continue;
    std::string number = name.substr(1) + "e-2";
    std::ranges::replace(number, '_', '.');
    double quantile = 0;
    std::from_chars(number.data(), number.data() + number.size(), quantile);
    quantiles.insert(quantile);
  }
  return quantiles;
}

Value::Fields unusual_options(const RecipeOptions& options, Edge usual_edge,
                              const std::vector<std::string>& given) {
  const Value usual = RecipeOptions{.edge = usual_edge}.to_value();
  Value::Fields fields = std::get<Value::Fields>(options.to_value().held);
  std::erase_if(fields, [&](const Value::Field& own) {
    const bool is_given = std::ranges::count(given, own.name) > 0;
    if (own.name == "mode" && is_given) return false;  // Else the new file could not be served.
    // These follow from the format and the data.
    const bool is_implied = own.name == "edge" || own.name == "actions" || own.name == "state";
    return (is_implied && !is_given) || canonical(own.value) == canonical(usual.at(own.name));
  });
  return fields;
}

}  // namespace

formats::Parts audited_parts(const formats::Parts& parts) {
  std::vector<formats::Parts> kinds;
  for (const formats::Part& part : parts) {
    const auto alike = std::ranges::find_if(kinds, [&](const formats::Parts& kind) {
      return std::max(part.rows.size(), kind[0].rows.size()) <= 1 &&
             part.counts_frames == kind[0].counts_frames;
    });
    (alike == kinds.end() ? kinds.emplace_back() : *alike).push_back(part);
  }
  formats::Parts audited(kinds.size());
  std::ranges::transform(kinds, audited.begin(), side_by_side);
  return audited;
}

Value options_to_remake(const formats::Match& matched, const formats::Origin& origin,
                        const std::vector<std::string>& given, std::int64_t width) {
  const formats::FileFormat& format = formats::file_format(matched.format);
  const NormStats& stored = matched.parts.at(Role::kActions).at(0).stats;
  Value::Fields fields = unusual_options(matched.options, format.edge, given);
  const auto mean = stored.find("mean");
  if (mean != stored.end() && mean->second.shape().rank() == 1 && mean->second.shape()[0] > width &&
      !formats::reaches_past(mean->second, width)) {
    formats::set_field(fields, "pad_to", {mean->second.shape()[0]});
    formats::set_field(fields, "pad_stats", {true});
  }
  const std::set<double> quantiles = quantiles_among(stored);
  const std::array usual = NormalizerOptions{}.quantiles;
  if (!format.is_by_column && matched.options.actions.quantiles == usual &&
      quantiles.size() > usual.size() && std::ranges::includes(quantiles, usual)) {
    formats::set_field(fields, "quantiles", write(quantiles));
  }
  if (origin.record && (origin.record->embodiment != format.embodiment || origin.is_checkpoint))
    formats::set_field(fields, "embodiment", write(origin.record->embodiment));
  return {std::move(fields)};
}

}  // namespace stepform::host
