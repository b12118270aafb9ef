// The checksums in a recipe's file, which tell that it was edited or that its statistics were
// replaced. They guard against accidents, not against forgery. They are a stored format.

#include <algorithm>
#include <bit>
#include <cmath>
#include <iomanip>

#include "host/recipe/checksum.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/recipe.hpp"

namespace stepform {
namespace {

/// A letter for the kind of value, and eight bytes of it or of its length, lowest first.
void append(char kind, std::uint64_t word, std::string& bytes) {
  bytes += kind;
  for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(word >> shift);
}

void append(double number, std::string& bytes) {
  append('n', std::isnan(number) ? ~0ULL : std::bit_cast<std::uint64_t>(number + 0.0), bytes);
}

void append(const Value& value, std::string& bytes) {
  if (const auto number = host::number_in(value)) {
    append(*number, bytes);
  } else if (const auto* text = value.as<std::string>()) {
    append('t', text->size(), bytes);
    bytes += *text;
  } else if (const auto* list = value.as<Value::List>()) {
    append('l', list->size(), bytes);
    for (const Value& item : *list) append(item, bytes);
  } else if (const auto* fields = value.as<Value::Fields>()) {
    std::vector<const Value::Field*> sorted;
    for (const auto& field : *fields) sorted.push_back(&field);
    std::ranges::sort(sorted, {}, [](const auto* field) { return std::string_view(field->name); });
    append('f', sorted.size(), bytes);
    for (const auto* field : sorted) {
      append(Value{field->name}, bytes);
      append(field->value, bytes);
    }
  } else if (const auto* array = value.as<Array>()) {
    for (const std::int64_t extent : array->shape()) append('a', extent, bytes);
    const std::int64_t size = array->view().size();
    for (std::int64_t i = 0; i < size; ++i) append(array->data<double>()[i], bytes);
  } else {
    append('0', 0, bytes);
  }
}

/// FNV-1a, of 64 bits.
std::string checksum(const Value& value) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : host::canonical(value)) {
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  }
  return host::message("fnv1a:", std::hex, std::setfill('0'), std::setw(16), hash);
}

Value statistics_in(const Value& entries) {
  Value::Fields keys;
  if (entries.as<Value::Fields>() == nullptr) return {keys};
  for (const auto& [key, entry] : *entries.as<Value::Fields>()) {
    Value::Fields kept;
    if (const auto* fields = entry.as<Value::Fields>()) {
      for (const auto& [name, value] : *fields) {
        const auto numbers = is_statistic(name) ? host::array_in(value) : std::nullopt;
        if (numbers) kept.emplace_back(name, Value{*numbers});
      }
    }
    keys.emplace_back(key, Value{std::move(kept)});
  }
  return {std::move(keys)};
}

}  // namespace

std::string host::canonical(const Value& value) {
  std::string bytes;
  append(value, bytes);
  return bytes;
}

std::string statistics_checksum(const Value& entries) { return checksum(statistics_in(entries)); }

std::string fit_checksum(const Value& recipe) {
  Value::Fields made_with;
  const auto is_given = [&](const char* name) {
    const Value* value = recipe.at("options").find(name);
    return value != nullptr && value->as<Value::List>() != nullptr &&
           !value->as<Value::List>()->empty();
  };
  const bool pools_steps = is_given("state_relative") || is_given("state_delta");
  for (const OptionInfo& option : option_table()) {
    const std::string_view group = option.group;
    const bool shapes_statistics = (group == "columns" || group == "chunk") &&
                                   (pools_steps || option.name != std::string_view("state_steps"));
    const Value* value = recipe.at("options").find(option.name);
    if (shapes_statistics && value != nullptr) made_with.emplace_back(option.name, *value);
  }
  const Value* own = recipe.find("stats");
  return checksum({Value::List{
      {made_with}, recipe.at("widths"), statistics_in(own == nullptr ? Value{} : *own)}});
}

}  // namespace stepform
