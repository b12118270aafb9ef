#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <tuple>

#include "host/cli/flags.hpp"
#include "host/recipe/fields.hpp"

namespace stepform::host {
namespace {

using std::int64_t;
using Text = std::string_view;

constexpr Text kSpaces = " \t\n\r\f\v";
constexpr Text kDigits = "0123456789";

Text stripped(Text text, Text characters = kSpaces) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

/// What comes before the first `mark`, and after it if there is one.
std::pair<Text, std::optional<Text>> split_at(Text text, char mark) {
  const std::size_t at = text.find(mark);
  if (at == Text::npos) return {text, std::nullopt};
  return {text.substr(0, at), text.substr(at + 1)};
}

std::vector<Text> comma_parts(Text text) {
  std::vector<Text> parts;
  for (std::optional<Text> rest = text; rest;) {
    std::tie(parts.emplace_back(), rest) = split_at(*rest, ',');
  }
  return parts;
}

/// Without the empty ones.
std::vector<std::string> comma_words(Text text) {
  std::vector<std::string> words;
  for (const Text part : comma_parts(text)) {
    if (!stripped(part).empty()) words.emplace_back(stripped(part));
  }
  return words;
}

bool is_count(Text text) {
  return !stripped(text).empty() && stripped(text).find_first_not_of(kDigits) == Text::npos;
}

/// It may have a plus sign, and underscores between its digits.
template <class Number>
std::optional<Number> number_from(Text text) {
  std::string digits(stripped(text));
  std::erase(digits, '_');
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.erase(0, 1);
  Number number{};
  const char* const last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, number);
  if (end != last || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc{}) fail("'", text, "' is out of range");
  return number;
}

template <class Number>
Value one_number(Text text) {
  const std::optional<Number> number = number_from<Number>(text);
  if (!number) fail("'", text, "' is not a ", std::is_integral_v<Number> ? "whole " : "", "number");
  return {*number};
}

template <class Number, class Parts>
std::vector<Number> number_list(const Parts& parts, Text text, const char* example) {
  std::vector<Number> numbers;
  for (const auto& part : parts) {
    const std::optional<Number> number = number_from<Number>(part);
    if (!number) fail("'", text, "' is not a list such as ", example);
    numbers.push_back(*number);
  }
  return numbers;
}

/// The first and the last number of "0-5" or "7".
std::pair<int64_t, int64_t> range_from(Text text) {
  const auto [from, to] = split_at(text, '-');
  if (is_count(from) && is_count(to.value_or(from))) {
    const int64_t first = *number_from<int64_t>(from);
    const int64_t last = *number_from<int64_t>(to.value_or(from));
    if (first <= last) return {first, last};
  }
  fail("'", text, "' is not a number, or a range such as 0-5");
}

bool are_names(Text text) {
  const std::vector<Text> parts = comma_parts(text);
  const auto named = std::ranges::count_if(
      parts, [](Text part) { return part.find_first_not_of("0123456789.+- \t\n") != Text::npos; });
  if (named > 0 && named < std::ssize(parts)) fail("'", text, "' mixes numbers and names");
  return named > 0;
}

Value names_from(Text text) { return write(comma_words(text)); }

Value flags_from(Text text) {
  std::vector<bool> flags;
  if (stripped(text).empty()) return write(flags);
  for (const Text part : comma_parts(text)) {
    const auto [first, last] = range_from(part);
    if (last >= kMaxWidth) fail("there is no dimension ", last);
    flags.resize(std::max(std::ssize(flags), last + 1));
    std::fill(flags.begin() + first, flags.begin() + last + 1, true);
  }
  return write(flags);
}

Value dimensions_from(Text text) { return are_names(text) ? names_from(text) : flags_from(text); }

/// Each range of "0-6,7-13" is a span of its own.
Value spans_from(Text text) {
  if (are_names(text)) return names_from(text);
  std::vector<std::array<int64_t, 2>> spans;
  for (const std::string& word : comma_words(text)) {
    const auto [first, last] = range_from(word);
    if (last - first >= kMaxWidth) fail("'", word, "' is too large");
    spans.push_back({first, last - first + 1});
  }
  return write(spans);
}

Value columns_from(Text text) { return write(parse_numbers(text, kMaxWidth)); }

/// They may be in brackets, as a trainer's settings have them.
Value offsets_from(Text text) {
  return write_unless_empty(
      number_list<int64_t>(comma_words(stripped(text, "[]() ")), text, "-4,-2,0"));
}

Value quantiles_from(Text text) {
  return write(number_list<double>(comma_parts(text), text, "0.01,0.99"));
}

Value weights_from(Text text) {
  return write(number_list<double>(comma_parts(text), text, "3,1 or 0.7,0.3"));
}

Value text_from(Text text) { return {std::string(text)}; }

/// Such as "to=rotvec". One with no parser takes no value.
struct Setting {
  Text name;
  Value (*parse)(Text) = nullptr;
};

constexpr std::array<Setting, 5> kPoseSettings{{{"to", text_from},
                                                {"frame", text_from},
                                                {"state_at", one_number<int64_t>},
                                                {"state_rotation", text_from},
                                                {"degrees"}}};
constexpr std::array<Setting, 2> kAngleSettings{
    {{"period", one_number<double>}, {"state_at", one_number<int64_t>}}};

[[noreturn]] void refuse_setting(Text part, std::span<const Setting> known) {
  std::string usage;
  for (const auto& [name, parse] : known)
    usage += message(name, parse == nullptr ? ", " : "=..., ");
  fail("cannot take '", part, "': the settings are ", usage, "each at most once");
}

/// The fields, and then the settings that follow the first comma.
Value with_settings(Value::Fields fields, Text text, std::span<const Setting> known) {
  const std::vector<Text> parts = comma_parts(text);
  for (const Text part : std::span(parts).subspan(1)) {
    const auto [spelled, value] = split_at(stripped(part), '=');
    std::string name(spelled);
    std::ranges::replace(name, '-', '_');
    const auto setting = std::ranges::find(known, name, &Setting::name);
    if (setting == known.end() || value.has_value() != (setting->parse != nullptr) ||
        std::ranges::count(fields, name, &Value::Field::name) > 0) {
      refuse_setting(part, known);
    }
    fields.emplace_back(name, value ? setting->parse(*value) : Value{true});
  }
  return {std::move(fields)};
}

Value pose_from(Text text) {
  const auto [at, rotation] = split_at(split_at(text, ',').first, ':');
  if (!is_count(at) || rotation.value_or("").empty()) {
    fail("it must start with COLUMN:FORM, as in 0:euler_xyz");
  }
  return with_settings(
      {{"at", one_number<int64_t>(at)}, {"rotation", text_from(stripped(*rotation))}}, text,
      kPoseSettings);
}

Value angle_from(Text text) {
  const Text at = split_at(text, ',').first;
  if (!is_count(at)) fail("it must start with a column, as in 5,period=360");
  return with_settings({{"at", one_number<int64_t>(at)}}, text, kAngleSettings);
}

struct FlagKind {
  Text name;
  const char* example;
  Value (*parse)(Text);
};

constexpr std::array<FlagKind, 16> kFlagKinds{{
    {"names", "COLUMNS", names_from},
    {"integer", "N", one_number<int64_t>},
    {"number", "X", one_number<double>},
    {"dimensions", "0-5,7-12", dimensions_from},
    {"spans", "0-6,7-13", spans_from},
    {"flags", "0-5", flags_from},
    {"columns", "0,2,4", columns_from},
    {"offsets", "-4,-2,0", offsets_from},
    {"quantiles", "Q,Q", quantiles_from},
    {"weights", "3,1", weights_from},
    {"causes", "CAUSE", names_from},
    {"pose", "COLUMN:FORM", pose_from},
    {"angle", "COLUMN", angle_from},
    {"tokenizer", "openpi|openvla|FOLDER|none", text_from},
    {"choice", "", text_from},
    {"switch", "", text_from},
}};

const FlagKind& flag_kind(Text name) {
  const auto* const found = std::ranges::find(kFlagKinds, name, &FlagKind::name);
  if (found == kFlagKinds.end()) fail("there is no kind of flag '", name, "'");
  return *found;
}

}  // namespace

std::vector<Flag> recipe_flags() {
  std::vector<Flag> flags;
  for (const OptionInfo& row : option_table()) {
    const auto add = [&](std::string name, const char* kind, std::string help) {
      std::ranges::replace(name, '_', '-');
      std::erase(help, '`');
      flags.push_back(
          {"--" + name, row.name, kind, flag_kind(kind).example, help, row.choices, kRecipeFlags});
    };
    if (Text(row.kind) != "relative") {
      add(row.name, row.kind, message(row.meaning, " Default: ", row.usual, "."));
      continue;
    }
    const bool is_of_state = Text(row.name).starts_with("state_");
    const char* base = is_of_state ? "present state's" : "state's";
    add(is_of_state ? "state_pose" : "pose", "pose",
        message("A position and a rotation that are relative to the ", base,
                ", such as 0:euler_xyz,to=rot6d_rows,frame=world,degrees. Give it once for each."));
    add(is_of_state ? "state_angle" : "angle", "angle",
        message("An angle less the ", base, ", wrapped, such as 5,period=360. Once for each."));
  }
  return flags;
}

Value parse_flag(std::string_view kind, std::string_view text) {
  return flag_kind(kind).parse(text);
}

std::vector<int64_t> parse_numbers(std::string_view text, int64_t most) {
  std::vector<int64_t> numbers;
  for (const Text part : comma_parts(text)) {
    const auto [first, last] = range_from(part);
    if (last - first >= most - std::ssize(numbers)) fail("'", part, "' is too large");
    for (int64_t step = 0; step <= last - first; ++step) numbers.push_back(first + step);
  }
  return numbers;
}

}  // namespace stepform::host
