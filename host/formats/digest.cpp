#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>

#include "host/formats/digest.hpp"
#include "host/tokens/text.hpp"

namespace stepform::formats {
namespace {

void append_hex(std::uint32_t word, int digits, std::string& text) {
  while (digits-- > 0) text += "0123456789abcdef"[(word >> (4 * digits)) & 0xF];
}

void append_quoted(std::string_view words, std::string& text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  const auto append_unit = [&](std::uint32_t unit) { append_hex(unit, 4, text += "\\u"); };
  text += '"';
  while (!words.empty()) {
    const std::size_t escape = kEscaped.find(words.front());
    const auto [point, size] = host::first_character(words);
    const std::uint32_t code = point < 0 ? 0xFFFD : point;
    words.remove_prefix(size);
    if (escape != std::string_view::npos) {
      (text += '\\') += kLetters[escape];
    } else if (code >= ' ' && code <= '~') {
      text += static_cast<char>(code);
    } else if (code <= 0xFFFF) {
      append_unit(code);
    } else {
      append_unit(0xD800 + ((code - 0x10000) >> 10));
      append_unit(0xDC00 + (code & 0x3FF));
    }
  }
  text += '"';
}

void append_shortest(double number, std::string& text) {
  const double size = std::abs(number);
  const bool is_plain = size == 0 || (size >= 1e-4 && size < 1e16);
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::array<char, 32> digits{};
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  if (is_plain && number == std::trunc(number)) text += ".0";
}

void append_json(const Value& value, std::string_view space, std::string& text) {
  if (const auto* flag = value.as<bool>()) {
    text += *flag ? "true" : "false";
  } else if (const auto* integer = value.as<std::int64_t>()) {
    text += std::to_string(*integer);
  } else if (const auto* number = value.as<double>()) {
    append_shortest(*number, text);
  } else if (const auto* words = value.as<std::string>()) {
    append_quoted(*words, text);
  } else if (const auto* list = value.as<Value::List>()) {
    text += '[';
    for (const Value& item : *list) {
      if (&item != list->data()) (text += ',') += space;
      append_json(item, space, text);
    }
    text += ']';
  } else if (const auto* fields = value.as<Value::Fields>()) {
    std::vector<const Value::Field*> sorted;
    for (const Value::Field& field : *fields) sorted.push_back(&field);
    std::ranges::sort(sorted, {}, [](const auto* field) { return std::string_view(field->name); });
    text += '{';
    for (const Value::Field* field : sorted) {
      if (field != sorted.front()) (text += ',') += space;
      append_quoted(field->name, text);
      append_json(field->value, space, (text += ':') += space);
    }
    text += '}';
  } else {
    text += "null";
  }
}

// FIPS 180-4. It is written out so that a robot's program links no cryptographic library.
using HashState = std::array<std::uint32_t, 8>;
constexpr std::size_t kBlockBytes = 64;

/// The standard's constants: the first 32 bits of the fractions of the first primes' roots.
template <std::size_t Count, class Root>
std::array<std::uint32_t, Count> root_fractions(const Root& root) {
  std::array<std::uint32_t, Count> words{};
  std::size_t found = 0;
  for (int number = 2; found < Count; ++number) {
    int divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor < number) continue;
    words[found++] = static_cast<std::uint32_t>(std::ldexp(std::fmod(root(number), 1.0), 32));
  }
  return words;
}

void compress(std::string_view block, HashState& state) {
  using std::rotr;
  static const auto constants = root_fractions<64>([](double x) { return std::cbrt(x); });
  std::array<std::uint32_t, 64> words{};
  for (std::size_t i = 0; i < kBlockBytes; ++i)
    words[i / 4] = words[i / 4] << 8 | static_cast<std::uint8_t>(block[i]);
  for (std::size_t t = 16; t < words.size(); ++t) {
    const std::uint32_t early = words[t - 15];
    const std::uint32_t late = words[t - 2];
    words[t] = words[t - 16] + (rotr(early, 7) ^ rotr(early, 18) ^ early >> 3) + words[t - 7] +
               (rotr(late, 17) ^ rotr(late, 19) ^ late >> 10);
  }
  HashState working = state;
  for (std::size_t t = 0; t < words.size(); ++t) {
    const auto [a, b, c, d, e, f, g, h] = working;
    const std::uint32_t first = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) +
                                ((e & f) ^ (~e & g)) + constants[t] + words[t];
    const std::uint32_t second =
        (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    working = {first + second, a, b, c, d + first, e, f, g};
  }
  for (std::size_t i = 0; i < state.size(); ++i) state[i] += working[i];
}

}  // namespace

std::string json_text(const Value& value, std::string_view space) {
  std::string text;
  append_json(value, space, text);
  return text;
}

std::string sha256(std::string bytes) {
  const std::uint64_t bits = std::uint64_t{8} * bytes.size();
  bytes += '\x80';
  while (bytes.size() % kBlockBytes != kBlockBytes - sizeof bits) bytes += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) bytes += static_cast<char>(bits >> shift);

  HashState state = root_fractions<8>([](double x) { return std::sqrt(x); });
  for (std::size_t at = 0; at < bytes.size(); at += kBlockBytes)
    compress(std::string_view(bytes).substr(at, kBlockBytes), state);
  std::string text = "sha256:";
  for (const std::uint32_t word : state) append_hex(word, 8, text);
  return text;
}

}  // namespace stepform::formats
