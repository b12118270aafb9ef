#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "host/message.hpp"
#include "host/recipe/fields.hpp"
#include "stepform/value.hpp"

namespace stepform {
namespace {

constexpr std::size_t kLongestText = 200;

void print(const Value& value, std::string& text) {
  if (text.size() > kLongestText) return;
  if (const auto* flag = value.as<bool>()) {
    text += *flag ? "True" : "False";
  } else if (const auto* integer = value.as<std::int64_t>()) {
    text += std::to_string(*integer);
  } else if (const auto* number = value.as<double>()) {
    std::array<char, 32> digits{};
    const std::string_view shortest(digits.data(),
                                    std::to_chars(digits.begin(), digits.end(), *number).ptr);
    text += shortest;
    if (shortest.find_first_not_of("-0123456789") == std::string_view::npos) text += ".0";
  } else if (const auto* words = value.as<std::string>()) {
    text += '\'' + *words + '\'';
  } else if (const auto* list = value.as<Value::List>()) {
    text += '[';
    for (const Value& item : *list) {
      if (&item != list->data() && text.size() <= kLongestText) text += ", ";
      print(item, text);
    }
    text += ']';
  } else {
    text += value.is_null() ? "None" : value.as<Array>() != nullptr ? "an array" : "{...}";
  }
}

/// Appends the numbers under `value`, and returns whether it has the rest of `shape`.
bool flatten(const Value& value, const Dims& shape, int axis, std::vector<double>& numbers) {
  if (axis < shape.rank()) {
    const auto* list = value.as<Value::List>();
    return list != nullptr && std::ssize(*list) == shape[axis] &&
           std::ranges::all_of(
               *list, [&](const Value& item) { return flatten(item, shape, axis + 1, numbers); });
  }
  // Writers of strict JSON put a null for NaN.
  const std::optional<double> number = value.is_null() ? NAN : host::number_in(value);
  if (number) numbers.push_back(*number);
  return number.has_value();
}

}  // namespace

const Value* Value::find(std::string_view name) const {
  const auto* fields = as<Fields>();
  if (fields == nullptr) return nullptr;
  const auto found = std::ranges::find(*fields, name, &Field::name);
  return found == fields->end() ? nullptr : &found->value;
}

const Value& Value::at(std::string_view name) const {
  const Value* found = find(name);
  if (found == nullptr) host::fail("it lacks '", name, "'");
  return *found;
}

std::string to_string(const Value& value) {
  std::string text;
  print(value, text);
  if (text.size() <= kLongestText) return text;
  std::size_t end = kLongestText;
  while ((text[end] & 0xC0) == 0x80) --end;  // Not inside a character.
  return text.substr(0, end) + "...";
}

namespace host {

std::optional<double> number_in(const Value& value) {
  if (const auto* number = value.as<double>()) return *number;
  if (const auto* integer = value.as<std::int64_t>()) return static_cast<double>(*integer);
  if (const auto* flag = value.as<bool>()) return *flag ? 1 : 0;
  return std::nullopt;
}

std::optional<Array> array_in(const Value& value) {
  if (const auto* array = value.as<Array>()) return *array;
  if (value.is_null()) return std::nullopt;
  Dims shape;
  for (const auto* list = value.as<Value::List>(); list != nullptr && shape.rank() < kMaxRank;
       list = list->empty() ? nullptr : list->front().as<Value::List>()) {
    shape.push_back(std::ssize(*list));
  }
  std::vector<double> numbers;
  if (!flatten(value, shape, 0, numbers)) return std::nullopt;
  return copy_to({numbers.data(), shape}, Device::cpu());
}

}  // namespace host
}  // namespace stepform
