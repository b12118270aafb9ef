#include <array>
#include <bit>
#include <cctype>

#include "host/formats/digest.hpp"
#include "host/formats/json_values.hpp"
#include "host/formats/stats_fields.hpp"
#include "host/formats/version_one.hpp"

namespace stepform::formats::version_one {
namespace {

/// It has these options, and any other only if it used it.
constexpr std::array kFirstOptions{"actions",     "state",      "horizon",       "first_step",
                                   "hold_window", "delta",      "state_index",   "edge",
                                   "mode",        "convention", "per_timestamp", "quantiles",
                                   "clip",        "min_spread", "pad_to"};
/// What a recipe of joint groups may have as its `prepare`, with or without a trainer's own.
constexpr const char* kPicking = "stepform._reading.groups:Picking";

/// Whole numbers were written alike, since an editor may drop the ".0".
std::string without_zero_fractions(std::string_view json) {
  const auto at = [&](std::size_t i) { return i < json.size() ? std::uint8_t(json[i]) : 0; };
  std::string kept;
  for (std::size_t i = 0; i < json.size(); ++i) {
    kept += json[i];
    const bool ends_word = std::isalnum(at(i + 3)) == 0 && at(i + 3) != '_';
    if (std::isdigit(at(i)) != 0 && at(i + 1) == '.' && at(i + 2) == '0' && ends_word) i += 2;
  }
  return kept;
}

}  // namespace

host::Record record_of(const Value& recipe) {
  for (const char* name : kFirstOptions) recipe.at("options").at(name);
  Value options = RecipeOptions{}.to_value();
  set_fields(std::get<Value::Fields>(options.held), fields_under(recipe, "options"));

  Value::Fields fields{{"starts", {}},
                       {"mixture", {}},
                       {"is_of_frames", {false}},
                       {"function_outputs", {Value::Fields{}}}};
  set_fields(fields, *recipe.as<Value::Fields>());
  set_fields(
      fields,
      {{"version", {Recipe::kVersion}}, {"options", options}, {"prepare_changes_values", {false}}});
  const auto* prepare = recipe.at("prepare").as<std::string>();
  if (prepare != nullptr && *prepare == kPicking) set_field(fields, "prepare", text(""));

  host::Record record = host::Record::from_value({std::move(fields)});
  record.version = 1;
  return record;
}

std::string statistics_digest(const Value::Fields& keys) {
  std::string bytes;
  for (const auto& [key, fields] : keys) {
    for (const auto& [name, field] : statistics_in(fields)) {
      const std::vector<std::int64_t> shape(field.shape().begin(), field.shape().end());
      bytes += json_text({Value::List{text(key), text(name), host::write(shape)}}, " ");
      for (const double number : numbers_of(field)) {
        const auto word = std::bit_cast<std::uint64_t>(number + 0.0);
        for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(word >> shift);
      }
    }
  }
  return sha256(std::move(bytes));
}

bool is_intact(const Value& recipe, Value::Fields own_keys) {
  host::OptionNames editable = host::options_in("scaling");
  editable.insert(editable.end(), {"state_steps", "accept"});
  Value::Fields made_for = fields_under(recipe, "options");
  std::erase_if(made_for,
                [&](const Value::Field& option) { return is_among(option.name, editable); });
  std::ranges::sort(own_keys, {}, &Value::Field::name);
  const Value facts{
      Value::List{{std::move(made_for)}, recipe.at("widths"), text(statistics_digest(own_keys))}};
  return required<std::string>(recipe, "seal") ==
         sha256(without_zero_fractions(json_text(facts, " ")));
}

}  // namespace stepform::formats::version_one
