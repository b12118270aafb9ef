#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cmath>
#include <iomanip>

#include "host/message.hpp"
#include "host/spelling.hpp"
#include "host/tokens/text.hpp"
#include "stepform/delta.hpp"

namespace stepform::host {
namespace {

using Words = std::vector<std::string>;

std::atomic<bool> spells_flags{false};

/// Controls, marks that reorder or join text, spaces other than ' ', and private code points.
constexpr std::array<std::array<std::int32_t, 2>, 15> kInvisible{{
    {0x0, 0x1F},
    {0x7F, 0xA0},
    {0xAD, 0xAD},
    {0x61C, 0x61C},
    {0x1680, 0x1680},
    {0x180E, 0x180E},
    {0x2000, 0x200F},
    {0x2028, 0x202F},
    {0x205F, 0x206F},
    {0x3000, 0x3000},
    {0xE000, 0xF8FF},
    {0xFEFF, 0xFEFF},
    {0xFFF0, 0xFFFB},
    {0xE0000, 0xE007F},
    {0xF0000, 0x10FFFF},
}};

bool is_invisible(std::int32_t point) {
  return std::ranges::any_of(kInvisible,
                             [&](const auto& run) { return point >= run[0] && point <= run[1]; });
}

std::string escape_code(std::int32_t point) {
  if (point == '\n') return "\\n";
  if (point == '\r') return "\\r";
  if (point == '\t') return "\\t";
  const char* start = point <= 0xFF ? "\\x" : point <= 0xFFFF ? "\\u" : "\\U";
  const int digits = point <= 0xFF ? 2 : point <= 0xFFFF ? 4 : 8;
  return message(start, std::hex, std::setfill('0'), std::setw(digits), point);
}

template <class Items, class Spell>
std::string separated(const Items& items, const char* separator, const Spell& spell) {
  std::string text;
  for (const auto& item : items) (text += &item == items.data() ? "" : separator) += spell(item);
  return text;
}

std::string flag_named(std::string_view name) {
  std::string flag = "--" + std::string(name);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

/// What the flags for the poses and angles of `relative`, or of its twin, begin with.
std::optional<std::string> start_of_relative(std::string_view name) {
  constexpr std::string_view kEnd = "relative";
  if (!name.ends_with(kEnd)) return std::nullopt;
  return flag_named(name.substr(0, name.size() - kEnd.size()));
}

std::string shell_quoted(const std::string& word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string text = "'";
  for (const char letter : word) text += letter == '\'' ? "'\"'\"'" : std::string(1, letter);
  return text + "'";
}

/// A number, a truth value or text, as Python's `str` gives it.
std::string bare(const Value& value) {
  if (const auto* text = value.as<std::string>()) return *text;
  const auto* number = value.as<double>();
  if (number == nullptr || !(std::abs(*number) >= 1e-4 && std::abs(*number) < 1e16)) {
    return to_string(value);
  }
  std::array<char, 32> digits{};
  const std::string fixed(
      digits.data(),
      std::to_chars(digits.begin(), digits.end(), *number, std::chars_format::fixed).ptr);
  return fixed.find('.') == std::string::npos ? fixed + ".0" : fixed;
}

/// The settings of a pose or an angle, with `state_at` filled in.
Value::Fields settings_of(const Value& item) {
  Value::Fields settings;
  for (const auto& [name, value] : *item.as<Value::Fields>()) {
    if (name != "kind") settings.emplace_back(name, value.is_null() ? item.at("at") : value);
  }
  return settings;
}

/// As a Python program writes it. Unlike `to_string`, it cuts nothing short.
std::string literal(const Value& value, bool is_inner = false) {
  if (const auto* text = value.as<std::string>()) return "'" + escaped(*text) + "'";
  if (const auto* list = value.as<Value::List>()) {
    const std::string items = separated(*list, ", ", [](auto& own) { return literal(own, true); });
    return is_inner ? "(" + items + ")" : "[" + items + "]";
  }
  if (value.find("tokenizer") != nullptr) return "FastTokenizer(...)";
  if (value.find("kind") == nullptr) return bare(value);
  const auto keyword = [](const Value::Field& own) { return own.name + "=" + literal(own.value); };
  return (bare(value.at("kind")) == "pose" ? "Pose(" : "Angle(") +
         separated(settings_of(value), ", ", keyword) + ")";
}

/// Such as "0:rotvec,frame=world", which has only what differs from the defaults.
std::string relative_word(const Value& item) {
  const std::string at = bare(item.at("at"));
  const std::string form = item.find("rotation") == nullptr ? "" : bare(item.at("rotation"));
  const Value usual{Value::Fields{{"at", {at}},
                                  {"rotation", {form}},
                                  {"to", {form}},
                                  {"frame", {std::string("body")}},
                                  {"state_at", {at}},
                                  {"state_rotation", {form}},
                                  {"degrees", {false}},
                                  {"period", {Angle{}.period}}}};
  std::string word = form.empty() ? at : at + ":" + form;
  for (const auto& [name, value] : settings_of(item)) {
    if (bare(value) == bare(usual.at(name))) continue;
    word += "," + (value.as<bool>() != nullptr ? name : name + "=" + bare(value));
  }
  return word;
}

std::int64_t whole(const Value& value) {
  if (value.as<std::int64_t>() == nullptr) fail<DTypeError>(to_string(value), " is no integer");
  return *value.as<std::int64_t>();
}

bool holds_flags(const Value& value) {
  const auto* list = value.as<Value::List>();
  return list != nullptr && !list->empty() && list->front().as<bool>() != nullptr;
}

std::string flagged_places(const Value::List& flags) {
  std::vector<std::int64_t> places;
  for (std::int64_t place = 0; place < std::ssize(flags); ++place) {
    if (const auto* flag = flags[place].as<bool>(); flag != nullptr && *flag) {
      places.push_back(place);
    }
  }
  return ranges(places);
}

/// One item of a flag's list.
std::string item_word(std::string_view name, const Value& item) {
  if (const auto* span = item.as<Value::List>(); span != nullptr && span->size() == 2) {
    const std::int64_t at = whole(span->front());
    const std::int64_t count = whole(span->back());
    return count > 1 ? message(at, "-", at + count - 1) : message(at);
  }
  const std::string word = bare(item);
  return name == "weights" && word.ends_with(".0") ? word.substr(0, word.size() - 2) : word;
}

std::string list_word(std::string_view name, const Value::List& items) {
  if (name != "episodes") {
    return separated(items, ",", [&](const Value& item) { return item_word(name, item); });
  }
  std::vector<std::int64_t> numbers(items.size());
  std::ranges::transform(items, numbers.begin(), whole);
  return ranges(numbers);
}

}  // namespace

void spell_as_flags(bool as_flags) { spells_flags = as_flags; }

bool uses_flags() { return spells_flags; }

std::string option(std::string_view name, std::string_view keyword) {
  if (!uses_flags()) return std::string(keyword.empty() ? name : keyword);
  const std::optional<std::string> start = start_of_relative(name);
  return start ? *start + "pose or " + *start + "angle" : flag_named(name);
}

std::string setting(std::string_view name, const Value& value) {
  if (uses_flags()) {
    const Words words = flag_words(name, value);
    return words.empty() ? "no " + option(name) : separated(words, " ", shell_quoted);
  }
  if (!holds_flags(value)) return message(name, "=", literal(value));
  const std::string places = flagged_places(*value.as<Value::List>());
  return message(name, places.empty() ? "=None" : " on dimensions ", places);
}

Words flag_words(std::string_view name, const Value& value) {
  const std::string flag = flag_named(name);
  const auto* list = value.as<Value::List>();
  if (const auto start = start_of_relative(name); start && list != nullptr) {
    Words words;
    for (const Value& item : *list) {
      words.push_back(*start + bare(item.at("kind")));
      words.push_back(relative_word(item));
    }
    return words;
  }
  if (value.is_null()) return {};
  if (const auto* is_on = value.as<bool>()) return *is_on ? Words{flag} : Words{};
  if (value.as<Value::Fields>() != nullptr) return {flag, "FOLDER"};  // Of a FAST tokenizer.
  if (list == nullptr) return {flag, bare(value)};
  if (!holds_flags(value)) return {flag, list_word(name, *list)};
  const std::string places = flagged_places(*list);
  return places.empty() ? Words{} : Words{flag, places};
}

std::string ranges(const std::vector<std::int64_t>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) ++last;
    text += (first == 0 ? "" : ",") + std::to_string(numbers[first]);
    if (last > first) text += "-" + std::to_string(numbers[last]);
  }
  return text;
}

std::string escaped(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [point, size] = first_character(text);
    if (point < 0) {
      shown += escape_code(static_cast<std::uint8_t>(text[0]));
    } else {
      shown += is_invisible(point) ? escape_code(point) : std::string(text.substr(0, size));
    }
    text.remove_prefix(size);
  }
  return shown;
}

}  // namespace stepform::host
